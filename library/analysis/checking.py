"""`check`: all that can be said about a loop before it is simulated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.analysis.findings import Findings, require_quick
from covey.analysis.graphs import reach_condition
from covey.analysis.loop import Loop
from covey.analysis.refusals import Undecided
from covey.analysis.report import Report
from covey.analysis.rise import GAINS, RiseConditions, rise_conditions
from covey.core.component import seconds
from covey.core.errors import ModelError, NotCompilable, SimulationError
from covey.model.netlist import Netlist
from covey.modeling.modifiers import modified

VERDICTS = {"fails": "unstable", "unknown": "unknown", "marginal": "marginal", "holds": "stable"}
DISAGREEMENTS = {
    (True, "unstable"): "The theorem's bounds ignore the plant and the timing, and miss this instability.",
    (False, "stable"): "The theorem does not cover these gains, though they may well work.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Check(Report):
    """It `holds` if the graph, the theorem and the linearised loop all pass."""

    verdict: str
    """Of the linearised loop alone: "stable", "marginal", "unstable" or "unknown"."""
    theorem: RiseConditions | None
    """For a controller with the gains k1 to k4."""
    times: np.ndarray
    growth: np.ndarray
    """At each of the `times`, the largest real part of a pole, or its equivalent in 1/s."""


def _theorem(netlist: Netlist) -> RiseConditions | None:
    gains: list[Any] = [netlist.values.get(f"controller.{name}") for name in GAINS]
    graph = netlist.graph
    if graph is None or len(graph.modes) > 1 or graph.unreached or any(gain is None for gain in gains):
        return None
    k1, k2, k3, k4 = gains
    return rise_conditions(graph, k1.min(), k2, k3.min(), k4.min())  # these may differ between axes


def check(
    bd: Any, T: float = 30.0, *, params: Mapping[str, Any] | None = None, points: int | None = None
) -> Check:
    """Will this loop work? The graph, the gain conditions that apply, and the linearised loop, together.

    A team is linearised at exact formation, at several times along the leader's path, for which only the
    leader is simulated. What cannot be decided reads "unknown", with the reason.

    Args:
        bd: the diagram.
        T: how far to follow the leader, in seconds.
        params: modifiers by dotted path, as for `simulate`.
        points: how many times to look at; 31, or 7 for more than 100 agents.
    """
    T = seconds(T, "T")
    if points is not None and (not isinstance(points, int | np.integer) or points < 2):
        raise ModelError(f"points: expected a whole number of at least 2, got {points!r}")
    with modified(bd, params):
        netlist = Netlist(bd)
    theorem, found = None, Findings()
    rows = [reach_condition(netlist.graph)] if netlist.graph else []
    try:
        if rows and rows[0].verdict == "fails":
            found.unknown("no gains can make this team agree")
        else:
            if netlist.graph:
                require_quick(netlist.graph)
            theorem = _theorem(netlist)
            found.examine(Loop(bd, params), T, points)
    except (Undecided, NotCompilable, SimulationError) as error:
        found.unknown(str(error).rstrip("."))
    verdict = next(word for key, word in VERDICTS.items() if any(row.verdict == key for row in found.rows))
    notes = list(dict.fromkeys(found.notes))
    if theorem is not None:
        rows = list(theorem.conditions)
        notes = [*theorem.notes, *filter(None, [DISAGREEMENTS.get((theorem.holds, verdict))]), *notes]
    title = "The loop's stability is unknown" if verdict == "unknown" else f"The linearised loop is {verdict}"
    path = np.array(found.times), np.array(found.growth)
    return Check(title, (*rows, *found.limits, *found.rows), tuple(notes), verdict, theorem, *path)
