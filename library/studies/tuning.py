"""`tune`: the best parameters within bounds and constraints, over a set of scenarios."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import bdsim
import numpy as np
from scipy import optimize

from covey.core.errors import ModelError, SimulationError, unknown
from covey.core.parameters import option, parameter
from covey.modeling.modifiers import free_value, modified
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.arguments import by_name
from covey.studies.box import Box
from covey.studies.gradients import Metric, Trial
from covey.studies.sweeps import cores

METHODS = {"gradient": "SLSQP", "search": "COBYQA"}
JUMPS = {"sign", "round", "floor", "ceil", "argmin", "argmax"}
FAILED = 1e3  # the objective and the constraints of a run that diverges, relative to those at the start
MARGIN = 1e-4  # the optimisers aim this far inside the constraints, so that they end inside them
COUNT, LIMIT = option(at_least=1), parameter(ndim=0)


@dataclass(frozen=True)
class Tuned:
    """The best point found that meets every constraint."""

    params: dict[str, Any]
    """Ready for `params=` or `bd.set`."""
    objective: float
    start: float
    """The objective at the diagram's own values, moved within the bounds."""
    constraints: dict[str, float]
    """The largest value of each over the scenarios."""
    evaluations: int
    method: str


class Spent(Exception):
    """The evaluations have run out."""


class Landscape:
    """The objective and the constraints over the box, with each point run once.

    `trials` runs all scenarios at a point, and `slopes_of` differentiates them.
    """

    def __init__(
        self,
        box: Box,
        limits: np.ndarray,
        trials: Callable[[np.ndarray], list[Trial]],
        slopes_of: Callable[[list[Trial]], Iterable[list[dict[str, Any]]]],
        report: Callable[[int], Any],
    ) -> None:
        self.box, self.limits, self.trials, self.slopes_of, self.report = (
            box,
            limits,
            trials,
            slopes_of,
            report,
        )
        self.last = box.start.tobytes(), trials(box.start)
        self.first = np.array([trial.values for trial in self.last[1]])
        self.tried = {self.last[0]: self.first}
        """Each point's metrics, with a row for each scenario."""
        sizes = np.abs([self.first[:, 0].mean(), *limits])
        self.sizes = np.where(sizes > 0, sizes, 1.0)
        self._slopes: dict[bytes, np.ndarray] = {}

    def values(self, point: np.ndarray) -> np.ndarray:
        """The objective, then each constraint's excess in each scenario, in units of their sizes."""
        if (key := point.tobytes()) not in self.tried:
            self.report(len(self.tried))
            try:
                self.last = key, self.trials(point)
                self.tried[key] = np.array([trial.values for trial in self.last[1]])
            except SimulationError:
                self.tried[key] = np.full(self.first.shape, np.nan)
        rows = np.nan_to_num((self.tried[key] - [0, *self.limits]) / self.sizes, nan=FAILED, posinf=FAILED)
        return np.append(rows[:, 0].mean(), rows[:, 1:] + MARGIN)

    def slopes(self, point: np.ndarray) -> np.ndarray:
        """The derivatives of `values`."""
        if (key := point.tobytes()) not in self._slopes:
            trials = self.last[1] if key == self.last[0] else self.trials(point)
            found = np.array([[self.box.flat(row) for row in rows] for rows in self.slopes_of(trials)])
            found *= self.box.stretch(point) / self.sizes[:, None]
            self._slopes = {key: np.vstack([found[:, 0].mean(axis=0), *found[:, 1:]])}
        return self._slopes[key]

    def descend(self, method: str, evaluations: int) -> None:
        within: dict[str, Any] = {"type": "ineq", "fun": lambda x: -self.values(x)[1:]}
        how: dict[str, Any] = {"options": {"initial_tr_radius": 0.15, "final_tr_radius": 1e-4}}
        if method == "gradient":
            within["jac"] = lambda x: -self.slopes(x)[1:]
            how = {"jac": lambda x: self.slopes(x)[0], "options": {"maxiter": evaluations, "ftol": 1e-9}}
        how |= {"bounds": optimize.Bounds(0, 1), "constraints": [within] if len(self.limits) else []}
        with contextlib.suppress(Spent):
            optimize.minimize(lambda x: self.values(x)[0], self.box.start, method=METHODS[method], **how)

    def best(self, names: Sequence[str], method: str) -> Tuned:
        sound = {key: rows for key, rows in self.tried.items() if np.isfinite(rows).all()}
        feasible = {key: rows for key, rows in sound.items() if (rows[:, 1:] <= self.limits).all()}
        if not sound:
            raise ModelError("the objective or a constraint is not finite at any point tried")
        if not feasible:
            least = np.min([rows[:, 1:].max(axis=0) for rows in sound.values()], axis=0)
            reached = (
                f"{n} ≥ {v:.4g} (limit {top:.4g})"
                for n, v, top in zip(names, least, self.limits, strict=True)
            )
            raise ModelError(
                f"no point of the {len(self.tried)} tried meets all constraints: {', '.join(reached)}"
            )
        key, rows = min(feasible.items(), key=lambda item: item[1][:, 0].mean())
        worst = dict(zip(names, rows[:, 1:].max(axis=0).tolist(), strict=True))
        before, after = float(self.first[:, 0].mean()), float(rows[:, 0].mean())
        return Tuned(self.box.params(np.frombuffer(key)), after, before, worst, len(self.tried), method)


def tune(
    bd: bdsim.BlockDiagram,
    T: float,
    dt: float = 0.01,
    *,
    objective: Metric,
    bounds: Mapping[str, Any],
    constraints: Mapping[str, tuple[Metric, float]] | None = None,
    scenarios: Iterable[Mapping[str, Any]] | Mapping[Any, Mapping[str, Any]] = ({},),
    method: str = "auto",
    evaluations: int = 200,
    params: Mapping[str, Any] | None = None,
    record: Iterable[str] = (),
    solver: str | None = None,
    **settings: Any,
) -> Tuned:
    """Minimise the mean of `objective` over the scenarios, starting from the diagram's own values.

    Args:
        objective: gives one number from a run's Dataset.
        bounds: (low, high) for the dotted path of each free parameter.
        constraints: (metric, limit) by name. Each metric must stay at most its limit in every scenario.
        scenarios: the modifiers of each case to run, and perhaps its "seed". A dict may name the cases.
        method: "gradient" is SciPy's SLSQP, and "search" its gradient-free COBYQA. "auto" searches
            where a sign or a switch sits on a loop, or a block cannot be compiled.
        evaluations: how many points to try at most.
        settings: `seed`, `rtol`, `atol` and `max_step`, as for `simulate`.

    Raises:
        ModelError: if no point that was tried meets the constraints.
    """
    if method not in ("auto", *METHODS):
        raise unknown("method", method, ["auto", *METHODS])
    params, bounds = dict(params or {}), by_name(bounds, "bounds", "(low, high)")
    constraints, cases = _checked_constraints(constraints), _checked_scenarios(scenarios, bounds)
    evaluations = COUNT.clean(evaluations, "evaluations")
    if not bounds or not cases:
        raise ModelError("tune needs at least one parameter in bounds=, and one scenario")
    metrics = [objective, *(metric for metric, _ in constraints.values())]
    limits = np.array([limit for _, limit in constraints.values()], float)
    with modified(bd, params):
        box = Box(bounds, {path: free_value(bd, path) for path in bounds})
    warned: set[str] = set()
    if method == "auto":
        job = Job(bd, params, run_settings(bd, T, dt, **settings), record, solver=solver, warned=warned)
        method = "gradient" if _is_smooth(job) else "search"
    paths, engine = (list(bounds), "compiled") if method == "gradient" else ([], "auto")

    def trial(point: np.ndarray, scenario: Mapping[str, Any]) -> Trial:
        changes = {**params, **scenario, **box.params(point)}
        own = run_settings(bd, T, dt, **settings | {"seed": changes.pop("seed", settings.get("seed"))})
        return Trial(bd, changes, own, metrics, paths, record, solver, engine, warned)

    def count(done: int) -> None:
        report(done)
        if done >= evaluations:
            raise Spent

    with ThreadPoolExecutor(cores()) as pool, progress_bar(evaluations, "points") as report:
        landscape = Landscape(
            box,
            limits,
            lambda point: list(pool.map(partial(trial, point), cases)),
            partial(pool.map, Trial.slopes),
            count,
        )
        landscape.descend(method, evaluations)
    return landscape.best(list(constraints), method)


def _checked_constraints(given: Any) -> dict[str, tuple[Metric, float]]:
    constraints = by_name(given, "constraints", "(metric, limit)")
    for name, pair in constraints.items():
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not callable(pair[0]):
            raise ModelError(f"constraint {name!r}: expected (metric, limit), got {pair!r:.60}")
        constraints[name] = pair[0], float(LIMIT.clean(pair[1], f"the limit of {name!r}"))
    return constraints


def _checked_scenarios(given: Any, tuned: Iterable[str]) -> list[Mapping[str, Any]]:
    scenarios = list(given.values() if isinstance(given, Mapping) else given)
    for scenario in scenarios:
        if not isinstance(scenario, Mapping):
            raise ModelError(f"scenarios: expected a list of dicts of modifiers, got {given!r:.60}")
        for path in scenario.keys() & tuned:
            raise ModelError(f"{path} is tuned, so a scenario cannot set it")
    return scenarios


def _is_smooth(job: Job) -> bool:
    """Whether no block rounds, picks or takes a sign, which would hide slopes from a gradient."""
    if job.runner is None or any(
        "layer" in n.component.arguments("observe") for n in job.netlist.nodes.values()
    ):
        return False
    return not JUMPS & job.runner.program.operations(job.runner.values)
