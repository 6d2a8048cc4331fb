"""Lists that could count agents or axes, and modifiers that could go unnoticed."""

import pickle

import control
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from teams import at_start, chain, driven, loop, refused

import covey
from covey import blocks, diagrams, shapes
from covey.modeling.block import Block
from covey.modeling.modifiers import modified

U = np.array([[1.0, -2], [3, 4]])
NAMED = pd.Series([20, 10], [2, 1])


def square(**changes):
    """Two agents in a plane."""
    return loop(**{"plant": blocks.DoubleIntegrator(U)} | changes)


@pytest.mark.parametrize(
    ("agents", "gain", "expected"),
    [
        (2, [[10, 20]], [[10, 20], [10, 20]]),
        (2, np.matrix([10, 20]), [[10, 20], [10, 20]]),
        (2, [[10], [20]], [[10, 10], [20, 20]]),
        (2, NAMED, [[10, 10], [20, 20]]),
        (2, [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        (3, (10, 20), [[10, 20]] * 3),
        (3, [[10], [20]], [[10, 20]] * 3),
        (3, [1, 2, 3], [[1, 1], [2, 2], [3, 3]]),
        (3, np.matrix([1, 2, 3]), [[1, 1], [2, 2], [3, 3]]),
        (1, [10, 20], [[10, 20]]),
    ],
)
def test_a_gain_goes_to_the_agents_or_axes_that_it_counts(agents, gain, expected):
    ones = np.ones((agents, 2))
    bd = driven(blocks.ConsensusPD(gain, 0), agents, coupled=-np.hstack([ones, ones]))
    bd.add("gain", blocks.TeamGain(gain), u="large")
    bd.add("limit", blocks.Saturation(gain), u="large")
    bd.add("large", blocks.TeamConstant(100 * ones))
    assert_allclose(
        at_start(bd, "block", "limit", "gain")[1:], np.multiply([[[1]], [[1]], [[100]]], expected)
    )


def test_a_subsystem_hands_on_gains_per_axis():
    controller = diagrams.NeuralRise(k1=[[1, 2]], k3=[[10, 20]], network=None)
    _, proportional = at_start(square(controller=controller), "controller.proportional")
    assert_allclose(proportional, chain(2).H @ U * [1, 2] * [12, 22])


def test_a_row_of_start_values_is_shared():
    assert_allclose(at_start(square(plant=blocks.DoubleIntegrator(U, [[5, 6]])), "v")[1], [[5, 6]] * 2)
    assert_allclose(at_start(loop(3, plant=blocks.DoubleIntegrator([[5, 6]])), "p")[1], [[5, 6]] * 3)
    assert_allclose(at_start(loop(3, plant=blocks.DoubleIntegrator(5)), "p")[1], [[5, 5]] * 3)


@pytest.mark.parametrize(
    "changes",
    [
        lambda: {"actuator": blocks.Saturation([1, 2])},
        lambda: {"actuator": blocks.Saturation(3, lower=pd.Series([1, 2], ["x", "y"]))},
        lambda: {"actuator": blocks.DeadZone([1, 2])},
        lambda: {"controller": blocks.ConsensusPD([1, 2], 1)},
        lambda: {"controller": blocks.ConsensusPID(1, (1, 2), 1)},
        lambda: {"controller": diagrams.SlidingMode([1, 2])},
        lambda: {"controller": diagrams.NeuralRise(k3=[1, 2], network=None)},
        lambda: {"controller": blocks.RbfAdaptive(k1=[1, 2])},
        lambda: {"plant": blocks.DoubleIntegrator(U, v0=[1, 2])},
        lambda: {"plant": blocks.DoubleIntegrator(U, v0=[[1], [2]])},
        lambda: {"plant": blocks.DoubleIntegrator([[1, 2]])},
        lambda: {"plant": blocks.DoubleIntegrator([1, 2]), "offsets": U},
        lambda: {"plant": blocks.DoubleIntegrator([1, 2]), "leader": blocks.ConstantLeader([0, 0])},
        lambda: {"plant": blocks.TwoLinkArm(p0=[1, 2])},
        lambda: {"plant": blocks.LinearAgents([[0, 1], [0, 0]], [0, 1], x0=[1, 2])},
        lambda: {"disturbance": blocks.SinusoidalDisturbance([1, 2])},
    ],
)
def test_a_list_that_could_count_either_is_refused(changes):
    refused("is ambiguous .*(column|table)", lambda: square(**changes()))


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("p0 has 2 numbers for 3 agents", lambda: {"plant": blocks.DoubleIntegrator([1, 2])}),
        (
            "p0 has 4 numbers for 3 agents",
            lambda: {
                "plant": blocks.SingleIntegrator([[1], [2], [3], [4]]),
                "controller": blocks.ConsensusPD(1, 0),
            },
        ),
        ("offsets has 2 numbers for 3", lambda: {"plant": blocks.DoubleIntegrator(), "offsets": [1, 2]}),
        (
            "kp must be a number, one for each of 3 agents",
            lambda: {"controller": blocks.ConsensusPD([1, 2], 1)},
        ),
        (
            "k3 and k4 in the same form",
            lambda: {"controller": diagrams.NeuralRise(k3=[1, 2, 3], k4=[[1], [2], [3]])},
        ),
        ("no effect beside x0", lambda: {"plant": blocks.SystemPlant(control.tf(1, [1, 1, 0]), x0=0, v0=1)}),
    ],
)
def test_values_that_do_not_fit_are_refused(message, changes):
    refused(message, lambda: loop(3, **changes()))


class Wind(covey.SourceBlock):
    outputs = {"w": "the diagram's wind"}

    def observe(self):
        return self.outer("wind")


class NumpyWind(covey.SourceBlock):
    outputs = {"w": "the diagram's wind"}

    def observe(self, t):
        return self.outer("wind") * np.cos(t)


@pytest.mark.parametrize(
    ("path", "build"),
    [
        ("starts", loop),
        ("starts", lambda: loop(leader=blocks.DoubleIntegrator())),
        (
            "starts",
            lambda: loop(
                plant=blocks.MixedTeam(
                    [*"ab"], a=blocks.DoubleIntegrator([[1]]), b=blocks.AffinePlant(p0=[2])
                )
            ),
        ),
        ("offsets", lambda: loop().replace("shape", blocks.FixedOffsets([1, 2]))),
        ("controller.alpha", lambda: loop(controller=diagrams.NeuralRise(network=None))),
        (
            "controller.k1",
            lambda: loop(controller=diagrams.Rise()).replace("controller.filter", blocks.FilteredError(3)),
        ),
    ],
)
def test_modifying_what_no_block_reads_is_refused(path, build):
    bd = build()
    with pytest.raises(covey.ModelError, match=f"{path} has no effect"):
        covey.simulate(bd, 1, params={path: [[3], [4]]})
    before = bd.settings, bd["controller"].settings
    with pytest.raises(covey.ModelError, match=f"{path} has no effect"):
        bd.set({path: [[3], [4]]})
    assert bd.settings is before[0] and bd["controller"].settings is before[1]


@pytest.mark.parametrize("wind", [Wind, NumpyWind])
def test_a_parameter_that_an_equation_asks_for_counts_as_read(wind):
    bd = loop(disturbance=wind())
    bd.declare("wind", 1)
    assert bd.set({"wind": 2}).settings["wind"] == 2
    with pytest.raises(covey.ModelError, match="starts has no effect"):
        bd.starts = [[3], [4]]


def test_starts_may_change_together_with_the_plant_that_reads_them():
    bd = loop().set({"starts": [[3], [4]], "plant.p0": None})
    assert_allclose(at_start(bd, "p")[1], [[3], [4]])


@pytest.mark.parametrize(
    "change",
    [
        {"plant": blocks.Quadrotor()},
        {"plant": blocks.DoubleIntegrator([1, 2, 3, 4, 5])},
        {"graph": chain(2)},
        {"offsets": shapes.line(5, axes=3)},
        {"leader": blocks.ConstantLeader([1, 2, 3])},
    ],
)
def test_defaults_follow_the_size_and_the_axes_of_a_changed_loop(change):
    usual = {"plant": blocks.DoubleIntegrator(), "controller": blocks.ConsensusPD(4, 4)}

    def start(bd):
        assert "disturbance" not in list(bd)
        return at_start(bd, "x", "leader", "u")[1:]

    bd = pickle.loads(pickle.dumps(diagrams.formation(**usual)))
    before, ((path, value),) = bd.settings, change.items()
    np.testing.assert_equal(start(modified(bd, change)), start(diagrams.formation(**usual | change)))
    assert bd.settings is before and len(bd["leader"].p0) == 2
    if isinstance(value, Block):
        np.testing.assert_equal(start(bd.replace(path, value)), start(diagrams.formation(**usual | change)))


def test_a_value_that_was_given_does_not_follow_the_axes():
    bd = diagrams.formation().set({"leader.p0": [3, 4]}).replace("plant", blocks.Quadrotor())
    refused("mu has 3 axes, but p0 has 2", lambda: bd)
