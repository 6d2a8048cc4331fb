"""Whether a disturbance grows on its way down a platoon."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import linalg as sparse_linalg

from covey.analysis.criteria.response import frequencies, on_axis, resonances
from covey.analysis.criteria.verdicts import deciding_poles
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import locate
from covey.analysis.report import Condition, Report, fact
from covey.core.errors import ModelError
from covey.model.roles import ROLES

RESOLVED = 1e-7  # a gap that moves less than this, relative to the vehicles, is rounding
RESONANCES = 20  # how many are looked at closely
SLACK = 1e-6  # every ratio tends to 1 at zero frequency, so 1 itself passes


@dataclass(frozen=True, repr=False, eq=False)
class StringStability(Report):
    peak: float = math.inf
    """The largest ratio of a gap's motion to that of the gap ahead of it."""
    frequency: float = math.nan
    """Where that is, in rad/s."""
    response: Any = None
    """A `control.FrequencyResponseData` of the ratios, one output for each vehicle from the third on."""


def string_stability(bd: Any, axis: int = 0, *, at: Any = None, **options: Any) -> StringStability:
    """Push the first agent, and compare each gap with the one ahead at every frequency.

    The agents stand in the graph's order, and the push and the gaps lie along `axis`. The platoon is
    string stable if it is stable and no ratio exceeds 1. `at` and the options are those of `linearize`.
    """
    import control

    loop = Loop(bd, **options)
    loop.require_team("string_stability")
    u, error = loop.entry(ROLES.command), loop.entry(ROLES.error)
    (agents, axes), width = loop.shape(u), loop.shape(error)[1]
    if agents < 3 or not isinstance(axis, int | np.integer) or axis not in range(axes):
        raise ModelError(
            f"expected at least 3 agents and a whole axis below {axes}, got {agents} agents and axis {axis!r}"
        )
    point = locate(loop, at)
    poles = deciding_poles(Linear(point))
    if poles.verdict != "stable":
        return StringStability(f"The platoon is {poles.verdict}", (poles.condition(),), ())
    *matrices, dt = Linear(point, [u], [error]).whole()
    A, B, C, _ = map(sparse.csc_array, matrices)
    push, positions = B[:, [axis]].toarray().ravel(), C[axis::width]

    def ratios(omega: float) -> np.ndarray:
        shifted = on_axis(omega, dt) * sparse.eye_array(len(push), format="csc") - A
        moved = positions @ sparse_linalg.spsolve(shifted, push.astype(complex))
        gaps = -np.diff(moved)
        if not np.isfinite(gaps).all():
            return np.full(agents - 2, np.inf)
        resolved = np.abs(gaps) > RESOLVED * np.abs(moved).max()
        return np.divide(gaps[1:], gaps[:-1], out=np.zeros_like(gaps[1:]), where=resolved[1:] & resolved[:-1])

    grid, ringing = frequencies(poles), resonances(poles.s, RESONANCES)
    omega = np.union1d(grid, ringing[ringing < grid[-1]])
    swept = np.array([ratios(w) for w in omega])
    best = int(np.abs(swept).max(axis=1).argmax())
    near = omega[max(best - 1, 0)], omega[min(best + 1, len(omega) - 1)]
    top = optimize.minimize_scalar(
        lambda w: -np.abs(ratios(w)).max(), bounds=near, options={"xatol": 1e-9 * near[1]}
    )
    peak, frequency = max(
        (float(-top.fun), float(top.x)), (float(np.abs(swept[best]).max()), float(omega[best]))
    )
    holds = peak <= 1 + SLACK
    rows = (
        poles.condition(),
        Condition("largest ratio of a gap to the one ahead", "≤ 1", peak, "holds" if holds else "fails"),
        fact("its frequency, rad/s", frequency),
    )
    title = f"The platoon is {'' if holds else 'not '}string stable"
    return StringStability(title, rows, (), peak, frequency, control.frd(swept.T[:, None], omega, dt=dt))
