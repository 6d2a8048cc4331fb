"""What every source of modes shares, and the check that a team's graphs let it agree."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from covey.core.component import Array, Component, Port
from covey.graph.graph import Graph, SwitchingGraph

MODE = Port("which graph is in force, from 0", dtype=int)
MODE_INPUT = Port(MODE.description, default=0.0)


def mode_count(block: Component) -> float:
    """How many graphs a block's diagram has. Without a graph there is no limit."""
    graph = block.outer("graph", None)
    return math.inf if graph is None else len(graph.modes)


def require_modes(name: str, modes: Array, count: float) -> None:
    modes = np.asarray(modes)
    for index in np.flatnonzero((modes % 1 != 0) | (modes < 0) | (modes >= count)):
        place = f" at index {index}" if modes.ndim else ""
        raise ValueError(
            f"{name} must count from 0 to {count - 1:g} in whole numbers, got {modes.flat[index]:g}{place}"
        )


def listed(labels: tuple[Any, ...]) -> str:
    names = ", ".join(map(repr, labels[:10])) + (", ..." if len(labels) > 10 else "")
    return f"agent{'s' * (len(labels) > 1)} {names}"


def require_agreement(graph: Graph, leaderless: bool, when: str) -> None:
    if leaderless and len(graph.sources) > 1:
        raise ValueError(
            f"no agent reaches all others{when}: {listed(graph.sources)} have no source in common. "
            "Expected a spanning tree; pass allow_unreached=True to study this"
        )
    if not leaderless and graph.unreached:
        raise ValueError(
            f"the leader cannot reach {listed(graph.unreached)}{when}. Expected a chain of edges "
            "from a pinned agent to every other; pass allow_unreached=True to study this"
        )


def require_agreement_in(modes: Iterable[Any], block: Component) -> None:
    """Refuse a switching block whose loop needs the edges of a mode that never occurs."""
    graph, coupling = block.outer("graph", None), block.outer("coupling", None)
    allowed = getattr(coupling, "allow_unreached", block.outer("allow_unreached", coupling is None))
    if graph is not None and not allowed:
        modes = sorted(set(map(int, modes)))
        visited = graph if len(modes) == len(graph.modes) else SwitchingGraph([graph.modes[m] for m in modes])
        when = f", not even over time, as only the modes {modes} occur"
        require_agreement(visited, block.outer("leaderless", False), when)
