"""The objective and the constraints of a tuning, and the two ways to seek their best point."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import optimize

from covey.core.errors import SimulationError
from covey.studies.box import Box
from covey.studies.gradients import Trial
from covey.studies.zero_gradients import NOISE

FAILED = 1e3  # the objective and the constraints of a run that diverges, relative to those at the start
MARGIN = 1e-4  # the optimisers aim this far inside the constraints, so that they end inside them


class Stop(Exception):
    """Ends an optimiser, as the evaluations have run out or it is on a plateau."""


class Landscape:
    """The objective and the constraints over the box, with each point run once.

    `trials(point, for_gradients)` runs all scenarios at a point, and `gradients_of` differentiates them.
    """

    def __init__(
        self,
        box: Box,
        limits: np.ndarray,
        trials: Callable[[np.ndarray, bool], list[Trial]],
        gradients_of: Callable[[list[Trial]], Iterable[list[dict[str, Any]]]],
        report: Callable[[int], Any],
        for_gradients: bool,
    ) -> None:
        self.box, self.limits, self.report, self.for_gradients = box, limits, report, for_gradients
        self.trials, self.gradients_of = trials, gradients_of
        self.last = box.start.tobytes(), trials(box.start, for_gradients)
        self.first = np.array([trial.values for trial in self.last[1]])
        self.tried = {self.last[0]: self.first}
        """Each point's metrics, with a row for each scenario."""
        self.budget = 1
        self.noise = 0.0
        """Values that differ by no more than this share count as equal."""
        self._jacobian: dict[bytes, np.ndarray] = {}
        self._scale(box.start)

    def _scale(self, point: np.ndarray) -> None:
        sizes = np.abs([self.tried[point.tobytes()][:, 0].mean(), *self.limits])
        self.sizes = np.where((sizes > 0) & np.isfinite(sizes), sizes, 1.0)

    def values(self, point: np.ndarray) -> np.ndarray:
        """The objective, then each constraint's excess in each scenario, in units of their sizes."""
        if (key := point.tobytes()) not in self.tried:
            self.report(len(self.tried))
            if len(self.tried) >= self.budget:
                raise Stop
            try:
                self.last = key, self.trials(point, self.for_gradients)
                self.tried[key] = np.array([trial.values for trial in self.last[1]])
            except SimulationError:
                self.tried[key] = np.full(self.first.shape, np.nan)
        rows = np.nan_to_num((self.tried[key] - [0, *self.limits]) / self.sizes, nan=FAILED, posinf=FAILED)
        return np.append(rows[:, 0].mean(), rows[:, 1:] + MARGIN)

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        """The Jacobian of `values` at a point."""
        if (key := point.tobytes()) not in self._jacobian:
            trials = self.last[1] if key == self.last[0] else self.trials(point, True)
            found = np.array([[self.box.flat(row) for row in rows] for rows in self.gradients_of(trials)])
            found *= self.box.stretch(point) / self.sizes[:, None]
            self._jacobian[key] = np.vstack([found[:, 0].mean(axis=0), *found[:, 1:]])
        return self._jacobian[key]

    def descend(self, evaluations: int, rtol: float) -> bool:
        """Follow the gradient from the start. Returns False if a zero gradient may hide a better point."""
        start = self.box.start
        if not self.jacobian(start)[0].any():
            self.noise = NOISE * rtol  # what is left of the objective's changes may be the solver's alone
        self.budget = (evaluations + 1) // 2 if self._is_blind(start) else evaluations
        options = {"maxiter": evaluations, "ftol": 1e-9}
        self._minimise(start, self.values, "SLSQP", options, self.jacobian)
        return not self._is_blind(self.best())

    def _is_blind(self, point: np.ndarray) -> bool:
        """Whether the objective's gradient is zero for a parameter, or a violated constraint's for all."""
        jacobian = self.jacobian(point)
        unaided = (self.values(point)[1:] > MARGIN) & ~jacobian[1:].any(axis=1)
        return bool(unaided.any()) or not all(part.any() for part in self.box.split(jacobian[0]))

    def search(self, evaluations: int) -> None:
        """Search around the best point. From a plateau, look over the whole box for a better one."""
        from scipy.stats import qmc  # slow to import

        def off_plateaus(point: np.ndarray) -> np.ndarray:
            if self._ties() > enough:
                raise Stop
            return self.values(point)

        self.budget, self.for_gradients = evaluations, False
        spread = qmc.Halton(len(self.box.start), rng=0)
        enough = 2 * len(self.box.start)  # COBYQA first tries both sides of its start along each axis
        with contextlib.suppress(Stop):
            while True:
                self._scale(start := self.best())
                self._minimise(
                    start, off_plateaus, "COBYQA", {"initial_tr_radius": 0.15, "final_tr_radius": 1e-4}
                )
                if self._ties() <= enough:
                    return
                while self._ties() > enough:
                    self.values(spread.random()[0])

    def _minimise(
        self,
        start: np.ndarray,
        values: Callable[[np.ndarray], np.ndarray],
        method: str,
        options: dict[str, Any],
        jacobian: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        within: dict[str, Any] = {"type": "ineq", "fun": lambda x: -values(x)[1:]}
        how = {"bounds": optimize.Bounds(0, 1), "constraints": [within] if len(self.limits) else []}
        if jacobian:
            within["jac"], how["jac"] = lambda x: -jacobian(x)[1:], lambda x: jacobian(x)[0]
        with contextlib.suppress(Stop):
            optimize.minimize(lambda x: values(x)[0], start, method=method, options=options, **how)

    def _rank(self, rows: np.ndarray) -> tuple[int, float]:
        """Points that meet the constraints come first, by objective; then the others, by their excess."""
        if not np.isfinite(rows).all():
            return 2, 0.0
        excess = ((rows[:, 1:] - self.limits) / self.sizes[1:]).clip(0).sum()
        return (1, excess) if excess else (0, rows[:, 0].mean())

    def best(self) -> np.ndarray:
        """The best of the points that were tried."""
        return np.frombuffer(min(self.tried, key=lambda key: self._rank(self.tried[key]))).copy()

    def _ties(self) -> int:
        """How many points are as good as the best."""
        ranks = [self._rank(rows) for rows in self.tried.values()]
        kind, least = min(ranks)
        return sum(rank <= (kind, least + self.noise * abs(least)) for rank in ranks)

    def responds(self) -> np.ndarray:
        """For the objective and each constraint, whether it differs among the points tried."""
        same = np.isclose(list(self.tried.values()), self.first, rtol=self.noise, atol=0)
        return np.asarray(~same.all(axis=(0, 1)))
