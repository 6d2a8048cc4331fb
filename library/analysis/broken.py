"""A loop cut at a wire, and its response over frequency.

All entries of the wire change together, so the eigenvalues of the response decide, and a team can be split.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.optimize import elementwise

from covey.analysis.jacobian import Point
from covey.analysis.linear import Linear
from covey.analysis.loop import NotTimeInvariant
from covey.analysis.sampling import Matrices
from covey.analysis.verdicts import Poles, deciding_poles, disagreement, is_leaderless
from covey.errors import ModelError

LARGEST = 1000  # rows of a piece whose response is swept
PER_DECADE = 20
STRIDE = 1.25  # a search for instability steps by this factor


def first_loss(poles: Callable[[float], Poles], start: float, end: float) -> float | None:
    """Where the loop first turns unstable on the way from `start` to `end`."""
    values = np.geomspace(start, end, math.ceil(abs(math.log(end / start, STRIDE))) + 1)
    for before, value in itertools.pairwise(values):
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
        self.closed = deciding_poles(Linear(point))
        if self.channel is None:
            models = [self.linear.realised(s, self.closed.dt) for s in disagreement(self.linear, LARGEST)]
        else:
            models = [Matrices._make([*(matrix[None] for matrix in self.whole[:4]), self.whole.dt])]
        self.pieces = [Piece(model) for model in models]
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
        *matrices, dt = self.linear.whole(self.closed.dt)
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
