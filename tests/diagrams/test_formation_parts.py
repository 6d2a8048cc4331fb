"""Parts of the formation loop, given or changed in less usual ways."""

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
