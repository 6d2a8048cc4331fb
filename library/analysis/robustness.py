"""How much a loop may change before it is unstable.

All entries of a wire change together, so the margins are those of the eigenvalues of the loop's
response, and they stay exact when a team is split.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.optimize import elementwise

from covey.analysis.jacobian import Point
from covey.analysis.linear import Linear
from covey.analysis.loop import Loop, NotTimeInvariant, within
from covey.analysis.operating import locate
from covey.analysis.report import Report, fact
from covey.analysis.sampling import Matrices, Role
from covey.analysis.verdicts import AGREEMENT, Poles, deciding_poles, disagreement, is_leaderless
from covey.component import Clock
from covey.errors import ModelError

LARGEST = 1000  # rows of a piece whose response is swept
PER_DECADE = 20
STRIDE, FAR = 1.25, 1e6  # a search for instability steps by this factor, and gives up that far away


def first_loss(poles: Callable[[float], Poles], start: float, end: float) -> float | None:
    """Where the loop first turns unstable on the way from `start` to `end`."""
    values = np.geomspace(start, end, math.ceil(abs(math.log(end / start, STRIDE))) + 1)
    for before, value in zip(values, values[1:], strict=False):
        if poles(value).verdict == "unstable":
            if poles(before).excess >= 0:
                return float(before)
            return float(optimize.brentq(lambda x: poles(x).excess, before, value, xtol=1e-13 * value))
    return None


def frequencies(poles: Poles) -> np.ndarray:
    """A grid from well below the slowest pole to well above the fastest, or to half the sample rate."""
    sizes = np.abs(poles.s)
    sizes = sizes[sizes > 1e-9 * poles.scale]
    high = np.pi / poles.dt if poles.dt else 100 * sizes.max()
    low = min(sizes.min(), high) / 100
    return np.geomspace(low, high, math.ceil(PER_DECADE * math.log10(high / low)) + 1)


def on_axis(omega: Any, dt: float) -> Any:
    return np.exp(1j * omega * dt) if dt else 1j * omega


class Piece:
    """A stack of broken loops. What is put in at the wire comes back as C(sI − A)⁻¹B."""

    def __init__(self, model: Matrices) -> None:
        self.model, self.feedback = model, model.B @ model.C

    def closed(self, gain: float = 1.0) -> Matrices:
        return self.model._replace(A=self.model.A + gain * self.feedback)

    def returns(self, member: Any, omega: Any) -> np.ndarray:
        """The eigenvalues of T = L/(1 + L), which is finite even at a pole of L."""
        member, omega = np.broadcast_arrays(np.asarray(member).astype(int), omega)
        A, B, C, _, dt = self.closed()
        chunk, found = max(1, 2**20 // A[0].size), [np.zeros((0, B.shape[-1]))]
        for first in range(0, member.size, chunk):
            m, w = member.ravel()[first : first + chunk], omega.ravel()[first : first + chunk]
            shifted = on_axis(w, dt)[:, None, None] * np.eye(A.shape[-1]) - A[m]
            response = -C[m] @ np.linalg.solve(shifted, B[m])
            found.append(response[:, 0] if B.shape[-1] == 1 else np.linalg.eigvals(response))
        return np.concatenate(found).reshape(*member.shape, B.shape[-1])

    @cached_property
    def swept(self) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies for each member, which include its resonances, and its `returns` there."""
        dt = self.model.dt
        poles = Poles(np.concatenate([np.linalg.eigvals(m.A) for m in (self.model, self.closed())], 1), dt)
        grid = frequencies(poles)
        ringing = np.clip(np.abs(poles.s.imag), grid[0], grid[-1])
        omega = np.sort(np.c_[np.tile(np.r_[0, grid], (len(ringing), 1)), ringing])
        return omega, self.returns(np.arange(len(omega))[:, None], omega)

    def crossovers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each frequency where an eigenvalue of L has size 1, and the lag that would bring it to −1."""

        def ranked(T: np.ndarray, rank: Any) -> np.ndarray:
            return np.take_along_axis(np.sort(T), np.asarray(rank).astype(int)[..., None], -1)[..., 0]

        omega, T = self.swept
        above = np.sort(T).real > 0.5  # |L| > 1
        member, step, rank = np.nonzero(above[:, 1:] != above[:, :-1])
        found = elementwise.find_root(
            lambda w, m, r: ranked(self.returns(m, w), r).real - 0.5,
            (omega[member, step], omega[member, step + 1]),
            args=(member, rank),
            tolerances={"xrtol": 1e-11},
        ).x
        member, rank, found = (array[found > 0] for array in (member, rank, found))
        T = ranked(self.returns(member, found), rank)
        return found, np.angle(-T / (1 - T)) % (2 * np.pi)

    def disk_peak(self) -> float:
        """The peak of |S − 1/2|."""
        omega, T = self.swept
        sizes = np.abs(T - 0.5).max(axis=-1)
        member, step = np.arange(len(omega)), sizes.argmax(axis=1)
        centre, span = omega[member, step], 10 ** (1 / PER_DECADE) - 1
        for _ in range(8):  # zoom in on each member's peak
            near = centre[:, None] * (1 + span * np.linspace(-1, 1, 7))
            sizes = np.abs(self.returns(member[:, None], near) - 0.5).max(axis=-1)
            centre, span = near[member, sizes.argmax(axis=1)], span / 3
        return max(0.5, float(sizes.max()))


class BrokenLoop:
    """A loop cut at a wire, or at one `channel` of it, in as small pieces as it allows."""

    def __init__(self, point: Point, wire: str, channel: Any = None) -> None:
        entry = point.loop.entry(wire)
        if entry in point.fixed or entry.path not in point.loop.upstream(
            point.loop.nodes[entry.path].upstream()
        ):
            raise ModelError(f"{wire} lies on no loop, so it has no margins")
        self.linear = Linear(point, [entry], [entry], broken=True)
        self.channel = None if channel is None else _flat_index(channel, point.loop.shape(entry), wire)
        if self.channel is None:
            models = list(map(self.linear.realised, disagreement(self.linear, LARGEST)))
        else:
            models = [Matrices(*(matrix[None] for matrix in self.whole[:4]), self.whole.dt)]
        self.pieces = [Piece(model) for model in models]
        self.closed = deciding_poles(Linear(point))
        if self.closed.dt and not is_leaderless(point.loop):
            mine, theirs = (
                np.array([(p.values**n).sum() for n in (1, 2, 3)]) for p in (self.poles(), self.closed)
            )
            if self.poles().dt != self.closed.dt or not np.allclose(mine, theirs, rtol=1e-9):
                raise NotTimeInvariant(
                    f"broken at {wire} the loop has no time-invariant linearisation, as that signal changes "
                    f"within the period of {self.closed.dt:g} s. Break it at the slowest sampled signal"
                )

    @cached_property
    def whole(self) -> Matrices:
        *matrices, dt = self.linear.whole()
        A, B, C, D = (matrix.toarray() if sparse.issparse(matrix) else matrix for matrix in matrices)
        if self.channel is None:
            return Matrices(A, B, C, D, dt)
        one = np.arange(len(C)) == self.channel
        return Matrices(A + B[:, ~one] @ C[~one], B[:, one], C[one], np.zeros((1, 1)), dt)

    def poles(self, gain: float = 1.0) -> Poles:
        return Poles.of(piece.closed(gain) for piece in self.pieces)

    @cached_property
    def crossovers(self) -> tuple[np.ndarray, np.ndarray]:
        omega, lag = zip(*(piece.crossovers() for piece in self.pieces), strict=True)
        return np.concatenate(omega), np.concatenate(lag)

    @property
    def delay_margin(self) -> float:
        omega, lag = self.crossovers
        return float((lag / omega).min(initial=np.inf))


def _flat_index(channel: Any, shape: tuple[int, ...], wire: str) -> int:
    try:
        return int(np.arange(math.prod(shape)).reshape(shape if np.ndim(channel) else -1)[channel])
    except (IndexError, TypeError):
        raise ModelError(
            f"channel: expected one index into {wire}, of shape {shape}, got {channel!r}"
        ) from None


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
