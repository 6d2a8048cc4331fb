"""The consensus example: NN-MPC against batched NumPy, and a constant gain against bdsim's engine."""

import time
from collections.abc import Iterator

import consensus_peers as peers
import jax
import numpy as np
import xarray as xr
from timing import Row, best_time

import covey
from covey import blocks, diagrams
from covey.engine.packing import packed
from covey.scripts.consensus import scores
from covey.simulation import Job, run_settings

SEEDS, T = range(8), 25


def rows() -> Iterator[Row]:
    bd = diagrams.switching_consensus()
    ours = covey.sweep(bd, T, seeds=SEEDS)
    x, u = map(np.array, zip(*map(peers.neural_mpc, SEEDS), strict=True))
    theirs = xr.Dataset({"error": ours["error"].copy(data=x), "u": ours["u"].copy(data=u[..., None])})
    for a, b in zip(scores(ours).values(), scores(theirs).values(), strict=True):
        np.testing.assert_allclose(a.median(), b.median(), rtol=0.1)  # the two draw different numbers
    yield Row(
        "NN-MPC, 25 s",
        best_time(lambda: [covey.simulate(bd, T, seed=seed) for seed in SEEDS]) / len(SEEDS),
        "batched NumPy",
        best_time(lambda: list(map(peers.neural_mpc, SEEDS))) / len(SEEDS),
        f"mean of {len(SEEDS)} seeds",
    )
    yield Row("NN-MPC, slowest re-plan", slowest_plan(bd), note="the sample period is 10 ms")

    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1]))
    run = covey.simulate(bd, T)
    compiled = best_time(lambda: covey.simulate(bd, T), repeats=20)
    np.testing.assert_allclose(covey.simulate(bd, T, engine="bdsim")["x"], run["x"], atol=1e-12)
    same_diagram = best_time(lambda: covey.simulate(bd, T, engine="bdsim"))
    yield Row("constant gain, 25 s", compiled, "bdsim's engine, same diagram", same_diagram)
    plain = peers.bdsim_constant_gain(np.array([2.0, 1.0]), run["mode"].values)
    np.testing.assert_allclose(plain()[1:2500], run["x"][:2499], atol=1e-12)  # bdsim logs before each tick
    yield Row("constant gain, 25 s", compiled, "bdsim, one NumPy block", best_time(plain), "given modes")


def slowest_plan(bd: covey.Diagram) -> float:
    """The longest that the engine takes for one plan and the five samples that it serves."""
    settings = run_settings(bd, T)
    runner = Job(bd, None, settings).runner
    assert runner is not None
    times = np.empty((5, 500))
    for repeat in times:
        carry = runner.machine.start(given := packed((runner.values, settings)))
        for plan in range(len(repeat)):
            began = time.perf_counter()
            carry = jax.block_until_ready(runner.machine.advance(given, carry, np.int64(5)))[0][0]
            repeat[plan] = time.perf_counter() - began
    return float(times.min(axis=0).max())
