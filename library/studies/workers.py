"""Hands a study's chunks to this machine's threads, or to a Dask cluster."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from itertools import chain, islice
from typing import Any, TypeAlias

import xarray as xr

from covey.results.grid import marked
from covey.studies.study import RUN_AGAIN, Study, joined

Finished: TypeAlias = Generator[tuple[range, xr.Dataset], None, None]
POLL = 0.5  # seconds between looks at a cluster's workers


def in_threads(study: Study, chunks: Iterable[range], threads: int) -> Finished:
    """Run the chunks in this process, and yield each with its results as it finishes."""
    for runs, future in _completed(study, chunks, ThreadPoolExecutor(threads), lambda: threads):
        yield runs, future.result()


def cluster_threads(client: Any) -> int:
    """The number of threads that the cluster has now, which may still be zero."""
    return sum(client.nthreads().values())


def on_cluster(study: Study, chunks: Iterable[range], client: Any) -> Finished:
    """Run the chunks on a Dask cluster, and yield each with its results as it finishes.

    Chunks whose workers kept dying come last.
    """
    from distributed import KilledWorker

    pool, suspects = client.get_executor(pure=False), []
    for runs, future in _completed(study, chunks, pool, lambda: cluster_threads(client)):
        if isinstance(future.exception(), KilledWorker):
            suspects.append(runs)
        else:
            yield runs, future.result()
    # Dask blames every task of a worker that dies, so only a run that is alone there can be marked.
    parts: dict[int, xr.Dataset] = {}
    for run, part in _one_per_worker(study, chain(*suspects), client):
        parts[run] = part
        runs = next(runs for runs in suspects if run in runs)
        if all(run in parts for run in runs):
            yield runs, joined(map(parts.pop, runs), len(runs))


def _completed(
    study: Study, chunks: Iterable[range], pool: Executor, threads: Callable[[], int]
) -> Iterator[tuple[range, Future[xr.Dataset]]]:
    """Keeps two chunks under way for each thread that there is at the time."""
    waiting = iter(chunks)
    pending: dict[Future[xr.Dataset], range] = {}
    try:
        while True:
            for runs in islice(waiting, max(0, 2 * max(1, threads()) - len(pending))):
                pending[pool.submit(study.run_chunk, runs)] = runs
            if not pending:
                return
            for future in wait(pending, POLL, FIRST_COMPLETED).done:
                yield pending.pop(future), future
    finally:
        pool.shutdown(wait=False)


def _one_per_worker(study: Study, runs: Iterable[int], client: Any) -> Iterator[tuple[int, xr.Dataset]]:
    """Give each worker one run at a time, and yield each run as it finishes or its worker dies."""
    from distributed import KilledWorker

    waiting = deque(runs)
    busy: dict[str, tuple[int, Future[xr.Dataset]]] = {}
    try:
        while waiting or busy:
            for address in islice(client.nthreads().keys() - busy.keys(), len(waiting)):
                run, pool = waiting.popleft(), client.get_executor(pure=False, workers=[address])
                busy[address] = run, pool.submit(study.run_chunk, range(run, run + 1))
            if busy:
                wait([future for _, future in busy.values()], POLL, FIRST_COMPLETED)
            else:
                time.sleep(POLL)
            alive = client.nthreads()
            for address in [a for a, (_, future) in busy.items() if future.done() or a not in alive]:
                run, future = busy.pop(address)
                if future.cancel() or isinstance(future.exception(), KilledWorker):
                    yield run, marked("its worker died", 1).assign_attrs({RUN_AGAIN: 1})
                else:
                    yield run, future.result()
    finally:
        for _, future in busy.values():
            future.cancel()
