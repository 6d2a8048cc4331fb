"""`tune`: the best parameters within bounds and constraints, over a set of scenarios."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import bdsim
import numpy as np
from scipy import optimize

from covey.errors import ModelError, SimulationError, unknown
from covey.modifiers import free_value, modified
from covey.parameters import numbers
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.gradients import Metric, Trial, as_given

METHODS = {"gradient": "SLSQP", "search": "COBYQA"}
JUMPS = {"sign", "round", "floor", "ceil", "argmin", "argmax"}
FAILED = 1e3  # the objective and the constraints of a run that diverges, relative to those at the start
MARGIN = 1e-4  # the optimisers aim this far inside the constraints, so that they end inside them


@dataclass(frozen=True)
class Tuned:
    """The best point found that meets every constraint."""

    params: dict[str, Any]
    """Ready for `params=` or `bd.set`."""
    objective: float
    start: float
    """The objective before tuning."""
    constraints: dict[str, float]
    """The largest value of each over the scenarios."""
    evaluations: int
    method: str


class Box:
    """The free parameters as a point in the unit cube. A range of over a decade is searched by its logarithm."""

    def __init__(self, bounds: Mapping[str, Any], starts: Mapping[str, Any]) -> None:
        self.shapes, lows, highs = {}, [], []
        for path, pair in bounds.items():
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ModelError(f"{path}: expected bounds (low, high), got {pair!r:.60}")
            self.shapes[path] = shape = np.shape(starts[path])
            low, high = (numbers(bound, f"the bounds of {path}").ravel() for bound in pair)
            if not {low.size, high.size} <= {1, np.prod(shape)} or (low >= high).any():
                raise ModelError(
                    f"{path}: expected each low bound below its high one, in shape {shape}, got {pair!r:.60}"
                )
            lows.append(np.resize(low, shape).ravel())
            highs.append(np.resize(high, shape).ravel())
        self.low, self.high = np.concatenate(lows), np.concatenate(highs)
        self.logarithmic = (self.low > 0) & (self.high > 10 * self.low)
        self.origin = self._warp(self.low)
        self.span = self._warp(self.high) - self.origin
        self.start = (self._warp(self.flat(starts).clip(self.low, self.high)) - self.origin) / self.span

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=values.copy(), where=self.logarithmic)

    def flat(self, by_path: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(by_path[path]) for path in self.shapes]).astype(float)

    def values(self, point: np.ndarray) -> np.ndarray:
        warped = self.origin + self.span * point
        return np.exp(warped, out=warped, where=self.logarithmic).clip(self.low, self.high)

    def params(self, point: np.ndarray) -> dict[str, Any]:
        pieces = np.split(
            self.values(point), np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        )
        return {
            path: as_given(piece.reshape(shape))
            for (path, shape), piece in zip(self.shapes.items(), pieces, strict=False)
        }

    def stretch(self, point: np.ndarray) -> np.ndarray:
        """The derivative of the values by the point."""
        return self.span * np.where(self.logarithmic, self.values(point), 1.0)


class Spent(Exception):
    """The evaluations have run out."""


def tune(
    bd: bdsim.BlockDiagram,
    T: float,
    dt: float = 0.01,
    *,
    objective: Metric,
    bounds: Mapping[str, Any],
    constraints: Mapping[str, tuple[Metric, float]] | None = None,
    scenarios: Sequence[Mapping[str, Any]] = ({},),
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
        scenarios: the modifiers of each case to run, and perhaps its "seed".
        method: "gradient" is SciPy's SLSQP, and "search" its gradient-free COBYQA. "auto" searches
            where a sign or a switch sits on a loop, or a block cannot be compiled.
        evaluations: how many points to try at most.
        settings: `seed`, `rtol`, `atol` and `max_step`, as for `simulate`.

    Raises:
        ModelError: if no point that was tried meets the constraints.
    """
    if method not in ("auto", *METHODS):
        raise unknown("method", method, ["auto", *METHODS])
    if not bounds or not scenarios:
        raise ModelError("tune needs at least one parameter in bounds=, and one scenario")
    params, constraints = dict(params or {}), constraints or {}
    metrics = [objective, *(metric for metric, _ in constraints.values())]
    limits = np.array([limit for _, limit in constraints.values()], float)
    with modified(bd, params):
        box = Box(bounds, {path: free_value(bd, path) for path in bounds})
    if method == "auto":
        method = (
            "gradient"
            if _is_smooth(Job(bd, params, run_settings(bd, T, dt, **settings), record))
            else "search"
        )
    paths, engine = (list(bounds), "compiled") if method == "gradient" else ([], "auto")

    def trial(scenario: Mapping[str, Any], point: np.ndarray) -> Trial:
        changes = {**params, **scenario, **box.params(point)}
        own = run_settings(bd, T, dt, **settings | {"seed": changes.pop("seed", settings.get("seed"))})
        return Trial(bd, changes, own, metrics, paths, record, solver, engine)

    tried: dict[bytes, np.ndarray] = {}  # each point's metrics, a row for each scenario
    last: dict[bytes, Any] = {}

    def measure(point: np.ndarray) -> np.ndarray:
        if (key := point.tobytes()) not in tried:
            if len(tried) >= evaluations:
                raise Spent
            try:
                trials = list(pool.map(lambda scenario: trial(scenario, point), scenarios))
                tried[key] = np.array([each.values for each in trials])
                last.clear()
                last[key] = trials
            except SimulationError:
                if not tried:
                    raise
                tried[key] = np.full((len(scenarios), len(metrics)), np.nan)
            report(len(tried))
        return tried[key]

    def scaled(point: np.ndarray) -> np.ndarray:
        """The objective, then each constraint's excess in each scenario, in units of their sizes."""
        rows = np.nan_to_num((measure(point) - [0, *limits]) / sizes, nan=FAILED, posinf=FAILED)
        return np.append(rows[:, 0].mean(), rows[:, 1:] + MARGIN)

    def slopes(point: np.ndarray) -> np.ndarray:
        key = point.tobytes()
        if not isinstance(last.get(key), np.ndarray):
            trials = last.get(key) or [trial(scenario, point) for scenario in scenarios]
            found = np.array([[box.flat(row) for row in rows] for rows in pool.map(Trial.slopes, trials)])
            found *= box.stretch(point) / sizes[:, None]
            last[key] = np.vstack([found[:, 0].mean(axis=0), *found[:, 1:]])
        return last[key]  # type: ignore[no-any-return]

    with ThreadPoolExecutor() as pool, progress_bar(evaluations, "points") as report:
        first = measure(box.start)
        sizes = np.abs([first[:, 0].mean(), *limits])
        sizes = np.where(sizes > 0, sizes, 1.0)
        exact = method == "gradient"
        within = {"type": "ineq", "fun": lambda x: -scaled(x)[1:]} | (
            {"jac": lambda x: -slopes(x)[1:]} if exact else {}
        )
        try:
            optimize.minimize(
                lambda x: scaled(x)[0],
                box.start,
                jac=(lambda x: slopes(x)[0]) if exact else None,
                method=METHODS[method],
                bounds=optimize.Bounds(0, 1),
                constraints=[within] if constraints else [],
                options={"maxiter": evaluations, "ftol": 1e-9}
                if exact
                else {"initial_tr_radius": 0.15, "final_tr_radius": 1e-4},
            )
        except Spent:
            pass
    feasible = {
        key: rows for key, rows in tried.items() if (rows[:, 1:] <= limits).all() and np.isfinite(rows).all()
    }
    if not feasible:
        least = np.nanmin([rows[:, 1:].max(axis=0) for rows in tried.values()], axis=0)
        reached = ", ".join(
            f"{n} ≥ {v:.4g} (limit {limit:.4g})"
            for n, v, limit in zip(constraints, least, limits, strict=True)
        )
        raise ModelError(f"none of the {len(tried)} points tried meets all constraints at once: {reached}")
    key, rows = min(feasible.items(), key=lambda item: item[1][:, 0].mean())
    worst = dict(zip(constraints, rows[:, 1:].max(axis=0).tolist(), strict=True))
    return Tuned(
        box.params(np.frombuffer(key)),
        float(rows[:, 0].mean()),
        float(first[:, 0].mean()),
        worst,
        len(tried),
        method,
    )


def _is_smooth(job: Job) -> bool:
    """Whether no block rounds, picks or takes a sign, which would hide slopes from a gradient."""
    if job.runner is None or any(
        "layer" in n.component.arguments("observe") for n in job.netlist.nodes.values()
    ):
        return False
    return not JUMPS & job.runner.program.operations(job.runner.values)
