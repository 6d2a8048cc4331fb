"""A sweep over many seeds, on all cores."""

from collections.abc import Iterator

import consensus_peers
import numpy as np
from timing import Row, best_time

import covey
from covey import blocks, diagrams

REPEATS = 15


def rows() -> Iterator[Row]:
    bd, seeds = diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1])), range(1000)
    ours = covey.sweep(bd, 25, seeds=seeds, signals=["x", "mode"])
    theirs = constant_gain(np.array([2.0, 1.0]), len(seeds), modes=ours["mode"].values)
    np.testing.assert_allclose(theirs, ours["x"], atol=1e-10)
    del ours, theirs
    yield Row(
        "1,000 seeds of the constant-gain loop",
        best_time(lambda: covey.sweep(bd, 25, seeds=seeds, signals=["x"]), REPEATS),
        "NumPy, vectorised over seeds",
        best_time(lambda: constant_gain(np.array([2.0, 1.0]), len(seeds)), REPEATS),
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
