import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, loop, refused

import covey
from covey import blocks, diagrams, metrics
from covey.diagrams import neural_rise

PUSH = blocks.SinusoidalDisturbance(0.5)


def test_a_pid_matches_its_transfer_function():
    bd = loop(
        1, plant=blocks.DoubleIntegrator([[0]], v0=1), controller=blocks.ConsensusPID(kp=11, ki=6, kd=5)
    )
    run = covey.simulate(bd, 4)
    expected = control.impulse_response(control.tf([1, 0], [1, 5, 11, 6]), run.time.values).outputs
    assert_allclose(run["p"].squeeze(), expected, atol=1e-5)


def test_a_sliding_mode_reaches_its_surface_and_then_decays_whatever_the_disturbance():
    run = covey.simulate(loop(controller=diagrams.SlidingMode(gain=8, k1=2), disturbance=PUSH), 4)
    sliding = run["e"].sel(time=slice(2, None))
    assert_allclose(
        sliding, sliding[0].values * np.exp(-2 * (sliding.time.values - 2))[:, None, None], atol=2e-5
    )
    assert abs(sliding[0]).max() > 0.01


def test_the_sign_term_of_rise_removes_a_smooth_disturbance():
    bd = loop(controller=diagrams.Rise(k1=2, k2=2, k=5, gain=3), disturbance=PUSH)
    signed, linear = (covey.simulate(bd, 15, params={"controller.gain": gain}) for gain in (3, 0))
    assert_allclose(signed["u"][0], 0, atol=1e-12)
    assert abs(signed["e"][-300:]).max() < 1e-5 < 1e-2 < abs(linear["e"][-300:]).max()


@pytest.mark.parametrize(
    ("controller", "afe"), [(blocks.RbfAdaptive, 0.0066), (blocks.CooperativeAdaptive, 0.0040)]
)
def test_the_baselines_meet_their_reference_figures(controller, afe):
    run = covey.simulate(diagrams.formation(controller=controller()), 20)
    assert metrics.afe(run).sel(time=slice(10, 20)).mean() == pytest.approx(afe, abs=5e-5)
    assert metrics.peak_input(run) == pytest.approx(7871, abs=1)


CONTROLLERS = [
    blocks.ConsensusPID(1, 1, 0),
    blocks.RbfAdaptive(),
    blocks.CooperativeAdaptive(),
    blocks.SystemController(control.tf([1, 2], [1, 3])),
    diagrams.SlidingMode(1),
    diagrams.Rise(),
    diagrams.NeuralRise(),
]


@pytest.mark.parametrize("plant", [blocks.SingleIntegrator, blocks.ThirdOrderVehicle, blocks.Quadrotor])
def test_every_controller_fits_plants_of_every_order(plant):
    bd = diagrams.formation(plant=plant(), controller=blocks.ConsensusPD(1, 0))
    names = [f"other{number}" for number in range(len(CONTROLLERS))]
    for name, controller in zip(names, CONTROLLERS, strict=True):
        bd.add(name, controller)
    _, p, *inputs = at_start(bd, "p", "u", *names)
    assert {u.shape for u in inputs} == {p.shape}


def test_rise_runs_in_the_consensus_loop():
    bd = diagrams.switching_consensus(controller=diagrams.NeuralRise(k1=1, k2=1, k3=3))
    assert abs(covey.simulate(bd, 15)["x"][-1]).max() < 0.05


def test_explicit_arguments_override_a_preset(monkeypatch):
    monkeypatch.setitem(neural_rise.PRESETS, "other", {"k1": 1, "k2": 2, "k3": 3})
    controller = diagrams.NeuralRise(10, k2=20, preset="other")
    assert (controller.k1, controller.k2, controller.k3, controller.k4) == (10, 20, 3, 2)
    controller.preset = "paper"
    assert (controller.k1, controller.k2, controller.k3) == (10, 20, 380)
    refused("unknown choice 'papr'. Did you mean 'paper'", lambda: diagrams.NeuralRise(preset="papr"))


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("first-order plant does not give; expected kd=0", {"plant": blocks.SingleIntegrator()}),
        ("one column for each of 2 states, not 3", {"controller": blocks.RbfAdaptive(centres=np.eye(3))}),
        (
            "serve up to 12 states, not 14",
            {"controller": blocks.RbfAdaptive(), "plant": blocks.DoubleIntegrator(np.ones((2, 7)))},
        ),
        (
            "needs q = H⁻¹1",
            {"controller": blocks.CooperativeAdaptive(), "graph": covey.Graph.path(2), "leader": None},
        ),
    ],
)
def test_controllers_that_do_not_fit_are_refused(message, changes):
    refused(message, lambda: loop(**changes))
