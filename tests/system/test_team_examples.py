"""The examples behave as their sources say, on both sides of each boundary."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import newton
from scipy.special import lambertw

import covey
from covey import blocks, diagrams, metrics

EXAMPLES = Path(__file__).parents[2] / "scripts" / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def growth_rate(signal):
    """Of the RMS over the third and the fourth quarter of a run."""
    third, fourth = (np.sqrt((part**2).mean()) for part in np.array_split(signal.values, 4)[2:])
    return np.log(fourth / third) / (signal.time.values[-1] / 4)


def rightmost_root(graph, characteristic):
    """The largest real part of the roots near the imaginary axis, over the nonzero eigenvalues of L."""
    values = [value for value in np.linalg.eigvals(graph.laplacian.toarray()) if abs(value) > 1e-9]
    starts = [(value, sign * 1j * abs(value)) for value in values for sign in (1, -1)]
    return max(newton(characteristic, start, args=(value,), maxiter=500).real for value, start in starts)


@pytest.mark.parametrize(("delay", "agrees"), [(0.2655, True), (0.2664, False)])
def test_delay_bound(delay, agrees):  # it is 0.265947 s
    case = example("delay_bound")
    p = covey.simulate(case.consensus(diagrams.Network(delay=delay)), T=200)["p"]
    assert_allclose(p.mean("agent"), case.STARTS.mean(), atol=1e-9)
    rate = growth_rate(p - case.STARTS.mean())
    assert (rate < 0) == agrees
    assert rate == pytest.approx(lambertw(-5.906424 * delay).real / delay, rel=0.05)


@pytest.mark.parametrize(
    ("beta", "delay", "agrees"), [(0.4, 0, False), (0.415, 0, True), (1, 0.292, True), (1, 0.296, False)]
)
def test_second_order_consensus(beta, delay, agrees):  # the bounds are 0.408248 and 0.294150 s
    case = example("second_order_consensus")
    rate = growth_rate(covey.simulate(case.consensus(beta, delay), T=400, dt=0.1)["e"])
    exact = rightmost_root(case.GRAPH, lambda s, value: s**2 + value * (1 + beta * s) * np.exp(-s * delay))
    assert (rate < 0) == agrees
    assert rate == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(("gains", "rate"), [((1, 2, 1), -0.016691), ((1, 0.2, 1), 0.020877)])
def test_platoon(gains, rate):
    case = example("platoon")
    H = 2 * np.eye(10) - np.eye(10, k=1) - np.eye(10, k=-1) - np.diag([0] * 9 + [1])
    A = np.kron(np.eye(10), [[0, 1, 0], [0, 0, 1], [0, 0, -2]]) - np.kron(H, np.outer([0, 0, 2], gains))
    assert np.linalg.eigvals(A).real.max() == pytest.approx(rate, abs=1e-6)
    error = covey.simulate(case.platoon(gains), T=300, dt=1, signals=["error"], rtol=1e-9)["error"]
    expected = expm(300 * A) @ np.tile([0, -1, 0], 10)
    assert_allclose(error[-1].values.ravel(), expected, atol=0.01 * abs(expected).max())
    assert (abs(error[-30:]).max() < abs(error[:30]).max()) == (rate < 0)


def test_rise_forms_the_formation_under_a_torque_limit_only_with_anti_windup():
    bd = example("torque_limit").bd
    on, off = (covey.simulate(bd, T=4, params={"controller.anti_windup": a}) for a in (1, 0))
    assert metrics.peak_input(on) == 100
    assert metrics.afe(on)[-1] < 1e-3 < 1 < metrics.afe(off)[-1]


def test_rise_works_when_sampled_fast_enough():
    assert example("sampled_rise").formation_error(0.0002) < 2e-4


def test_the_predictive_controller_runs_in_the_formation_loop():
    controller = diagrams.NeuralMpc(predictor=blocks.RolloutCost())
    parts = {"plant": blocks.DoubleIntegrator(), "leader": blocks.ConstantLeader()}
    afe = metrics.afe(covey.simulate(diagrams.formation(controller=controller, period=0.02, **parts), T=6))
    assert afe[-1] < 0.05 * afe[0]
