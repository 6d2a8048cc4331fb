"""A sweep's work, in chunks that any thread or machine can run."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from covey.core.errors import ModelError
from covey.engine.batch import BATCH_SIZE, BatchProgram, suits_batches
from covey.engine.compiled import Runner
from covey.engine.outcome import Outcome
from covey.engine.settings import Settings
from covey.results.dataset import choose_signals, dataset
from covey.results.grid import marked
from covey.results.stack import Stack
from covey.simulation import Job
from covey.studies.plan import Plan

OK = "ok"
RUN_AGAIN = "run_again"
"""A chunk's attribute: 1 if a run of it was ended from outside, and so might finish another time."""


class Abandoned(Exception):
    """Ends a run that has timed out or been cancelled."""


@dataclass
class Study:
    """All that a worker needs to run any chunk of a sweep."""

    bd: Any
    plan: Plan
    settings: Settings
    params: Mapping[str, Any]
    metrics: Mapping[str, Callable[[xr.Dataset], Any]]
    keeps_signals: bool
    only: list[str] | None
    """The signals to keep, if the runs record further ones for the metrics."""
    timeout: float
    options: dict[str, Any]
    """The keyword arguments of each `Job`."""
    room: Callable[[str, list[int], tuple[int, ...]], np.ndarray] | None = None
    """Gives a signal's part of the result to write into. It is None on a cluster."""
    cancelled: bool = False
    warned: set[str] = field(default_factory=set)

    def modifiers(self, run: int) -> dict[str, Any]:
        """The fixed modifiers, together with the swept values of this run."""
        return {**self.params, **self.plan.changes(run)}

    def job(self, run: int) -> Job:
        """The diagram with this run's modifiers, checked and ready to run."""
        return Job(self.bd, self.modifiers(run), self.settings, **self.options, warned=self.warned)

    def kept(self, job: Job) -> list[str]:
        """The names of a job's signals that go into the result."""
        if not self.keeps_signals:
            return []
        return list(job.recording if self.only is None else choose_signals(job.netlist, (), self.only))

    def run_chunk(self, runs: range) -> xr.Dataset:
        """The results of these runs, along the dimension "run"."""
        cases = [list(group) for _, group in itertools.groupby(runs, self.plan.case)]
        if len(cases) == 1:
            return self._run_case(cases[0])
        return joined(map(self._run_case, cases), len(runs))

    def _run_case(self, runs: list[int]) -> xr.Dataset:
        try:
            job = self.job(runs[0])
        except ModelError as error:
            return marked(f"refused: {error}", len(runs)).assign_attrs({RUN_AGAIN: 0})
        ended: Iterator[tuple[str | Abandoned, list[np.ndarray]]]
        if together := self._run_together(job, runs):
            ended = ((OK, list(columns)) for columns in zip(*together, strict=True))
        else:
            seeds = self.plan.seeds(runs) or [np.int64(int(self.settings.seed))]
            ended = (self._run(job.run, seed, run == 0) for run, seed in zip(runs, seeds, strict=True))
        statuses, kept, measured = np.empty(len(runs), object), [], Stack(len(runs))
        places = {name: list(job.recording).index(name) for name in self.kept(job)}
        run_again = False
        for index, (status, columns) in enumerate(ended):
            run_again |= isinstance(status, Abandoned)
            if self.metrics and status == OK:  # a metric of a run that broke off would pass for a real one
                status, row = self._measure(job, columns, places, is_first=runs[index] == 0)
                measured.insert(range(index, index + 1), row)
            statuses[index] = str(status)
            kept.append([columns[place] for place in places.values()] if columns else [])
        result = measured.dataset()
        if any(kept):
            samples, dt = int(self.settings.samples), float(self.settings.dt)
            stacked = [together[place] for place in places.values()] if together else _padded(kept, samples)
            recording = {name: job.recording[name] for name in places}
            signals = dataset(job.netlist, recording, stacked, dt, ("run",))
            result = signals.merge(result, join="outer", compat="override") if result else signals
        result["status"] = "run", statuses
        return result.assign_attrs({RUN_AGAIN: int(run_again)})

    def runs_in_batches(self, job: Job) -> bool:
        """Whether seeds run in batches. That compiles a second program, which only many seeds repay."""
        many = self.plan.seeded and self.plan.shape[-1] >= 2 * BATCH_SIZE
        return bool(many and job.runner and suits_batches(job.runner))

    def _run_together(self, job: Job, runs: list[int]) -> list[np.ndarray] | None:
        """Each signal over these runs, computed in batches.

        The result is None if batches do not suit, or if a run fails and so stops its whole batch.
        """
        if not self.runs_in_batches(job):
            return None
        seeds, program = self.plan.seeds(runs), BatchProgram(job.netlist, job.sources, str(job.solver))
        runner = Runner(program, self.settings._replace(seed=np.resize(seeds, BATCH_SIZE)))
        shapes = [(int(self.settings.samples), *shape[1:]) for shape in runner.machine.shapes]
        kept = self.kept(job)
        columns = [
            self.room(name, runs, shape) if self.room and name in kept else np.empty((len(runs), *shape))
            for name, shape in zip(job.recording, shapes, strict=True)
        ]
        for start in range(0, len(runs), BATCH_SIZE):
            own = [column[start : start + BATCH_SIZE] for column in columns]
            run = partial(runner.run, into=[column.swapaxes(0, 1) for column in own])
            status, _ = self._run(run, np.resize(seeds[start : start + BATCH_SIZE], BATCH_SIZE))
            if status != OK or not all(np.isfinite(column.sum()) for column in own):
                return None
        return columns

    def _run(
        self, run: Callable[..., Outcome], seed: Any, is_first: bool = False
    ) -> tuple[str | Abandoned, list[np.ndarray]]:
        """The status of a run, and its samples."""
        deadline = time.monotonic() + self.timeout

        def watch(t: float) -> None:
            if self.cancelled or (time.monotonic() > deadline and t < self.settings.end):
                raise Abandoned(f"timed out at t = {t:.6g} s")

        try:
            outcome = run(self.settings._replace(seed=seed), watch)
        except Abandoned as reason:
            if self.cancelled:
                raise
            return reason, []
        except ModelError as error:  # bdsim's engine finds some faults only as it starts
            if is_first:
                raise
            return f"refused: {error}", []
        return str(outcome.failure or OK), outcome.columns

    def _measure(
        self, job: Job, columns: list[np.ndarray], kept: Iterable[str], is_first: bool
    ) -> tuple[str, xr.Dataset]:
        """The status of a run, and its metrics.

        A metric that fails on the first run is probably wrong, so its error is raised. A later failure
        only marks that run, so that the work of the others is kept.
        """
        run, status, row = job.dataset(columns).assign_attrs(job.attributes), OK, {}
        for name in self.metrics.keys() & {"status", "run", *kept, *(run.coords if kept else ())}:
            raise ModelError(f"metrics: the name {name!r} is taken")
        for name, metric in self.metrics.items():
            try:
                value = _as_variable(name, metric(run))
            except Exception as error:
                if is_first:
                    raise
                status = f"the metric {name!r} failed: {type(error).__name__}: {error}"
            else:
                if value.ndim or not np.isnan(value.data):  # one NaN stands for a whole missing array too
                    row[name] = value
        return status, xr.Dataset(row).expand_dims("run")


def joined(parts: Iterable[xr.Dataset], size: int) -> xr.Dataset:
    """One chunk of `size` runs, from its parts in order."""
    stack, start, run_again = Stack(size), 0, 0
    for part in parts:
        stack.insert(runs := range(start, start + part.sizes["run"]), part)
        start, run_again = runs.stop, run_again | part.attrs[RUN_AGAIN]
    return stack.dataset().assign_attrs({RUN_AGAIN: run_again})


def _as_variable(name: str, value: Any) -> xr.DataArray:
    """A metric's value in a form that a store can hold."""
    given = np.asarray(np.nan if value is None else value)
    if given.dtype.kind not in "biuf":
        raise ModelError(f"metric {name!r}: expected real numbers, got {value!r:.60}")
    if not isinstance(value, xr.DataArray):
        return xr.DataArray(given.astype(float), dims=[f"{name}_{axis}" for axis in range(given.ndim)])
    labels = {  # the labels of bins and of stacked dimensions are stored as text
        dim: value[dim].variable if index.dtype.kind in "biuf" else [str(label) for label in index]
        for dim, index in value.indexes.items()
        if dim in value.dims
    }
    notes = {key: text for key, text in value.attrs.items() if isinstance(text, str)}
    return xr.DataArray(given.astype(float), labels, value.dims, attrs=notes)


def _padded(runs: list[list[np.ndarray]], samples: int) -> list[np.ndarray]:
    """Each signal over all runs, with NaN where a run has no samples."""
    like = next(filter(None, runs))
    columns = [np.empty((len(runs), samples, *column.shape[1:])) for column in like]
    for index, run in enumerate(runs):
        for column, values in zip(columns, run or [part[:0] for part in like], strict=True):
            column[index, : len(values)], column[index, len(values) :] = values, np.nan
    return columns
