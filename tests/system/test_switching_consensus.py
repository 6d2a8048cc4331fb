import numpy as np
import pytest
from chaubey import REPLAY, REPLAY_MODES
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey import blocks, diagrams, metrics


def constant(K=(2, 1), **arguments):
    return diagrams.switching_consensus(controller=blocks.ConsensusGain(K), **arguments)


def test_the_replay_matches_the_reference():
    run = covey.simulate(constant(REPLAY["K"], modes=REPLAY_MODES), T=25)
    for k, expected in REPLAY["x"].items():
        assert_allclose(run["x"][int(k)].values.ravel(), expected, rtol=0, atol=1e-10)
    assert_array_equal(run["mode"][:2500], REPLAY_MODES)
    assert_allclose(metrics.consensus_time(run), REPLAY["Tp_Tv"])
    assert_allclose(
        metrics.mse(run.isel(time=slice(2500)), "final").values.ravel(), REPLAY["mse"], rtol=1e-10
    )
    assert metrics.input_energy(run) == pytest.approx(REPLAY["energy"], rel=1e-10)
    assert metrics.peak_input(run) == REPLAY["peak_u"]


def test_both_engines_draw_the_same_modes_and_give_the_same_run():
    ours, theirs = (covey.simulate(constant(), T=2, seed=3, engine=name) for name in ("compiled", "bdsim"))
    assert len(np.unique(ours["mode"])) == 2
    assert_array_equal(ours["mode"], theirs["mode"])
    assert_allclose(ours["x"], theirs["x"], rtol=0, atol=1e-13)
    assert_allclose(ours["u"], theirs["u"], rtol=0, atol=1e-13)
