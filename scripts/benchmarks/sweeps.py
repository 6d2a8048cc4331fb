"""Sweeps, on all cores."""

import itertools
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import consensus_peers
import formation_peers as peers
import jax
import numpy as np
from contest import ACCURACY, compiled, diagram
from timing import Row, best_time

import covey
from covey import blocks, diagrams

GRID = {"k1": np.linspace(3, 6, 4), "k2": np.linspace(37.5, 60, 4), "k3": np.linspace(300, 600, 4)}
CORES = len(os.sched_getaffinity(0))


def rows() -> Iterator[Row]:
    yield from gain_sets()
    bd, seeds = diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1])), range(1000)
    ours = covey.sweep(bd, 25, seeds=seeds, signals=["x", "mode"])
    theirs = constant_gain(np.array([2.0, 1.0]), len(seeds), modes=ours["mode"].values)
    np.testing.assert_allclose(theirs, ours["x"], atol=1e-10)
    del ours, theirs
    yield Row(
        "1,000 seeds of the constant-gain loop",
        best_time(lambda: covey.sweep(bd, 25, seeds=seeds, signals=["x"])),
        "NumPy, vectorised over seeds",
        best_time(lambda: constant_gain(np.array([2.0, 1.0]), len(seeds))),
    )


def constant_gain(K: np.ndarray, seeds: int, modes: np.ndarray | None = None) -> np.ndarray:
    """The loop in NumPy with the seeds along the last axis, and one matrix product a sample for each mode."""
    example, rng = consensus_peers, np.random.default_rng(0)
    F0, F1 = (example.OPEN_LOOP - example.TS * np.kron(H, np.outer(example.B, K)) for H in example.H)
    push = example.TS * np.tile(example.PUSH, 4)[:, :, None]
    x, mode = np.empty((example.SAMPLES + 1, 8, seeds)), np.zeros(seeds, bool)
    x[0] = example.STARTS.reshape(8, 1)
    for k in range(example.SAMPLES):
        mode = mode if modes is None else modes[:, k] == 1
        x[k + 1] = np.where(mode, F1 @ x[k], F0 @ x[k]) + 0.01 * example.TS * np.sin(x[k]) + push[k]
        mode = rng.random(seeds) < np.where(mode, example.PI[1, 1], example.PI[0, 1])
    return x.transpose(2, 0, 1).reshape(seeds, -1, 4, 2)


def gain_sets() -> Iterator[Row]:
    bd, over = diagram(peers.paper()), {f"controller.{name}": values for name, values in GRID.items()}

    def ours(**options: float) -> np.ndarray:
        return covey.sweep(bd, 30, over=over, signals=["p"], **options)["p"].values.reshape(64, -1, 5, 2)

    truth = ours(rtol=3e-8)
    error = np.abs(ours() - truth).max()
    assert error <= ACCURACY, error
    seconds = best_time(ours, repeats=2, patience=20)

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
    yield Row(
        f"the same on {CORES} cores", seconds, "covey on 1 core", best_time(lambda: ours(workers=1), 2, 30)
    )
