import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, driven, loop, refused

import covey
from covey import blocks

PLANTS = {1: blocks.SingleIntegrator, 2: blocks.DoubleIntegrator, 3: blocks.ThirdOrderVehicle}


@pytest.mark.parametrize("order", PLANTS)
def test_each_leader_gives_as_many_rates_as_the_plant(order):
    bd = loop(plant=PLANTS[order](p0=np.zeros((2, 2))), controller=blocks.ConsensusPD(1, 0))
    leaders = {
        "still": (blocks.ConstantLeader(3), [3, 3, 0, 0, 0, 0]),
        "moving": (blocks.ConstantLeader([1, 2], v=5), [1, 2, 5, 5, 0, 0]),
        "function": (blocks.FunctionLeader(lambda t: [jnp.exp(2 * t), 7]), [1, 7, 2, 0, 4, 0]),
        "van_der_pol": (blocks.VanDerPolLeader(0.5, [2, 0], 1), [2, 0, 1, 1, -3.5, 0.5]),
        "vehicle": (blocks.PlantLeader(blocks.ThirdOrderVehicle(v0=[1, 2], a0=3)), [0, 0, 1, 2, 3, 3]),
    }
    for name, (leader, _) in leaders.items():
        bd.add(name, leader)
    assert_allclose(at_start(bd, *leaders)[1:], [x[: 2 * order] for _, x in leaders.values()])


def test_a_plant_as_the_leader_follows_its_drive():
    leader = blocks.PlantLeader(blocks.DoubleIntegrator(p0=1), drive=lambda t, x: t - x[0])
    run = covey.simulate(loop(leader=leader), 2, params={"leader.plant.v0": 1})
    assert_allclose(run["leader_p"][:, 0], run.time + np.cos(run.time), atol=1e-5)


def test_a_bare_plant_can_lead():
    assert_allclose(at_start(loop(leader=blocks.DoubleIntegrator(3, 4)), "leader.x")[1], [3, 4])


def test_a_team_tracks_growing_offsets_and_a_moving_leader_without_a_lag():
    offsets = blocks.MovingOffsets(lambda t: jnp.array([1, -2]) * (1 + t))
    run = covey.simulate(loop(offsets=offsets, leader=blocks.ConstantLeader(v=3)), 20)
    assert_allclose(run["p"][-1, :, 0], [60 + 21, 60 - 42], atol=1e-5)
    assert_allclose(run["delta"][-1], 0, atol=1e-5)


def test_a_numpy_function_runs_once_it_has_a_velocity():
    refused("Write it with jax.numpy", lambda: loop(leader=blocks.FunctionLeader(np.sin)))
    with pytest.warns(covey.SlowEngineWarning, match="leader"):
        run = covey.simulate(loop(leader=blocks.FunctionLeader(np.sin, np.cos)), 0.05, max_step=1)
    assert_allclose(run["leader_v"][:, 0], np.cos(run.time))


def test_a_disturbance_has_a_value_per_axis():
    wave = blocks.SinusoidalDisturbance([2, 3], frequency=5, phase=[0, np.pi / 2])
    run = covey.simulate(driven(wave), 1)
    assert_allclose(run["block"].T, [2 * np.sin(5 * run.time), 3 * np.cos(5 * run.time)], atol=1e-14)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("v has 3 axes, but p0 has 2", {"leader": blocks.ConstantLeader([0, 0], [1, 2, 3])}),
        ("mu has 2 axes, but p0 has 1", {"leader": blocks.VanDerPolLeader(p0=1)}),
        ("the leader must have the 2 states", {"leader": blocks.VanDerPolLeader()}),
        ("offsets must have shape", {"offsets": np.ones((3, 2))}),
        ("one column for each of the plant's 1 axes", {"offsets": np.ones((2, 2))}),
        ("plant's 2 axes", {"offsets": blocks.MovingOffsets(lambda t: [t, t]), "plant": blocks.TwoLinkArm()}),
        (r"position\(t\) must have shape", {"offsets": blocks.MovingOffsets(lambda t: jnp.ones((3, 2)))}),
    ],
)
def test_leaders_and_offsets_that_do_not_fit_are_refused(message, changes):
    refused(message, lambda: loop(**changes))
