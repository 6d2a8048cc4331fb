"""How much a loop may change before it is unstable."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.analysis.broken import BrokenLoop, Piece, first_loss
from covey.analysis.linear import Linear
from covey.analysis.loop import Loop, within
from covey.analysis.operating import locate
from covey.analysis.report import Report, fact
from covey.analysis.sampling import Role
from covey.analysis.verdicts import AGREEMENT, Poles, deciding_poles, disagreement, is_leaderless
from covey.component import Clock
from covey.errors import ModelError

FAR = 1e6  # a gain margin beyond this factor counts as unlimited


@dataclass(frozen=True, repr=False, eq=False)
class Margins(Report):
    """The margins are 0, and the gain margins 1, if the loop is not stable to begin with."""

    broken: BrokenLoop
    gain_margin: float = 1.0
    """The factor by which the wire may grow."""
    lower_gain_margin: float = 1.0
    """The factor to which it may shrink."""
    phase_margin: float = 0.0
    """In degrees."""
    crossover: float = math.nan
    """The frequency of the phase margin, in rad/s."""
    delay_margin: float = 0.0
    """In seconds."""
    disk_margin: float = 0.0
    """α: the loop bears every factor (2 + δ)/(2 − δ) with a complex |δ| < α."""

    def _system(self, A: np.ndarray, sign: float, direct: float) -> Any:
        import control

        _, B, C, _, dt = self.broken.whole
        return control.ss(A, B, sign * C, direct * np.eye(len(C)), dt)

    @property
    def loop(self) -> Any:
        """L as a `control.StateSpace`, for negative feedback."""
        return self._system(self.broken.whole.A, -1, 0)

    @property
    def sensitivity(self) -> Any:
        """S = (I + L)⁻¹"""
        return self._system(Piece(self.broken.whole).closed().A, 1, 1)

    @property
    def complementary_sensitivity(self) -> Any:
        """T = I − S"""
        return self._system(Piece(self.broken.whole).closed().A, -1, 0)


def margins(
    bd: Any, wire: str | None = None, channel: Any = None, *, at: Any = None, **options: Any
) -> Margins:
    """The gain, phase, delay and disk margins at a wire, for a change of all its entries together.

    Args:
        bd: the diagram.
        wire: the signal to break; the controller's output in a team loop.
        channel: an index into the wire, from 0, to break that entry alone: (agent, axis) in a team.
        at: the operating point, as for `linearize`.
        options: `params`, `hold`, `include` and `slopes`, as for `linearize`.
    """
    loop = Loop(bd, **options)
    if wire is None:
        loop.require_team("margins without a wire")
    broken = BrokenLoop(locate(loop, at), wire := wire or "controller.u", channel)
    title = f"Margins at {wire}" + ("" if channel is None else f", entry {channel}")
    stable, notes = broken.closed.condition(), (AGREEMENT,) * is_leaderless(loop)
    if broken.closed.verdict != "stable":
        return Margins(
            title, (stable,), (f"The loop is {broken.closed.verdict}, so it has no margins.",), broken
        )
    if broken.poles().verdict != "stable":
        raise ModelError("a team without a leader has margins only for identical agents and the whole wire")
    omega, lag = broken.crossovers
    turn = np.degrees(np.minimum(lag, 2 * np.pi - lag))
    phase, crossover = (float(turn.min()), float(omega[turn.argmin()])) if len(turn) else (math.inf, math.nan)
    upper, lower = first_loss(broken.poles, 1, FAR) or math.inf, first_loss(broken.poles, 1, 1 / FAR) or 0.0
    disk = 1 / max(piece.disk_peak() for piece in broken.pieces)
    found = {
        "gain margin, upwards": upper,
        "gain margin, downwards": lower,
        "phase margin, degrees": phase,
        "its frequency, rad/s": crossover,
        "delay margin, s": broken.delay_margin,
        "disk margin": disk,
    }
    return Margins(title, (stable, *map(fact, found, found.values())), notes, broken, *found.values())


def longest_period(bd: Any, block: str = "controller", *, at: Any = None, **options: Any) -> float:
    """The sample period of `block` from which on the loop is unstable, in seconds.

    As with `clock=`, the block's outputs are held and its states advance by forward Euler. Whatever is
    sampled already takes the same period. The result is 0 if even a short period is not stable.
    """
    loop = Loop(bd, **options)
    inside, point = loop.known(block), locate(loop, at)
    read = {s for node in loop.nodes.values() if node.path not in inside for s in node.sources.values()}
    outputs = [e for e in loop.instant.shapes if e.kind == "signal" and e.path in inside and e[1:] in read]
    linear = Linear(point, sampled=[entry for entry in outputs if entry not in point.fixed])
    for entry, role in zip(linear.variables, linear.roles, strict=True):
        if role.kind in ("step", "stock"):
            raise ModelError(
                f"{loop.nodes[entry.path].title} has an update that is written for its own period"
            )
    if len({role.clock for role in linear.roles} - {None}) > 1:
        raise ModelError("longest_period needs a loop with at most one clock")
    pairs = zip(linear.variables, linear.roles, strict=True)
    kinds = ["euler" if role.kind == "flows" and within(e.path, block) else role.kind for e, role in pairs]
    before = np.array([role.clock.period if role.clock else 0.0 for role in linear.roles])
    stacks = disagreement(linear)

    def poles(period: float) -> Poles:
        roles = [Role(kind, None if kind == "flows" else Clock(period)) for kind in kinds]
        models = []
        for stack in stacks:
            index, same = linear.index[stack.rows], np.eye(len(stack.rows))
            old, stepped = before[index, None], (np.array(kinds) == "euler")[index, None]
            rates = (stack.matrices - same * (old > 0)) / np.where(old > 0, old, 1)
            matrices = np.where(stepped, same + period * rates, stack.matrices)
            models.append(linear.realised(stack._replace(matrices=matrices), roles=roles))
        return Poles.of(models)

    shortest = 0.01 / (deciding_poles(Linear(point)).scale or 1.0)
    if poles(shortest).verdict != "stable":
        return 0.0
    return first_loss(poles, shortest, shortest * FAR * 1e3) or math.inf
