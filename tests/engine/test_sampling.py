import bdsim
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small import Accumulate, Counter, Decay, Draw, Sine, diagram

import covey
from covey import blocks


def test_sample_k_is_in_force_from_k_periods_on(simulate):
    run = simulate(diagram(0.1, k=Counter()), T=1, dt=0.05)
    assert_array_equal(run["k"], np.arange(21) // 2)


def test_an_offset_delays_every_tick_but_the_first(simulate):
    run = simulate(diagram(k=Counter(clock=(0.1, 0.03))), T=0.35, dt=0.01)
    assert_array_equal(run["k"], np.maximum(0, (np.arange(36) - 3) // 10))


def test_stages_on_one_clock_add_no_delay_and_a_slower_clock_reads_the_new_sample(simulate):
    bd = diagram(
        0.1,
        k=Counter(),
        same=(blocks.TeamGain(clock=0.1), {"u": "k"}),
        slow=(blocks.TeamGain(clock=covey.Every(5)), {"u": "same"}),
        total=(Accumulate(), {"u": "same"}),
    )
    run, k = simulate(bd, T=1.2, dt=0.1), np.arange(13)
    assert_array_equal(run["same"], k)
    assert_array_equal(run["slow"], k // 5 * 5)
    assert_array_equal(run["total"], k * (k - 1) / 2)


def test_clocks_that_are_no_multiples_of_each_other(simulate):
    run = simulate(
        diagram(a=Counter(clock=0.02), b=(blocks.TeamGain(clock=0.03), {"u": "a"})), T=0.3, dt=0.01
    )
    assert_array_equal(run["b"], np.arange(31) // 3 * 3 // 2)


def test_sampled_control_of_a_continuous_plant_matches_the_exact_discretisation(simulate):
    bd = diagram(plant=(Decay(), {"u": "control"}), control=(blocks.TeamGain(-2, clock=0.1), {"u": "plant"}))
    run = simulate(bd, T=1, dt=0.1)
    pole = np.exp(-0.1) - 2 * (1 - np.exp(-0.1))
    assert_allclose(run["plant"], pole ** np.arange(11), atol=3e-6)
    assert_allclose(run["control"], -2 * run["plant"], atol=1e-12)


def test_a_clock_turns_a_continuous_block_into_forward_euler(simulate):
    run = simulate(diagram(a=Decay(clock=0.1), wave=Sine(clock=0.1)), T=1, dt=0.05, record=["a.y"])
    assert_allclose(run["a"], 0.9 ** (np.arange(21) // 2), rtol=1e-13)
    assert_allclose(run["wave"], np.sin(np.arange(21) // 2 * 0.1), atol=1e-14)


class Twice(covey.Subsystem):
    inputs = {"u": "term"}
    outputs = {"y": "double sum"}

    def build(self, bd):
        bd.add("first", Accumulate())
        bd.add("second", Accumulate(), u="first")
        bd.connect("second", "y")


def test_a_subsystem_gives_its_clock_to_the_blocks_inside(simulate):
    run = simulate(diagram(0.1, k=Counter(), twice=(Twice(clock=0.2), {"u": "k"})), T=1, dt=0.2)
    assert_array_equal(run["twice"], [0, 0, 0, 2, 8, 20])


def test_draws_depend_on_the_seed_the_path_and_k_alone():
    alone = covey.simulate(diagram(0.1, a=Draw()), T=1, dt=0.1, seed=3)
    crowded = diagram(0.1, other=Draw(), a=Draw())
    for engine in ("compiled", "bdsim"):
        run = covey.simulate(crowded, T=1, dt=0.1, seed=3, engine=engine)
        assert_array_equal(run["a"], alone["a"])
    assert (
        len({*run["a"].values, *run["other"].values, *covey.simulate(crowded, 1, 0.1, seed=4)["a"].values})
        == 33
    )


def test_sampled_blocks_keep_their_timing_in_a_plain_bdsim_diagram():
    sim = bdsim.BDSim(load=False, sysargs=False, quiet=True, progress=False, graphics=False)
    bd = sim.blockdiagram()
    clock = bd.clock(0.1)
    total = Accumulate(clock=clock, bd=bd)
    bd.connect(Counter(clock=clock, bd=bd), total)
    bd.compile()
    # bdsim logs the value before each tick.
    assert_array_equal(sim.run(bd, T=0.5, watch=[total]).y.ravel(), [0, 0, 0, 1, 3, 6])


def test_a_sampled_block_without_a_clock_is_refused():
    with pytest.raises(covey.ModelError, match="k is sampled: give it clock="):
        covey.simulate(diagram(k=Counter()), T=1)
