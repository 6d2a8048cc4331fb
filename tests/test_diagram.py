import copy
import pickle

import bdsim
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from small import Decay, Sine, diagram

import covey
from covey import blocks, diagrams


class Chain(covey.Subsystem):
    inputs = {"u": covey.Port("drive", default=0.0)}
    outputs = {"y": "end of the chain"}
    rate = covey.parameter(1.0, "rate of the first stage")
    gain = covey.option(True, "whether a gain follows")

    def build(self, bd):
        bd.add("stage", Decay(rate=2 * self.rate - 1))
        if self.gain:
            bd.add("scale", blocks.TeamGain(3), u="stage")
        bd.connect("scale" if self.gain else "stage", "y")


class Nest(covey.Subsystem):
    outputs = {"y": "end of the chain"}
    speed = covey.parameter(1.0, "half the rate")

    def build(self, bd):
        bd.add("chain", Chain(rate=2 * self.speed))
        bd.connect("chain", "y")


def test_parameters_flow_down_through_nested_subsystems(simulate):
    run = simulate(diagram(nest=Nest()), T=1, dt=0.25, params={"nest.speed": 0.75, "nest.chain.stage.y0": 2})
    assert_allclose(run["nest"], 6 * np.exp(-2 * run.time), rtol=1e-5)


def test_a_modifier_lasts_for_one_run_and_set_for_good():
    bd = diagram(nest=Nest())
    before = covey.simulate(bd, 1)
    changed = covey.simulate(bd, 1, params={"nest.speed": 2, "nest.chain.gain": False})
    xr.testing.assert_identical(covey.simulate(bd, 1), before)
    xr.testing.assert_identical(
        covey.simulate(bd.set({"nest.speed": 2, "nest.chain.gain": False}), 1), changed
    )


def test_changes_inside_a_subsystem_survive_its_rebuilding():
    bd = diagram(chain=Chain())
    bd.replace("chain.stage", Decay(rate=5)).set({"chain.stage.y0": 4}).set({"chain.gain": False})
    run = covey.simulate(bd, 1)
    assert_allclose(run["chain"], 4 * np.exp(-5 * run.time), atol=2e-5)


def test_modifying_a_bound_child_names_the_owner():
    with pytest.raises(covey.ModelError, match=r"nest\.chain\.stage\.rate is bound to nest\.speed"):
        covey.simulate(diagram(nest=Nest()), 1, params={"nest.chain.stage.rate": 2})
    with pytest.raises(covey.ModelError, match=r"bound to controller\.k2"):
        diagrams.formation().set({"controller.network.k2": 1})


def test_one_block_can_serve_twice_and_in_two_diagrams():
    chain = Chain()
    first, second = diagram(a=chain, b=chain), diagram(a=chain)
    first.set({"a.rate": 2})
    assert (first["a"].rate, first["b"].rate, second["a"].rate) == (2, 1, 1)


def test_a_second_use_follows_modifiers_and_replacements(simulate):
    bd = diagram(
        wave=Sine(), first=(blocks.TeamGain(2), {"u": "wave"}), again=(covey.Same("first"), {"u": "first"})
    )
    assert_allclose(simulate(bd, 1, 0.5, params={"first.K": 3})["again"], 9 * np.sin([0, 0.5, 1]), atol=1e-11)
    bd.replace("first", blocks.DeadZone(0.5))
    assert_allclose(simulate(bd, 1, 0.5)["again"], [0, 0, np.sin(1)], atol=1e-11)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, covey.Diagram.copy, lambda bd: pickle.loads(pickle.dumps(bd))]
)
def test_a_copy_is_equal_and_independent_even_after_a_run_on_bdsim(duplicate):
    bd = diagram(wave=Sine(), chain=(Chain(rate=2), {"u": "wave"}))
    original = covey.simulate(bd, 0.1, engine="bdsim")
    twin = duplicate(bd)
    xr.testing.assert_identical(covey.simulate(twin, 0.1, engine="bdsim"), original)
    twin.set({"chain.rate": 5}).replace("chain.scale", blocks.TeamSign())
    xr.testing.assert_identical(covey.simulate(bd, 0.1, engine="bdsim"), original)


def test_bdsim_never_runs_an_old_plan():
    sim = bdsim.BDSim(load=False, sysargs=False, quiet=True, progress=False, graphics=False)
    bd = diagram(chain=Chain())
    assert sim.run(bd, T=1, watch=[bd["chain"]]).y[-1] == pytest.approx(3 / np.e)
    bd.replace("chain", Decay(rate=2))
    assert sim.run(bd, T=1, watch=[bd["chain"]], setparam={"chain:y0": 5}).y[-1] == pytest.approx(5 / np.e**2)
    assert [block.name for block in bd.blocklist if block.nstates] == ["chain"]


def test_bdsim_habits_work_too():
    bd = covey.Diagram()
    wave, stage = bd.add("wave", Sine()), Decay(name="stage", bd=bd)
    stage.u = 2 * wave.y - bd.CONSTANT(1)
    run = covey.simulate(bd, 1, 0.5, signals=["stage"], engine="bdsim")
    assert_allclose(run["stage"], 3 * np.exp(-run.time) + np.sin(run.time) - np.cos(run.time) - 1, atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda bd: bd.connect("plant.xx", "state.x"), "already fed"),
        (
            lambda bd: bd.add("g", blocks.TeamGain(), u="plant.xx"),
            "plant: unknown output 'xx'. Did you mean 'x'",
        ),
        (lambda bd: bd.add("g", blocks.TeamGain(), uu="x"), "g: unknown input 'uu'. Did you mean 'u'"),
        (lambda bd: bd.add("g", blocks.TeamGain(), u="plnt.x"), "unknown block 'plnt'. Did you mean 'plant'"),
        (lambda bd: bd.add("g", blocks.TeamGain()), "g: nothing is connected to its input 'u'"),
        (lambda bd: bd.add("g", blocks.TeamGain), r"did you mean TeamGain\(\)"),
        (lambda bd: bd.add("plant", blocks.TeamGain()), "is taken"),
        (lambda bd: bd.add("g", blocks.TeamGain(), u="g"), "algebraic loop: g -> g"),
        (lambda bd: bd.set({"controller.k33": 1}), "controller: unknown parameter 'k33'. Did you mean 'k3'"),
        (lambda bd: bd.set({"controler.k3": 1}), "Did you mean 'controller'"),
        (lambda bd: bd.set({"controller.k3": np.nan}), "controller.k3: expected finite numbers, got nan"),
        (lambda bd: bd.set({"controller.k3": "high"}), "expected real numbers"),
        (
            lambda bd: bd.set({"plant.m2": [1, 1, -2, 1, 1]}),
            r"plant.m2: expected above 0, got -2 at index \[2\]",
        ),
        (
            lambda bd: bd.set({"plant.m2": [1, 2]}),
            "plant.m2: expected one number, or one for each of 5 agents, got 2",
        ),
        (lambda bd: bd.set({"plant.p0": np.zeros((4, 2))}), r"plant.*p0 must have shape \(5, 2\).*\(4, 2\)"),
        (
            lambda bd: bd.set({"offsets": np.zeros((5, 3))}),
            "errors.*one column for each of the plant's 2 axes",
        ),
        (
            lambda bd: bd.set({"leader.p0": [1, 2, 3], "leader.mu": 1}),
            r"4 states.*shape \(6,\), from leader.x",
        ),
        (lambda bd: bd.set({"controller.weights": (0, np.ones((3, 3)), 0)}), "weights Z must have shape"),
        (
            lambda bd: bd.set({"graph": covey.Graph(np.eye(5, k=-1), [0, 1, 0, 0, 0])}),
            "cannot reach agent 1\\.",
        ),
        (lambda bd: setattr(bd["plant"], "m11", 2), "Did you mean 'm1'"),
        (lambda bd: blocks.TwoLinkArm(M1=2), "TwoLinkArm: unknown parameter 'M1'. Did you mean 'm1'"),
        (lambda bd: blocks.ConsensusPD(kp=1), "ConsensusPD.kd is required"),
    ],
)
def test_mistakes_fail_before_the_run_with_their_cause(mistake, message):
    bd = diagrams.formation()
    with pytest.raises(covey.ModelError, match=message):
        mistake(bd)
        covey.simulate(bd, T=1)


@pytest.mark.parametrize(
    ("path", "block", "message"),
    [
        ("controller", blocks.TeamSum(), "its output 'u' is in use, but the outputs of TeamSum are: y"),
        ("controller", Decay(), "its output 'u' is in use"),
        ("controller.network", blocks.AdaptiveGain(), "'estimate' is in use"),
        ("controller.sign", blocks.TeamSum(), "its input 'u' is in use"),
        ("controller.netwrk", Decay(), "Did you mean 'network'"),
    ],
)
def test_a_replacement_that_does_not_fit_changes_nothing(path, block, message):
    bd = diagrams.formation()
    before = copy.copy(bd.wiring), copy.copy(bd["controller"].subsystem.wiring)
    with pytest.raises(covey.ModelError, match=message):
        bd.replace(path, block)
    assert (bd.wiring, bd["controller"].subsystem.wiring) == before
