import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import driven, loop, refused

import covey
from covey import blocks, diagrams, metrics


@pytest.mark.parametrize("clock", [None, 0.05])
def test_step_responses_of_a_lag_a_rate_limit_and_a_saturation(clock):
    actuator = blocks.Actuator([np.inf, np.inf, 0.5], [np.inf, 2, np.inf], [0.3, 1e-6, 0.3], clock=clock)
    run = covey.simulate(driven(actuator, 3, u=[[1, -1]] * 3), 1, 0.05)
    lag = 1 - np.exp(-run.time / 0.3)
    expected = np.transpose([lag, np.minimum(2 * run.time, 1), lag / 2])
    assert_allclose(run["block"], expected[..., None] * [1, -1], atol=1e-5)


def test_back_calculation_spares_a_pid_its_overshoot_and_leaves_a_plain_lag_alone():
    bd = loop(1, controller=blocks.ConsensusPID(12, 8, 6), actuator=blocks.Actuator(0.5, lag=0.02))
    on, off = (covey.simulate(bd, 20, params={"controller.anti_windup": a}) for a in (1, 0))
    assert metrics.peak_input(on) <= 0.5 + 1e-6 < abs(on["command"]).max()
    assert abs(on["p"][-1]) < 1e-6
    assert on["p"].min() > off["p"].min() / 2

    unlimited = {"actuator.limit": np.inf}
    on, off = (covey.simulate(bd, 5, params=unlimited | {"controller.anti_windup": a}) for a in (1, 0))
    assert_allclose(on["p"], off["p"], atol=1e-6)


def test_a_weak_actuator_is_no_windup():
    push = blocks.SinusoidalDisturbance(1, 0, np.pi / 2)
    bd = loop(1, controller=blocks.ConsensusPID(24, 16, 12), actuator=blocks.TeamGain(0.5), disturbance=push)
    assert abs(covey.simulate(bd, 15)["p"][-1]) < 1e-6


def test_rise_holds_its_command_near_a_limit():
    # In steady saturation the integral tracks the applied input, so u = applied − k·ζ.
    stuck = blocks.AffinePlant(g=lambda p, v: 0, p0=[[1]])
    bd = loop(1, plant=stuck, controller=diagrams.Rise(k1=4, k=10, gain=0), actuator=blocks.Saturation(2))
    assert covey.simulate(bd, 2)["command"][-1].item() == pytest.approx(-2 - 10 * 4)


def test_a_list_of_limits_is_refused_where_it_could_mean_agents_or_axes():
    plant = blocks.DoubleIntegrator(np.ones((2, 2)))
    refused("limit is ambiguous with 2 agents", lambda: loop(plant=plant, actuator=blocks.Actuator([1, 2])))
    refused("rate must be a number", lambda: loop(plant=plant, actuator=blocks.Actuator(rate=[1, 2, 3])))
