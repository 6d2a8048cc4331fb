"""A sweep's work, in chunks that any thread or machine can run."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from covey.engine.compiled import Runner
from covey.engine.driver import Settings
from covey.engine.lanes import LANES, LaneProgram, suits_lanes
from covey.engine.outcome import Outcome
from covey.errors import ModelError
from covey.simulation import Job
from covey.studies.plan import Plan

OK = "ok"


class Abandoned(Exception):
    """Ends a run from outside."""


@dataclass
class Study:
    bd: Any
    plan: Plan
    settings: Settings
    params: Mapping[str, Any]
    metrics: Mapping[str, Callable[[xr.Dataset], Any]]
    keeps_signals: bool
    timeout: float
    options: dict[str, Any]
    """For `Job`."""
    room: Callable[[str, list[int], tuple[int, ...]], np.ndarray] | None = None
    """Gives a signal's place in the result, where that is in the same process."""
    cancelled: bool = False

    def modifiers(self, run: int) -> dict[str, Any]:
        return {**self.params, **self.plan.changes(run)}

    def job(self, run: int) -> Job:
        return Job(self.bd, self.modifiers(run), self.settings, **self.options)

    def run_chunk(self, runs: range) -> xr.Dataset:
        """The results of these runs, along the dimension "run"."""
        cases = [self._run_case(list(group)) for _, group in itertools.groupby(runs, self.plan.case)]
        return cases[0] if len(cases) == 1 else _stack(cases)

    def _run_case(self, runs: list[int]) -> xr.Dataset:
        try:
            job = self.job(runs[0])
        except ModelError as error:
            return xr.Dataset({"status": ("run", np.array([f"refused: {error}"] * len(runs), object))})
        seeds = self.plan.seeds(runs) or [self.settings.seed]
        if together := self._run_together(job, runs):
            statuses, columns = [OK] * len(runs), together
            outcomes = [Outcome(list(own), None, 0) for own in zip(*columns, strict=True)]
        else:
            statuses, outcomes = map(list, zip(*(self._run(job.run, seed) for seed in seeds), strict=True))
            columns = _padded(outcomes, int(self.settings.samples)) if self.keeps_signals else []
        result = job.dataset(columns, leading=("run",)) if self.keeps_signals and columns else xr.Dataset()
        if self.metrics:
            # A metric of a run that broke off would pass for a real one.
            pairs = zip(statuses, outcomes, strict=True)
            rows = [
                self._measure(job, outcome) if status == OK else xr.Dataset() for status, outcome in pairs
            ]
            measured = _stack([row.expand_dims("run") for row in rows])
            result = result.merge(measured, join="outer", compat="override")
        result["status"] = "run", np.array(statuses, object)
        return result

    def has_lanes(self, job: Job) -> bool:
        """Whether seeds run in vector lanes. It takes many of them to repay that second program."""
        many = self.plan.seeded and self.plan.shape[-1] >= 2 * LANES
        return bool(many and job.runner and suits_lanes(job.runner))

    def _run_together(self, job: Job, runs: list[int]) -> list[np.ndarray] | None:
        """Each signal over these runs. None without lanes, or if a run fails and so stops the rest."""
        if not self.has_lanes(job):
            return None
        seeds, program = self.plan.seeds(runs), LaneProgram(job.netlist, job.sources, str(job.solver))
        runner = Runner(program, self.settings._replace(seed=np.resize(seeds, LANES)))
        shapes = [(int(self.settings.samples), *shape[1:]) for shape in runner.machine.shapes]
        columns = [
            self.room(name, runs, shape) if self.room else np.empty((len(runs), *shape))
            for name, shape in zip(job.recording, shapes, strict=True)
        ]
        for start in range(0, len(runs), LANES):
            own = [column[start : start + LANES] for column in columns]
            run = partial(runner.run, into=[column.swapaxes(0, 1) for column in own])
            status, _ = self._run(run, np.resize(seeds[start : start + LANES], LANES))
            if status != OK or not all(np.isfinite(column.sum()) for column in own):
                return None
        return columns

    def _run(self, run: Callable[..., Outcome], seed: Any) -> tuple[str, Outcome]:
        deadline = time.monotonic() + self.timeout

        def watch(t: float) -> None:
            if self.cancelled or (time.monotonic() > deadline and t < self.settings.end):
                raise Abandoned(f"timed out at t = {t:.6g} s")

        try:
            outcome = run(self.settings._replace(seed=seed), watch)
        except Abandoned as reason:
            if self.cancelled:
                raise
            return str(reason), Outcome([], None, 0)
        return str(outcome.failure or OK), outcome

    def _measure(self, job: Job, outcome: Outcome) -> xr.Dataset:
        run = job.dataset(outcome.columns).assign_attrs(job.attributes)
        values = {name: metric(run) for name, metric in self.metrics.items()}
        for name in values.keys() & {"status", *(run.variables if self.keeps_signals else ())}:
            raise ModelError(f"metrics: the name {name!r} is taken by a signal")
        return xr.Dataset({name: _as_variable(name, value) for name, value in values.items()})


def _as_variable(name: str, value: Any) -> xr.DataArray:
    if isinstance(value, xr.DataArray):
        return value.reset_coords(drop=True).astype(float)
    array = np.asarray(value, float)
    return xr.DataArray(array, dims=[f"{name}_{axis}" for axis in range(array.ndim)])


def _padded(outcomes: list[Outcome], samples: int) -> list[np.ndarray]:
    """Each signal over all runs, with NaN where a run has no samples."""
    like = next((outcome.columns for outcome in outcomes if outcome.columns), [])
    columns = [np.empty((len(outcomes), samples, *column.shape[1:])) for column in like]
    for index, outcome in enumerate(outcomes):
        for column, values in zip(columns, outcome.columns or [part[:0] for part in like], strict=True):
            column[index, : len(values)], column[index, len(values) :] = values, np.nan
    return columns


def missing(dtype: np.dtype) -> Any:
    """What stands where a run has no value."""
    return -1 if dtype.kind == "i" else np.nan


def _stack(parts: list[xr.Dataset]) -> xr.Dataset:
    """Runs one after the other. A signal that some of them lack is missing there."""
    fill = {name: missing(part[name].dtype) for part in parts for name in part.data_vars}
    try:
        return xr.concat(
            parts, "run", data_vars="all", coords="minimal", compat="override", join="outer", fill_value=fill
        )
    except ValueError as error:
        raise ModelError(f"the runs of this sweep give signals of different shapes: {error}") from error
