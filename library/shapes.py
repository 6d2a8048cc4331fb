"""Formations, as offsets with one row per agent. `axes=3` lays a plane shape out at height zero."""

from typing import Any

import numpy as np

from covey.core.parameters import option, parameter
from covey.graph.edge_lists import indices


def polygon(agents: int, radius: float = 1.0, axes: int = 2) -> np.ndarray:
    """A regular polygon around the leader: radius·(−sin θ, cos θ) at θ = 2πi/N, for i from 0."""
    angles = 2 * np.pi * indices(agents) / agents
    return _in(
        axes, parameter(ndim=0).clean(radius, "radius") * np.column_stack([-np.sin(angles), np.cos(angles)])
    )


def line(agents: int, spacing: Any = 1.0, axes: int = 2) -> np.ndarray:
    """A file behind the leader, at −i·spacing for i from 1: along the first axis, or along a vector."""
    step = parameter(ndim=1).clean(spacing, "spacing")
    places = -(indices(agents)[:, None] + 1) * step
    return _in(max(axes, len(step)) if len(step) > 1 else axes, places)


def grid(rows: int, columns: int, spacing: float = 1.0, axes: int = 2) -> np.ndarray:
    """A grid around the leader, numbered row by row as `Graph.grid` is. Rows run along the first axis."""
    places = np.stack(np.meshgrid(indices(columns, "columns"), indices(rows, "rows")), axis=-1).reshape(-1, 2)
    return _in(axes, parameter(ndim=0).clean(spacing, "spacing") * (places - places.mean(axis=0)))


def _in(axes: int, places: np.ndarray) -> np.ndarray:
    axes = option(at_least=1).clean(axes, "axes")
    return np.pad(places, ((0, 0), (0, axes)))[:, :axes]
