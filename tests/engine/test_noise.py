"""Random numbers on bdsim's engine."""

import pickle

import bdsim
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small import Decay, diagram

import covey


def noisy(kind="ANOISE_S", **own):
    bd = bdsim.BDSim(sysargs=False, quiet=True, graphics=False, toolboxes=False).blockdiagram()
    clock, one = bd.clock(0.1), bd.CONSTANT(1.0)
    for name in "ab":
        bd.connect(one, getattr(bd, kind)(clock, sigma=1, name=name, **own))
    return bd


def draws(bd, seed=None, name="a"):
    return covey.simulate(bd, 1, 0.1, seed=seed, engine="bdsim")[name].values[1:].ravel()


@pytest.mark.parametrize("kind", ["ANOISE_S", "MNOISE_S"])
def test_the_seed_reaches_bdsims_noise_and_leaves_no_trace(kind):
    bd, state = noisy(kind), pickle.dumps(np.random.get_state())
    assert_array_equal(first := draws(bd, 1), draws(noisy(kind), 1))
    assert (first != draws(bd, 2)).all()
    assert (first != draws(bd, 1, "b")).all()
    assert pickle.dumps(np.random.get_state()) == state
    assert bd["a"].seed is None


def test_a_block_with_its_own_seed_draws_as_in_bdsim_and_still_varies_in_a_sweep():
    bd = noisy(seed=7)
    as_in_bdsim = [1 + np.random.default_rng([7, k]).normal() for k in range(1, 11)]
    assert_array_equal(draws(bd), as_in_bdsim)
    runs = covey.sweep(bd, 1, 0.1, seeds=range(3), engine="bdsim")
    assert len(np.unique(runs["a"][:, -1])) == 3
    assert bd["a"].seed == 7


class Shaken(Decay):
    def derivative(self, y):
        return np.random.normal() - y


@pytest.mark.parametrize("culprit", ["a", "noise"])
def test_random_numbers_in_a_continuous_loop_are_named_as_the_cause_of_its_stall(culprit):
    bd = diagram(a=Shaken() if culprit == "a" else Decay())
    if culprit == "noise":
        bd.add("noise", bd.FUNCTION(lambda y: np.random.normal()))
        bd.connect("a", "noise")
        bd.connect("noise", "a")
    with pytest.raises(covey.SimulationError, match=rf"as {culprit} gives other values.*np\.random"):
        covey.simulate(bd, 10, engine="bdsim")
