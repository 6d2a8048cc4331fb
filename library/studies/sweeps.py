"""`sweep`: many runs of one diagram, as one Dataset."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.core.errors import ModelError
from covey.core.memory import require_memory
from covey.core.parameters import option, parameter
from covey.engine.lanes import LANES
from covey.engine.settings import ATOL, RTOL
from covey.graph.graph import Graph
from covey.modeling.modifiers import modified
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.arguments import by_name, functions
from covey.studies.plan import STATUS_BYTES, Plan
from covey.studies.stack import Stack
from covey.studies.store import Store
from covey.studies.study import Study

CHUNK_RUNS = 32
COUNT = option(None, at_least=1)
POSITIVE = parameter(ndim=0, above=0, finite=False)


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
    timeout: float | None = None,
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
        paired: lists of equal length that are stepped through together, or a DataFrame of such columns.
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
    plan = Plan(by_name(over, "over", "lists"), by_name(paired, "paired", "lists"), seeds)
    settings, metrics = run_settings(bd, T, dt, None, rtol, atol, max_step), functions(metrics, "metrics")
    limit = math.inf if timeout is None else float(POSITIVE.clean(timeout, "timeout"))
    budget = float(POSITIVE.clean(memory, "memory, in bytes"))
    record = [record] if isinstance(record, str) else list(record)
    signals = signals if signals is None else [signals] if isinstance(signals, str) else list(signals)
    keeps_signals = not metrics or bool(signals)
    options = {"record": record, "signals": signals or None, "engine": engine, "solver": solver}
    study = Study(bd, plan, settings, params or {}, metrics, keeps_signals, limit, options)
    teams, first = _checked_teams(study), study.job(0)
    run_bytes = _bytes_of_a_run(study, first, teams)

    threads = sum(client.nthreads().values()) if client else COUNT.clean(workers, "workers") or cores()
    threads = max(1, threads)
    fitting = int(min(budget / (6 * threads * run_bytes + 1), plan.size))
    usual = min(CHUNK_RUNS, plan.size // (8 * threads))
    if study.has_lanes(first):
        usual = LANES * min(8, math.ceil(plan.size / (2 * threads * LANES)))
    size = COUNT.clean(chunk, "chunk") or max(1, min(usual, fitting))
    kept = Store(store, study, size) if store is not None else None
    size = kept.chunk if kept else size
    chunks = (range(start, min(start + size, plan.size)) for start in range(0, plan.size, size))

    result, done = Stack(plan.size), 0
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
    shared = first.attributes_without(plan.changes(0))  # its swept values do not hold for the other runs
    attributes = shared | ({} if plan.seeded else {"seed": int(settings.seed)})
    return _on_grid(result.dataset(), study).assign_attrs(attributes)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _checked_teams(study: Study) -> dict[int, int]:
    """A run for each size of team. A misspelt path or an impossible value fails now, not hours later."""
    teams: dict[int, int] = {}
    for run in study.plan.along_each_axis():
        with modified(study.bd, study.modifiers(run)):
            graph = getattr(study.bd, "graph", None)
            teams.setdefault(graph.size if isinstance(graph, Graph) else 0, run)  # bdsim's is a method
    return teams


def _bytes_of_a_run(study: Study, first: Job, teams: Mapping[int, int]) -> float:
    """Those of the largest team. Refuses a result that cannot fit in memory."""
    job = first
    if largest := teams[max(teams)]:
        with contextlib.suppress(ModelError):  # its status will tell
            job = study.job(largest)
    shapes = job.runner.machine.shapes if job.runner else [()]
    size = 8.0 * study.settings.samples * sum(map(math.prod, shapes))
    copies = 1 if len(teams) == 1 else 2  # teams of different sizes are joined at the end
    require_memory(
        study.plan.size * (copies * size if study.keeps_signals else STATUS_BYTES),
        f"the result of these {study.plan.size:,} runs",
        "Keep only metrics=..., name fewer signals=[...], or use a larger dt"
        if study.keeps_signals
        else "Sweep over fewer values",
    )
    return float(size)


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


def _on_grid(runs: xr.Dataset, study: Study) -> xr.Dataset:
    """The runs with the dimensions of the plan in place of "run"."""
    plan, variables = study.plan, dict(runs.data_vars.variables)
    variables["status"] = variables["status"].astype(str)
    for name in study.metrics:  # even one that no run has given
        variables.setdefault(name, xr.Variable("run", np.full(plan.size, np.nan)))
    for name in plan.coords.keys() & variables:  # a swept block whose output is recorded under its own name
        variables[f"{name}.signal"] = variables.pop(name)
    shaped = {
        name: (plan.dims + values.dims[1:], values.data.reshape(plan.shape + values.shape[1:]), values.attrs)
        for name, values in variables.items()
    }
    return xr.Dataset(shaped, {**plan.coords, **runs.coords.variables})
