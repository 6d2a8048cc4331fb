"""RISE gains that satisfy Theorem 1 and also stabilise the plant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.analysis.criteria.check import Check, check
from covey.analysis.criteria.rise import GAINS, K1_MIN, declared_gains, rise_conditions
from covey.analysis.design.feedback import at_least_zero, team_to_design
from covey.analysis.refusals import Infeasible
from covey.analysis.report import Report, bound
from covey.core.errors import ModelError
from covey.model.roles import ROLES

CLEAR = 1.01  # how far a gain stays above its bound
AHEAD = 1.5  # the slow poles tend to −k1 and −k2 as k3 grows, so these exceed the decay rate
DOUBLINGS, HALVINGS = 14, 3


@dataclass(frozen=True, repr=False, eq=False)
class RiseDesign(Report):
    k1: float
    k2: float
    k3: float
    k4: float

    @property
    def params(self) -> dict[str, float]:
        """The gains as modifiers."""
        return {f"{ROLES.controller}.{name}": getattr(self, name) for name in GAINS}


def rise_gains(
    bd: Any, decay: float, T: float = 30.0, *, params: Mapping[str, Any] | None = None
) -> RiseDesign:
    """Gains for which `check` holds, with every pole along the leader's path left of −`decay`.

    k1, k2 and k4 lie just above what the theorem and the rate need. k3 is raised from its bound until
    the poles are there.
    """
    loop, decay = team_to_design(bd, params, "rise_gains"), at_least_zero(decay, "decay")
    if declared_gains(loop.netlist) is None:
        raise ModelError(
            "rise_gains needs a controller with the gains k1 to k4 and is_rise = True, such as NeuralRise"
        )
    limits = rise_conditions(loop.graph, 1, 1, 1, 1)
    if limits.P is None:
        raise Infeasible("the design is infeasible: Theorem 1 needs a leader")
    k1, k2 = max(2 * K1_MIN, AHEAD * decay), max(CLEAR * limits.k2_min, AHEAD * decay)
    least, k4 = CLEAR * limits.k3_min * k2, CLEAR * limits.k4_min
    tried: dict[float, Check] = {}

    def serves(k3: float) -> bool:
        gains = RiseDesign("", (), (), k1, k2, k3, k4).params
        tried[k3] = report = check(bd, T, params={**(params or {}), **gains})
        if report.verdict == "unknown":
            raise Infeasible(f"the design cannot be checked. {' '.join(report.notes)}")
        return report.holds and report.growth.max() < -decay

    k3 = next((least * 2**n for n in range(DOUBLINGS) if serves(least * 2**n)), None)
    if k3 is None:
        best = min(report.growth.max() for report in tried.values())
        raise Infeasible(
            f"the design is infeasible: from k3 = {least:.4g}, which the theorem needs, to {max(tried):.4g}, "
            f"the slowest pole is at best at {best:.4g}, and not left of {-decay:g}"
        )
    for n in range(1, HALVINGS + 1) if k3 > least else ():
        k3 = lower if serves(lower := k3 / 2 ** (0.5**n)) else k3
    rows = (*tried[k3].conditions, bound("slowest decay, 1/s", -float(tried[k3].growth.max()), ">", decay))
    return RiseDesign("RISE gains", rows, tried[k3].notes, k1, k2, k3, k4)
