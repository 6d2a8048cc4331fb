"""`tune`: the best parameters within bounds and constraints, over a set of scenarios."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import bdsim
import numpy as np

from covey.core.errors import ModelError, unknown
from covey.core.parameters import option, parameter
from covey.modeling.modifiers import free_value, modified
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.arguments import by_name
from covey.studies.box import Box
from covey.studies.dependence import JUMPS, Dependence
from covey.studies.gradients import Metric, Trial
from covey.studies.landscape import Landscape
from covey.studies.sweeps import cores

METHODS = ("auto", "gradient", "search")
COUNT, LIMIT = option(at_least=1), parameter(ndim=0)


@dataclass(frozen=True)
class Tuned:
    """The best point found that meets every constraint."""

    params: dict[str, Any]
    """The tuned values by path, ready for `params=` or `bd.set`."""
    objective: float
    start: float
    """The objective at the diagram's own values, moved within the bounds."""
    constraints: dict[str, float]
    """The largest value of each constraint over the scenarios."""
    evaluations: int
    method: str
    """The method that ran last."""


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
            where a sign or a switch sits on a loop, a metric has steps, or JAX cannot trace a block or
            a metric. A descent that ends at a slope of zero goes on as a search.
        evaluations: how many points to try at most.
        settings: `seed`, `rtol`, `atol` and `max_step`, as for `simulate`.

    Raises:
        ModelError: if no point that was tried meets the constraints, or nothing responds to the parameters.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    params, bounds = dict(params or {}), by_name(bounds, "bounds", "(low, high)")
    constraints, cases = _checked_constraints(constraints), _checked_scenarios(scenarios, bounds)
    evaluations = COUNT.clean(evaluations, "evaluations")
    if not bounds or not cases:
        raise ModelError("tune needs at least one parameter in bounds=, and one scenario")
    metrics = [objective, *(metric for metric, _ in constraints.values())]
    limits = np.array([limit for _, limit in constraints.values()], float)
    box = Box(bounds, {path: free_value(modified(bd, params), path) for path in bounds})
    warned: set[str] = set()
    usual = run_settings(bd, T, dt, **settings)
    if method == "auto" and not _is_smooth(Job(bd, params, usual, record, solver=solver, warned=warned)):
        method = "search"

    def trial(point: np.ndarray, for_gradients: bool, scenario: Mapping[str, Any]) -> Trial:
        changes = {**params, **scenario, **box.params(point)}
        own = run_settings(bd, T, dt, **settings | {"seed": changes.pop("seed", settings.get("seed"))})
        paths, engine = (list(bounds), "compiled") if for_gradients else ([], "auto")
        return Trial(bd, changes, own, metrics, paths, record, solver, engine, warned)

    with ThreadPoolExecutor(cores()) as pool, progress_bar(evaluations, "points") as report:
        landscape = Landscape(
            box,
            limits,
            lambda point, for_gradients: list(pool.map(partial(trial, point, for_gradients), cases)),
            partial(pool.map, Trial.gradients),
            report,
            for_gradients=method != "search",
        )
        if method == "auto" and any(
            way is None or Dependence.STEPS in way for way in landscape.last[1][0].dependences()
        ):
            method = "search"
        is_settled = method != "search" and landscape.descend(evaluations, float(usual.rtol))
        if not is_settled:
            landscape.search(evaluations)
    return _best(landscape, list(constraints), "gradient" if is_settled else "search")


def _best(landscape: Landscape, names: Sequence[str], method: str) -> Tuned:
    tried, limits = landscape.tried, landscape.limits
    sound = [rows for rows in tried.values() if np.isfinite(rows).all()]
    if not sound:
        raise ModelError("the objective or a constraint is not finite at any point tried")
    rows = tried[(point := landscape.best()).tobytes()]
    if not (rows[:, 1:] <= limits).all():
        least = np.min([rows[:, 1:].max(axis=0) for rows in sound], axis=0)
        reached = (f"{n} ≥ {v:.4g} (limit {top:.4g})" for n, v, top in zip(names, least, limits, strict=True))
        raise ModelError(f"no point of the {len(tried)} tried meets all constraints: {', '.join(reached)}")
    before, after = float(landscape.first[:, 0].mean()), float(rows[:, 0].mean())
    if method == "search" and len(tried) > 1 and not (responds := landscape.responds())[0]:
        message = (
            f"the objective does not respond to {' or '.join(landscape.box.shapes)}: it is {after:.4g} at "
            f"all {len(tried)} points tried. Check the signals that it reads, or widen the bounds"
        )
        if not responds.any():
            raise ModelError(message)
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    worst = dict(zip(names, rows[:, 1:].max(axis=0).tolist(), strict=True))
    return Tuned(landscape.box.params(point), after, before, worst, len(tried), method)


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
    """Whether no block rounds, picks or takes a sign. A gradient would miss such a block's effect."""
    if job.runner is None or any(
        "layer" in n.component.arguments("observe") for n in job.netlist.nodes.values()
    ):
        return False
    return not JUMPS & job.runner.program.operations(job.runner.values)
