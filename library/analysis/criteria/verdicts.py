"""Poles, and whether they are stable, marginal or unstable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from covey.analysis.linear.agreement import disagreement
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import locate
from covey.analysis.linear.sampling import Matrices
from covey.analysis.linear.stand_ins import REACH
from covey.analysis.refusals import LARGEST_DENSE, Undecided
from covey.analysis.report import Condition, Report, fact
from covey.core.errors import ModelError

ROUNDING = 1e-11  # a growth rate this small, relative to the fastest pole, counts as zero
SPLIT, SCATTER = 1e-7, 1e-5  # how far rounding moves a pole that is repeated twice, and three times
STRIDE = 1.25  # a search for instability steps by this factor
OUTCOMES = {"stable": "holds", "unstable": "fails", "marginal": "marginal"}
AGREEMENT = "The poles of the common motion are left out, as the team has no leader."


class Poles(NamedTuple):
    """Poles in the s-plane if `dt` is 0, and else in the z-plane."""

    values: np.ndarray
    dt: float

    @classmethod
    def of(cls, models: Iterable[Matrices]) -> Poles:
        models = list(models)
        return cls(np.concatenate([np.linalg.eigvals(model.A).ravel() for model in models]), models[0].dt)

    @property
    def s(self) -> np.ndarray:
        values = self.values.astype(complex)
        return np.log(np.where(values == 0, 1e-300, values)) / self.dt if self.dt else values

    @property
    def slowest(self) -> complex:
        return complex(self.s[self.s.real.argmax()]) if self.values.size else complex(-np.inf)

    @property
    def scale(self) -> float:
        return 1 / self.dt if self.dt else float(np.abs(self.values).max(initial=0))

    @property
    def excess(self) -> float:
        """The growth rate beyond what rounding explains."""
        return self.slowest.real - ROUNDING * self.scale

    @property
    def verdict(self) -> str:
        growth, noise = self.slowest.real, ROUNDING * self.scale
        if growth < -noise:
            return "stable"
        # Rounding scatters a repeated pole, but hardly moves the cluster's mean and its mean square.
        cluster = self.s[np.abs(self.s - self.slowest) <= SCATTER * self.scale]
        is_repeated = abs(np.mean((cluster - cluster.mean()) ** 2)) <= (SPLIT * self.scale) ** 2
        return (
            "marginal"
            if growth <= noise or (is_repeated and abs(cluster.real.mean()) <= noise)
            else "unstable"
        )

    def without_origin(self, most: int) -> Poles:
        """Without up to `most` poles at s = 0: those that lie close around it, with a sum of zero."""
        nearest = np.argsort(np.abs(self.s))[:most]
        s = self.s[nearest]
        scattered = (np.abs(s) <= SCATTER * self.scale) & (np.abs(s.cumsum()) <= ROUNDING * self.scale)
        count = np.flatnonzero(scattered).max(initial=-1) + 1
        return self._replace(values=np.delete(self.values, nearest[:count]))

    def condition(self, where: str = "") -> Condition:
        name = f"largest {'ln|z|/T' if self.dt else 'real part'} of a pole{where}"
        return Condition(name, "< 0", self.slowest.real, OUTCOMES[self.verdict])


def first_loss(poles: Callable[[float], Poles], start: float, end: float, hints: np.ndarray) -> float | None:
    """Where a loop first turns unstable from `start` to `end`. The `hints` catch what a stride would skip."""
    values = np.geomspace(start, end, math.ceil(abs(math.log(end / start, STRIDE))) + 1)
    values = np.union1d(values, hints[(hints > values.min()) & (hints < values.max())])
    for before, value in itertools.pairwise(values if start < end else values[::-1]):
        if poles(value).verdict == "unstable":
            if poles(before).excess >= 0:
                return float(before)
            return float(optimize.brentq(lambda x: poles(x).excess, before, value, xtol=1e-13 * value))
    return None


def omissions(loop: Loop) -> tuple[str, ...]:
    """The notes on what a verdict leaves out."""
    return (AGREEMENT,) * loop.is_leaderless + tuple(loop.approximation.notes)


def deciding_poles(linear: Linear, limit: int = LARGEST_DENSE) -> Poles:
    """The poles that decide stability. Without a leader, the team as a whole is free to drift."""
    pieces = disagreement(linear, limit)
    found = Poles.of(map(linear.realised, pieces.stacks)).without_origin(pieces.drifting)
    s = found.s * (delay := linear.loop.approximation.longest)
    beyond = np.abs(s) > REACH
    if (doubtful := s[beyond & (s.real > -1)]).size and not (s[~beyond].real > SCATTER).any():
        raise Undecided(
            f"the loop rings at {np.abs(doubtful).max() / delay:.3g} rad/s, but the model of its delay of "
            f"{delay:g} s holds only up to {REACH / delay:.3g} rad/s"
        )
    return found


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Report):
    verdict: str
    """"stable", "marginal" or "unstable"."""
    growth: float
    """The largest real part of a pole, in 1/s. Of a sampled loop, the largest ln|z|/T."""
    poles: np.ndarray
    """The poles that were judged, the slowest first."""


def stability(bd: Any, *, at: Any = None, **options: Any) -> Stability:
    """Whether the linearised diagram is stable. `at` and the options are those of `linearize`."""
    linear = Linear(locate(Loop(bd, **options), at))
    if not linear.states:
        raise ModelError("the diagram has no states, and so no poles")
    found = deciding_poles(linear)
    rows = found.condition(), fact("slowest pole", found.slowest), fact("poles", len(found.values))
    notes = omissions(linear.loop)
    ordered = found.values[np.argsort(-found.s.real, kind="stable")]
    title = f"The linearised loop is {found.verdict}"
    return Stability(title, rows, notes, found.verdict, found.slowest.real, ordered)


def poles(bd: Any, *, at: Any = None, **options: Any) -> np.ndarray:
    """All poles of `linearize(bd)`, without its dense matrices. A sampled diagram's lie in the z-plane."""
    linear = Linear(locate(Loop(bd, **options), at))
    return np.sort(Poles.of(map(linear.realised, linear.stacks())).values.astype(complex))
