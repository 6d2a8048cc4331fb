"""The gain conditions of Theorem 1 in Aryankia and Selmic. Numbers in brackets are their equations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from covey.analysis.graph.extremes import singular_range
from covey.analysis.graph.facts import reach_condition, scaling
from covey.analysis.report import Report, bound, demand
from covey.core.errors import ModelError
from covey.core.parameters import numbers
from covey.graph.graph import as_graph
from covey.model.binding import Binder
from covey.model.netlist import Netlist
from covey.model.nodes import Node
from covey.model.roles import ROLES

GAINS = ("k1", "k2", "k3", "k4")
K1_MIN = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class RiseConditions(Report):
    """The bounds are infinite if the leader cannot reach everyone."""

    k1_min: float = K1_MIN
    k2_min: float = math.inf
    k3_min: float = math.inf
    """At the given k2."""
    k4_min: float = math.inf
    sigma_max: float = math.nan
    """The largest singular value of PH."""
    sigma_min: float = math.nan
    P: np.ndarray | None = None
    """The diagonal of the P that the bounds rest on."""
    lemma_2: bool = False
    """Whether the paper's P = diag(1/q) makes Π positive definite."""


def declared_gains(netlist: Netlist) -> list[Any] | None:
    """The values of k1 to k4, or None unless the loop's controller declares `is_rise`."""
    controller = netlist.top.children.get(ROLES.controller)
    if controller is None or controller.component is None or not controller.component.is_rise:
        return None
    if missing := [name for name in GAINS if controller.component.settings.get(name) is None]:
        raise ModelError(f"{controller.path} declares is_rise, but has no parameter {' or '.join(missing)}")
    binder = Binder(netlist, netlist.values)
    if isinstance(controller, Node):
        return [binder.bind(controller).settings[name] for name in GAINS]
    return [binder.outer(controller, name) for name in GAINS]


def rise_conditions(graph: Any, k1: Any, k2: Any, k3: Any, k4: Any) -> RiseConditions:
    """k1 > 1/2, k2 > (1 + σ̄)/σ̲, k3 > k2/(2σ̲) and k4 > σ̄/2, with σ the singular values of PH (56, 58).

    The bounds know nothing of the plant, so they can pass gains that destabilise it; `check` looks at both.
    Of gains that differ between agents, the least favourable counts.
    """
    graph, title = as_graph(graph, "graph"), "Theorem 1 of Aryankia and Selmic"
    gains = {name: numbers(value, name) for name, value in zip(GAINS, (k1, k2, k3, k4), strict=True)}
    for name, value in gains.items():
        if value.size not in (1, graph.size):
            raise ModelError(f"{name}: expected one number, or one for each of {graph.size} agents")
    if len(graph.modes) > 1:
        raise ModelError(f"graph: Theorem 1 is for one fixed graph, got {len(graph.modes)} modes")
    reach = reach_condition(graph) if graph.pinning.any() else demand("some agent hears the leader", False)
    if graph.unreached:
        return RiseConditions(title, (reach,), ())
    found = scaling(graph)
    low, high = singular_range(sparse.diags_array(found.P) @ graph.H)
    limits = K1_MIN, (1 + high) / low, float(gains["k2"].max()) / (2 * low), high / 2
    rows = [reach, bound("least eigenvalue of PH + HᵀP", found.least, ">", 0)]
    rows += [bound(k, float(gains[k].min()), ">", limit) for k, limit in zip(GAINS, limits, strict=True)]
    repaired = (
        f"Lemma 2 fails on this graph: with the paper's P that eigenvalue is {found.paper_least:.6g}. "
        "The bounds use P = diag(r/q), with q = H⁻¹1 and r = H⁻ᵀ1."
    )
    notes = () if found.is_papers else (repaired,)
    return RiseConditions(title, tuple(rows), notes, *limits, high, low, found.P, found.is_papers)
