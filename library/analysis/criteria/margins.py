"""How much a loop may change before it is unstable."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from covey.analysis.criteria.response import FAR, Response, closed
from covey.analysis.criteria.verdicts import Poles, deciding_poles, first_loss, omissions
from covey.analysis.linear.agreement import disagreement
from covey.analysis.linear.jacobian import Point, flat
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import locate
from covey.analysis.linear.sampling import Matrices
from covey.analysis.refusals import NotTimeInvariant
from covey.analysis.report import Report, fact
from covey.core.errors import ModelError
from covey.model.roles import ROLES

LARGEST = 1000  # rows of a piece whose response is swept


def _flat_index(channel: Any, shape: tuple[int, ...], wire: str) -> int:
    index = tuple(np.ravel(channel))
    try:
        return int(np.arange(math.prod(shape)).reshape(shape if len(index) > 1 else -1)[index])
    except (IndexError, TypeError):
        raise ModelError(
            f"channel: expected one index into {wire}, of shape {shape}, got {channel!r}"
        ) from None


class BrokenLoop:
    """A loop cut at a wire, or at one `channel` of it, as `pieces` that are as small as it allows."""

    def __init__(self, point: Point, wire: str, channel: Any = None) -> None:
        loop, entry = point.loop, point.loop.entry(wire)
        if entry in point.fixed or entry.path not in loop.upstream(loop.nodes[entry.path].upstream()):
            raise ModelError(f"{wire} lies on no loop, so it has no margins")
        self.linear = Linear(point, [entry], [entry], broken=True)
        self.channel = None if channel is None else _flat_index(channel, loop.shape(entry), wire)
        self.intact = intact = deciding_poles(Linear(point))
        if self.channel is None:
            stacks = disagreement(self.linear, LARGEST).stacks
            self.pieces = [self.linear.realised(stack, intact.dt) for stack in stacks]
        else:
            self.pieces = [Matrices._make([*(matrix[None] for matrix in self.whole[:4]), self.whole.dt])]
        if intact.dt and not loop.is_leaderless:
            mine, theirs = ([(poles.values**n).sum() for n in (1, 2, 3)] for poles in (self.poles(), intact))
            if self.poles().dt != intact.dt or not np.allclose(mine, theirs, rtol=1e-9):
                raise NotTimeInvariant(
                    f"broken at {wire} the loop has no time-invariant linearisation, as that signal changes "
                    f"within the period of {intact.dt:g} s. Break it at the slowest sampled signal"
                )

    def poles(self, gain: float = 1.0) -> Poles:
        return Poles.of(closed(piece, gain) for piece in self.pieces)

    @cached_property
    def whole(self) -> Matrices:
        A, B, C, D, dt = self.linear.whole(self.intact.dt).dense()
        if self.channel is None:
            return Matrices(A, B, C, D, dt)
        one = np.arange(len(C)) == self.channel
        return Matrices(A + B[:, ~one] @ C[~one], B[:, one], C[one], np.zeros((1, 1)), dt)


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
        return self._system(closed(self.broken.whole).A, 1, 1)

    @property
    def complementary_sensitivity(self) -> Any:
        """T = I − S"""
        return self._system(closed(self.broken.whole).A, -1, 0)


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
    broken = BrokenLoop(locate(loop, at), wire := wire or ROLES.command, channel)
    title = f"Margins at {wire}" + ("" if channel is None else f", entry {channel}")
    stable, verdict = broken.intact.condition(), broken.intact.verdict
    if verdict != "stable":
        return Margins(title, (stable,), (f"The loop is {verdict}, so it has no margins.",), broken)
    if broken.poles().verdict != "stable":
        raise ModelError(
            f"a team without a leader has no margins at this entry or wire, as its common motion passes "
            f"through {wire}. Break the whole of coupled"
        )
    responses = [Response(piece) for piece in broken.pieces if piece.A.size]
    omega, lag = np.hstack([[[math.nan], [math.inf]], *(response.crossovers() for response in responses)])
    turn = np.degrees(np.minimum(lag, np.abs(2 * np.pi - lag)))  # the first stands for no crossover
    gains = np.sort(flat(response.critical_gains() for response in responses))
    between = (gains[1:] + gains[:-1]) / 2
    found = {
        "gain margin, upwards": first_loss(broken.poles, 1, FAR, between) or math.inf,
        "gain margin, downwards": first_loss(broken.poles, 1, 1 / FAR, between) or 0,
        "phase margin, degrees": turn.min(),
        "its frequency, rad/s": omega[turn.argmin()],
        "delay margin, s": (lag / omega)[1:].min(initial=math.inf),
        "disk margin": 1 / max((response.disk_peak() for response in responses), default=0.5),
    }
    values = list(map(float, found.values()))
    return Margins(title, (stable, *map(fact, found, values)), omissions(loop), broken, *values)
