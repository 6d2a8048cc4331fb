"""The response over frequency of a stack of broken loops, and the margins that it shows.

All entries of a wire change together, so the eigenvalues of the response decide. Everything is read from
T = L/(1 + L), which is finite at a pole of L and changes fast only near a pole of the closed loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from covey.analysis.criteria.verdicts import Poles
from covey.analysis.linear.sampling import Matrices

Measure = Callable[[np.ndarray], np.ndarray]
FAR = 1e6  # a gain margin beyond this factor counts as unlimited
PER_DECADE = 20
ACROSS = np.array([-5, -2, -0.7, 0, 0.7, 2, 5])  # where a resonance is sampled, in its half widths
RINGING = 0.1  # the damping below which a resonance is too narrow for the grid
TOGETHER = 1e-6  # eigenvalues this close to a crossing cross with it


def frequencies(poles: Poles, beyond: float = 100) -> np.ndarray:
    """A grid from well below the slowest pole to well above the fastest, or to half the sample rate."""
    sizes = np.abs(poles.s)
    high = np.pi / poles.dt if poles.dt else beyond * sizes.max()
    low = min(sizes.min(), high) / beyond
    return np.geomspace(low, high, math.ceil(PER_DECADE * math.log10(high / low)) + 1)


def resonances(s: np.ndarray, most: int | None = None) -> np.ndarray:
    """Frequencies across each lightly damped pole, or the `most` slowest. Poles that overlap share them."""
    s = np.sort(s[(s.real < 0) & (-s.real < RINGING * s.imag)])[::-1][:most, None]
    step = 2 ** np.floor(np.log2(-s.real / 2))
    return np.unique(step * np.round((s.imag + s.real * ACROSS) / step))


def on_axis(omega: Any, dt: float) -> Any:
    return np.exp(1j * omega * dt) if dt else 1j * omega


def closed(model: Matrices, gain: float = 1.0) -> Matrices:
    """What is put in at the wire comes back as C(sI − A)⁻¹B, so closing it adds BC."""
    return model._replace(A=model.A + gain * model.B @ model.C)


class Response:
    """Of a stack of broken loops, its members, that are stable when closed."""

    def __init__(self, model: Matrices) -> None:
        self.closed = closed(model)

    def at(self, member: np.ndarray, omega: np.ndarray) -> np.ndarray:
        """The eigenvalues of T, in a row for each pair of a member and a frequency."""
        A, B, C, _, dt = self.closed
        chunk, found = max(1, 2**20 // A[0].size), [np.zeros((0, B.shape[-1]))]
        for first in range(0, member.size, chunk):
            m, w = member[first : first + chunk].astype(int), omega[first : first + chunk]
            T = -C[m] @ np.linalg.solve(on_axis(w, dt)[:, None, None] * np.eye(A.shape[-1]) - A[m], B[m])
            found.append(T[:, 0] if B.shape[-1] == 1 else np.linalg.eigvals(T))
        return np.concatenate(found)

    @cached_property
    def swept(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Members, frequencies that rise for each, and the eigenvalues of T there."""
        poles = Poles(np.linalg.eigvals(self.closed.A), self.closed.dt)
        grid = frequencies(poles, 30)
        tails = 3.0 ** np.arange(1, 7)
        grid = np.r_[0, grid[0] / tails, grid, grid[-1] * tails]
        top = np.pi / poles.dt if poles.dt else np.inf
        grids = [np.unique(np.minimum(np.r_[grid, resonances(s)], top)) for s in poles.s]
        member, omega = np.repeat(np.arange(len(grids)), list(map(len, grids))), np.concatenate(grids)
        return member, omega, self.at(member, omega)

    def _ranked(self, measure: Measure, omega: np.ndarray, member: np.ndarray, rank: np.ndarray) -> Any:
        """The eigenvalue with this rank by a measure. Its measure is continuous in the frequency."""
        T = self.at(member, omega)
        rows = np.arange(len(T))
        return T[rows, measure(T).argsort()[rows, rank.astype(int)]]

    def _dips(self, measure: Measure, heights: np.ndarray, signs: np.ndarray, ranks: np.ndarray) -> Any:
        """Each local minimum of `heights` = `signs`·measure + a constant that may reach 0 between samples.

        Gives its index in the sweep, its rank, its frequency, and `signs`·measure there.
        """
        member, omega, _ = self.swept
        left, here, right = heights[:-2], heights[1:-1], heights[2:]
        low = (here < np.minimum(left, right)) & (here < 10 * (np.maximum(left, right) - here))
        before, column = np.nonzero(low & (member[:-2] == member[2:])[:, None])
        found = elementwise.find_minimum(
            lambda w, sign, *which: sign * measure(self._ranked(measure, w, *which)),
            (omega[before], omega[before + 1], omega[before + 2]),
            args=(signs[before + 1, column], member[before], ranks[column]),
            tolerances={"frtol": 1e-10},
        )
        return before + 1, ranks[column], found.x, found.f_x

    def _roots(self, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
        """Each frequency at which the measure of an eigenvalue of T is 0, and that eigenvalue."""
        member, omega, T = self.swept
        T = np.take_along_axis(T, measure(T).argsort(), 1)
        signs, seen = np.where(measure(T) > 0, 1, -1), np.abs(T) > 0.1 / FAR
        changes = (signs[1:] != signs[:-1]) & (seen[1:] | seen[:-1])
        step, rank = np.nonzero(changes & (member[1:] == member[:-1])[:, None])
        heights = np.where(seen, signs * measure(T), np.nan)
        dips = self._dips(measure, heights, signs, np.arange(T.shape[1]))
        near, ranks, bottom = (array[dips[-1] < 0] for array in dips[:-1])  # two roots between two samples
        which = member[np.r_[step, near, near]], np.r_[rank, ranks, ranks]
        found = elementwise.find_root(
            lambda w, *which: measure(self._ranked(measure, w, *which)),
            (np.r_[omega[step], omega[near - 1], bottom], np.r_[omega[step + 1], bottom, omega[near + 1]]),
            args=which,
            tolerances={"xrtol": 1e-11},
            maxiter=60,
        ).x
        found, T = found[found > 0], self.at(which[0][found > 0], found[found > 0])
        # Several may cross together, as those of two conjugate eigenvalues of H do.
        misses = np.abs(measure(T))
        root, column = np.nonzero(misses <= misses.min(axis=1, keepdims=True) + TOGETHER * np.abs(T))
        return found[root], T[root, column]

    def crossovers(self) -> np.ndarray:
        """Two rows: each frequency where an eigenvalue of L has size 1, and the lag that brings it to −1."""
        omega, T = self._roots(lambda T: T.real - 0.5)
        return np.array([omega, np.angle(-T / (1 - T)) % (2 * np.pi)])

    def critical_gains(self) -> np.ndarray:
        """Factors on the wire at which a pole lies on the boundary: −1/L wherever L is real."""
        T = self._roots(np.imag)[1].real
        return 1 - 1 / T[np.abs(T) > 1 / FAR]

    def disk_peak(self) -> float:
        """The peak of |S − 1/2|."""
        sizes = np.abs(self.swept[2] - 0.5).max(axis=1, keepdims=True)
        peaks = self._dips(
            lambda T: np.abs(T - 0.5), sizes.max() - sizes, -np.ones_like(sizes), np.array([-1])
        )
        return float(np.nanmax(np.r_[0.5, sizes.max(), -peaks[-1]]))
