"""A sweep over gains, on all cores."""

import itertools
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import formation_peers as peers
import jax
import numpy as np
from contest import ACCURACY, compiled, diagram
from timing import Row, best_time

import covey

GRID = {"k1": np.linspace(3, 6, 4), "k2": np.linspace(37.5, 60, 4), "k3": np.linspace(300, 600, 4)}
CORES = len(os.sched_getaffinity(0))


def rows() -> Iterator[Row]:
    bd, over = diagram(peers.paper()), {f"controller.{name}": values for name, values in GRID.items()}

    def ours(**options: float) -> np.ndarray:
        return covey.sweep(bd, 30, over=over, signals=["p"], **options)["p"].values.reshape(64, -1, 5, 2)

    truth = ours(rtol=3e-8)
    error = np.abs(ours() - truth).max()
    assert error <= ACCURACY, error
    # In turn, so that both meet the same noise.
    rounds = [[best_time(lambda n=n: ours(workers=n), repeats=1) for n in (CORES, 1)] for _ in range(4)]
    seconds, alone = np.min(rounds, axis=0)
    yield Row(f"64 gain sets on {CORES} cores", seconds, "covey on 1 core", alone)

    # One batch for each core: XLA spreads a single one over the cores badly.
    batches = np.array_split(np.array(list(itertools.product(*GRID.values()))), CORES)
    positions = peers.diffrax_program(peers.paper(), 30, "Heun", flat=False)
    program = compiled(jax.vmap(lambda gains: positions(peers.Gains(*gains), 1e-5)), batches[0])
    began = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        theirs = np.concatenate(list(pool.map(lambda batch: np.asarray(program(batch)), batches)))
    peer, peer_error = time.perf_counter() - began, np.abs(theirs - truth).max()
    note = f"our error {error:.1e} at default settings; peer's {peer_error:.1e}"
    yield Row("64 gain sets on the paper's example", seconds, "Diffrax Heun under vmap", peer, note)
