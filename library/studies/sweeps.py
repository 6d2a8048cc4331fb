"""`sweep`: many runs of one diagram, as one Dataset."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.engine.lanes import LANES
from covey.engine.model import ATOL, RTOL
from covey.engine.outcome import require_memory
from covey.errors import ModelError
from covey.modifiers import modified
from covey.parameters import option
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.plan import Plan
from covey.studies.store import Store
from covey.studies.study import Study, missing

CHUNK_RUNS = 32
COUNT = option(None, at_least=1)


def sweep(
    bd: bdsim.BlockDiagram,
    T: float,
    dt: float = 0.01,
    *,
    over: Mapping[str, Any] | None = None,
    paired: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    params: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Callable[[xr.Dataset], Any]] | None = None,
    record: Iterable[str] = (),
    signals: Iterable[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    workers: int | None = None,
    chunk: int | None = None,
    memory: float = 2**30,
    timeout: float = math.inf,
    engine: str = "auto",
    solver: str | None = None,
    rtol: float = RTOL,
    atol: float = ATOL,
    max_step: float | None = None,
) -> xr.Dataset:
    """Run a diagram for every combination of values. Each run equals the same call of `simulate`.

    The Dataset has a dimension for each path in `over`, "case" for `paired`, and "seed". Its
    `status` is "ok" or the reason why a run broke off; from there on that run's signals are NaN.

    Args:
        over: for each dotted path, a list of values or blocks, or a dict of them by label.
        paired: lists of equal length that are stepped through together.
        seeds: the seeds to run each case with.
        metrics: functions of one run, by name. Only they are kept, unless `signals` is given too.
        store: a folder for finished chunks. The same call carries on from it after a kill.
        client: a `dask.distributed.Client` to run on, in place of this machine's cores.
        workers: how many runs go at once on this machine; one per core by default.
        chunk: how many runs are handed out, and stored, at a time.
        memory: the bytes that the chunks under way may take, besides the result.
        timeout: the seconds after which a single run is given up.

    The other arguments are those of `simulate`.
    """
    plan, settings = (
        Plan(over or {}, paired or {}, seeds),
        run_settings(bd, T, dt, None, rtol, atol, max_step),
    )
    record = [record] if isinstance(record, str) else list(record)
    signals = signals if signals is None else [signals] if isinstance(signals, str) else list(signals)
    keeps_signals = not metrics or bool(signals)
    options = {"record": record, "signals": signals or None, "engine": engine, "solver": solver}
    study = Study(bd, plan, settings, params or {}, metrics or {}, keeps_signals, timeout, options)
    first = _checked_first_job(study)
    run_bytes = (
        8.0 * settings.samples * sum(map(math.prod, first.runner.machine.shapes if first.runner else [()]))
    )
    remedy = "Keep only metrics=..., name fewer signals=[...], or use a larger dt"
    require_memory(
        plan.size * (run_bytes if keeps_signals else 64), f"the result of these {plan.size:,} runs", remedy
    )

    threads = sum(client.nthreads().values()) if client else COUNT.clean(workers, "workers") or cores()
    threads = max(1, threads)
    fitting = int(memory / (6 * threads * run_bytes + 1))
    usual = min(CHUNK_RUNS, plan.size // (8 * threads))
    if study.has_lanes(first):
        usual = LANES * min(8, math.ceil(plan.size / (2 * threads * LANES)))
    size = COUNT.clean(chunk, "chunk") or max(1, min(usual, fitting))
    kept = Store(store, study, size) if store is not None else None
    size = kept.chunk if kept else size
    chunks = (range(start, min(start + size, plan.size)) for start in range(0, plan.size, size))

    result, done = Result(plan), 0
    study.room = result.room if keeps_signals and not client else None
    pool = client.get_executor(pure=False) if client else ThreadPoolExecutor(threads)
    with progress_bar(plan.size, "runs") as report:
        try:
            for runs, part in _completed(study, chunks, pool, 2 * threads, kept):
                result.insert(runs, part)
                report(done := done + len(runs))
        finally:
            study.cancelled = True
            pool.shutdown(wait=False)
    attributes = first.attributes | ({} if plan.seeded else {"seed": int(settings.seed)})
    return result.dataset().assign_attrs(attributes)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _checked_first_job(study: Study) -> Job:
    """A misspelt path or an impossible value fails now, and not hours into the study."""
    for run in study.plan.along_each_axis():
        with modified(study.bd, study.modifiers(run)):
            pass
    return study.job(0)


def _completed(
    study: Study, chunks: Iterator[range], pool: Executor, at_once: int, store: Store | None
) -> Iterator[tuple[range, xr.Dataset]]:
    """Each chunk as it is found in the store or finishes, with few under way at a time."""
    pending: dict[Future[xr.Dataset], range] = {}
    while True:
        while len(pending) < at_once and (runs := next(chunks, None)) is not None:
            if store and (part := store.read(runs)) is not None:
                yield runs, part
            else:
                pending[pool.submit(study.run_chunk, runs)] = runs
        if not pending:
            return
        for future in wait(pending, return_when=FIRST_COMPLETED).done:
            if store:
                store.write(pending[future], future.result())
            yield pending.pop(future), future.result()


class Result:
    """Gathers chunks, in any order, into arrays that are allocated once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.variables: dict[str, xr.Variable] = {}
        self.filled: dict[str, np.ndarray] = {}
        self.coords: dict[Any, Any] = {}
        self.arrays: dict[tuple[str, int, Any], np.ndarray] = {}

    def _array(self, name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        key, size = (name, math.prod(shape), np.dtype(dtype)), (self.plan.size, *shape)
        if key not in self.arrays:
            require_memory(8.0 * math.prod(size), f"{name} over all runs", "Keep fewer or smaller metrics")
            self.arrays.setdefault(key, np.empty(size, dtype))  # of two threads, the first one wins
        return self.arrays[key].reshape(size)

    def room(self, name: str, runs: list[int], shape: tuple[int, ...]) -> np.ndarray:
        """Where these runs of a signal belong. Written there, they need no copy."""
        return self._array(name, shape)[runs[0] : runs[-1] + 1]

    def insert(self, runs: range, part: xr.Dataset) -> None:
        for name, variable in part.variables.items():
            if "run" not in variable.dims:
                if not self.coords.setdefault(name, variable).equals(variable) and name == "agent":
                    raise ModelError("expected the same agents, in the same order, in every run of a sweep")
                continue
            if (key := str(name)) not in self.variables:
                dtype = np.dtype(object) if variable.dtype.kind in "OUT" else variable.dtype
                array = self._array(key, variable.shape[1:], dtype)
                self.variables[key] = xr.Variable(variable.dims, array, variable.attrs)
                self.filled[key] = np.zeros(self.plan.size, bool)
            if variable.shape[1:] != (whole := self.variables[key]).shape[1:]:
                raise ModelError(
                    f"{key} has shape {whole.shape[1:]} in some runs and {variable.shape[1:]} in others"
                )
            whole.values[runs.start : runs.stop] = variable.values
            self.filled[key][runs.start : runs.stop] = True

    def dataset(self) -> xr.Dataset:
        variables = {}
        for name, variable in self.variables.items():
            values = variable.values
            values[~self.filled[name]] = missing(values.dtype)
            values = values.astype(str) if name == "status" else values
            shaped = values.reshape(self.plan.shape + values.shape[1:])
            variables[name] = xr.Variable(self.plan.dims + variable.dims[1:], shaped, variable.attrs)
        for name in self.plan.coords.keys() & {*variables, *self.coords}:
            # A swept block whose output is recorded under its own name.
            variables[f"{name}.signal"] = variables.pop(name)
        return xr.Dataset(variables, self.plan.coords | self.coords)
