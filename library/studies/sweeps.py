"""`sweep`: many runs of one diagram, as one Dataset."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import bdsim
import xarray as xr

from covey.core.errors import ModelError
from covey.core.memory import require_memory
from covey.core.parameters import option, parameter
from covey.engine.batch import BATCH_SIZE
from covey.engine.settings import ATOL, RTOL
from covey.graph.graph import Graph
from covey.modeling.modifiers import modified
from covey.results.dataset import values_json
from covey.results.grid import Grid
from covey.results.stack import Stack
from covey.simulation import Job, progress_bar, run_settings
from covey.studies.arguments import by_name, functions
from covey.studies.plan import STATUS_BYTES, Plan
from covey.studies.store import Store
from covey.studies.study import Study
from covey.studies.workers import cluster_threads, in_threads, on_cluster

CHUNK_RUNS = 32
CLUSTER_THREADS = 32  # chunks are sized for at least so many, as a queue's workers join one by one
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
        metrics: functions of one run, by name. They see the usual signals, `record` and `signals`.
            Only the metrics and `signals` are kept.
        store: a folder for finished chunks. The same call carries on from it after a kill,
            and `covey.load` opens it.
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
    # Metrics see the usual signals too, though only those that are named are kept.
    only = signals if metrics and signals else None
    recorded = (
        {"record": record + only, "signals": None} if only else {"record": record, "signals": signals or None}
    )
    options = recorded | {"engine": engine, "solver": solver}
    study = Study(bd, plan, settings, params or {}, metrics, bool(only or not metrics), only, limit, options)
    teams, first = _checked_teams(study), study.job(0)
    run_bytes = _bytes_of_a_run(study, first, teams)

    threads = (
        max(cluster_threads(client), CLUSTER_THREADS)
        if client
        else COUNT.clean(workers, "workers") or cores()
    )
    fitting = int(min(budget / (6 * threads * run_bytes + 1), plan.size))
    usual = min(CHUNK_RUNS, plan.size // (8 * threads))
    if study.runs_in_batches(first):
        usual = BATCH_SIZE * min(8, math.ceil(plan.size / (2 * threads * BATCH_SIZE)))
    size = COUNT.clean(chunk, "chunk") or max(1, min(usual, fitting))
    grid = _grid(study, first)
    kept = Store(store, study, grid, size) if store is not None else None
    size = kept.chunk if kept else size

    result, done, missing = Stack(plan.size), 0, []
    study.room = None if client else result.room
    with progress_bar(plan.size, "runs") as report:
        for runs in (range(start, min(start + size, plan.size)) for start in range(0, plan.size, size)):
            if kept and (part := kept.read(runs)) is not None:
                result.insert(runs, part)
                report(done := done + len(runs))
            else:
                missing.append(runs)
        finished = on_cluster(study, missing, client) if client else in_threads(study, missing, threads)
        try:
            for runs, part in finished:
                if kept:
                    kept.write(runs, part)
                result.insert(runs, part)
                report(done := done + len(runs))
        finally:
            study.cancelled = True
            finished.close()
    return grid.arranged(result.dataset())


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _checked_teams(study: Study) -> dict[int, int]:
    """The number of one run for each size of team.

    This applies each swept value, so a misspelt path or an impossible value fails before any run.
    """
    teams: dict[int, int] = {}
    for run in study.plan.along_each_axis():
        graph = getattr(modified(study.bd, study.modifiers(run)), "graph", None)
        teams.setdefault(graph.size if isinstance(graph, Graph) else 0, run)  # bdsim's graph is a method
    return teams


def _bytes_of_a_run(study: Study, first: Job, teams: Mapping[int, int]) -> float:
    """The bytes that a run of the largest team records. A result too large for memory is refused."""
    job = first
    if largest := teams[max(teams)]:
        with contextlib.suppress(ModelError):  # that run's status will report the error
            job = study.job(largest)
    shapes = dict(zip(job.recording, job.runner.machine.shapes, strict=False)) if job.runner else {}
    samples = int(study.settings.samples)
    sizes = {name: 8.0 * samples * math.prod(shapes.get(name, ())) for name in job.recording}
    size = sum(sizes[name] for name in study.kept(job))
    copies = 1 if len(teams) == 1 else 2  # teams of different sizes are joined at the end
    require_memory(
        study.plan.size * (copies * size if study.keeps_signals else STATUS_BYTES),
        f"the result of these {study.plan.size:,} runs",
        "Keep only metrics=..., name fewer signals=[...], or use a larger dt"
        if study.keeps_signals
        else "Sweep over fewer values",
    )
    return float(sum(sizes.values()))


def _grid(study: Study, first: Job) -> Grid:
    plan = study.plan
    attributes = first.attributes_without(plan.changes(0))  # its swept values do not hold for the other runs
    attributes |= {} if plan.seeded else {"seed": int(study.settings.seed)}
    attributes |= {"swept": values_json(plan.labelled)} if plan.labelled else {}
    return Grid(xr.Dataset(coords=plan.coords, attrs=attributes), plan.dims, tuple(study.metrics))
