"""Parts of the formation loop, given or changed in less usual ways."""

import pickle

import numpy as np
import pytest

import covey
from covey import blocks, diagrams, plots


def loop(**parts):
    usual = {
        "plant": blocks.DoubleIntegrator(p0=[1]),
        "controller": blocks.ConsensusPD(2, 1),
        "leader": blocks.ConstantLeader(),
        "disturbance": None,
    }
    return diagrams.formation(covey.Graph([[0]], [1]), None, **usual | parts)


def test_a_period_given_later_samples_the_controller():
    bd = loop()
    run = covey.simulate(bd, 0.5, 0.25, params={"period": 0.5})
    np.testing.assert_allclose(run["u"].squeeze(), [-2, -2, -2 * 0.75 + 1])
    continuous = covey.simulate(bd, 0.5, 0.25)["u"]
    assert continuous[1] != continuous[0]
    assert covey.simulate(loop(period=0.5).copy().set({"period": None}), 0.5, 0.25)["u"].equals(continuous)


def test_assigning_to_a_declared_parameter_changes_it():
    bd = loop()
    bd.offsets = [[5]]
    assert covey.simulate(bd, 0.5, 0.25)["e"][0] == -4


def test_stock_blocks_serve_as_leader_and_disturbance():
    stock = covey.Diagram()
    bd = loop(
        controller=blocks.ConsensusPD(0, 0), leader=stock.CONSTANT([3, 0]), disturbance=stock.STEP(T=0.5)
    )
    np.testing.assert_allclose(covey.simulate(bd, 1)["e"][-1], 1 + 0.125 - 3)


def test_acceleration_gets_its_arguments_by_name():
    class Damped(covey.PlantBlock):
        def acceleration(self, v, p):
            return -v

    run = covey.simulate(loop(plant=Damped(p0=[1], v0=2)), 1)
    np.testing.assert_allclose(run["v"][-1], 2 / np.e, rtol=1e-5)


def test_mistakes_are_named(tmp_path):
    class Mass(covey.PlantBlock):
        def __init__(self, mass):
            self.mass = mass

    with pytest.raises(covey.ModelError, match="declare mass"):
        Mass(2)
    run = covey.simulate(loop(), 0.5, 0.25)
    with pytest.raises(covey.ModelError, match="export"):
        covey.save(run, tmp_path / "run.mat")
    with pytest.raises(covey.ModelError, match="one time"):
        plots.signals(run.isel(time=-1), "p")


def test_a_modifier_tells_blocks_from_parameters():
    with pytest.raises(covey.ModelError, match="controller is a block"):
        loop().set({"controller": {"kp": 3}})
    with pytest.raises(covey.ModelError, match="unknown block 'actuator'"):
        loop().set({"actuator": blocks.Saturation(1)})


def test_the_papers_disturbance_stays_with_the_papers_plant():
    plant, controller = blocks.SingleIntegrator(p0=[1, 2, 6]), blocks.ConsensusPD(1, 0)
    run = covey.simulate(diagrams.formation(covey.Graph.path(3), None, plant, controller, None), 20, 1)
    np.testing.assert_allclose(run["p"][-1], 3, atol=1e-5)
    assert "w" not in run


@pytest.mark.parametrize("copied", [lambda bd: bd, lambda bd: pickle.loads(pickle.dumps(bd))])
def test_the_papers_disturbance_leaves_and_returns_with_the_arms(copied):
    bd = copied(diagrams.formation(controller=blocks.ConsensusPD(40, 20)))
    assert "w" not in covey.simulate(bd, 1, 0.5, params={"plant": blocks.DoubleIntegrator()})
    assert "disturbance" in list(bd)
    assert "disturbance" not in list(bd.replace("plant", blocks.Quadrotor()))
    for agents in 5, 2:
        bd.set({"plant": blocks.TwoLinkArm(), "graph": covey.Graph.path(agents, {1: 1})})
        w = covey.simulate(bd, 1, 0.5)["w"].sel(time=1)
        assert w.dims == ("agent", "axis")
        np.testing.assert_allclose(w, [[-0.12 * np.cos(1), 0.1 * np.sin(1)]] * agents)
    assert "disturbance" not in list(bd.replace("plant", blocks.DoubleIntegrator()))


def test_the_users_choice_of_disturbance_outlasts_a_change_of_plant():
    changed = diagrams.formation().set({"plant": blocks.Quadrotor(), "disturbance.frequency": 1})
    np.testing.assert_allclose(changed["disturbance"].amplitude, [-0.12, 0.1, -0.12])
    replaced = diagrams.formation().replace("disturbance", blocks.SinusoidalDisturbance(3))
    assert replaced.replace("plant", blocks.DoubleIntegrator())["disturbance"].amplitude == 3
    assert "disturbance" not in list(
        diagrams.formation(disturbance=None).replace("plant", blocks.TwoLinkArm())
    )


def test_any_disturbance_is_recorded_with_a_row_for_each_agent():
    plant, push = blocks.DoubleIntegrator(), blocks.SinusoidalDisturbance(phase=np.pi / 2)
    bd = diagrams.formation(plant=plant, controller=blocks.ConsensusPD(1, 1), disturbance=push)
    runs = covey.sweep(bd, 1, 1, over={"disturbance.amplitude": [3, [1, 2]]})
    np.testing.assert_allclose(runs["w"].sel(time=0), [[[3, 3]] * 5, [[1, 2]] * 5])
    run = covey.simulate(diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1])), 1, 1)
    np.testing.assert_allclose(run["w"][-1], [[0.02 * np.sin(1), 0.02 * np.cos(1)]] * 4)
