"""Energy and peak are those of the input itself, whatever its samples show."""

import numpy as np
import pytest
from linear_teams import PATH_H, on_a_path, pd_matrix
from odes import by_exponential
from scipy.linalg import expm, solve_continuous_lyapunov

import covey
from covey import blocks, diagrams, metrics

KICK = np.array([0, 0, 0, 1, 0, -1.0])


def kicked(kp, kd, **parts):
    return on_a_path(blocks.DoubleIntegrator(p0=KICK[:3], v0=KICK[3:]), blocks.ConsensusPD(kp, kd), **parts)


@pytest.mark.parametrize("dt", [0.01, 1])
@pytest.mark.parametrize("gains", [(1500, 380), (400, 1)], ids=["fast transient", "ringing"])
def test_energy_and_peak_do_not_depend_on_the_samples(gains, dt):
    A, run = pd_matrix(PATH_H, *gains), covey.simulate(kicked(*gains), 5, dt)
    to_come, end = solve_continuous_lyapunov(A.T, -A[3:].T @ A[3:]), expm(5 * A) @ KICK
    peak = abs(by_exponential(A, KICK, np.linspace(0, 5, 20_001)) @ A[3:].T).max()
    assert metrics.input_energy(run) == pytest.approx(KICK @ to_come @ KICK - end @ to_come @ end, rel=0.01)
    assert metrics.peak_input(run) == pytest.approx(peak, rel=0.01)


def test_an_input_that_is_zero_at_every_sample():
    plant, law = blocks.DoubleIntegrator(p0=[0], v0=1), blocks.ConsensusPD(4 * np.pi**2, 0)
    bd = diagrams.formation(covey.Graph([[0]], [1]), None, plant, law, blocks.ConstantLeader(), None)
    run = covey.simulate(bd, 5, 0.5)  # u = −2π·sin 2πt
    assert metrics.peak_input(run) == pytest.approx(2 * np.pi, rel=0.01)
    assert metrics.input_energy(run) == pytest.approx(10 * np.pi**2, rel=0.01)


def test_a_held_input_counts_between_coarse_samples():
    period, K = 0.02, pd_matrix(PATH_H, 40, 2)[3:]
    step = np.kron([[1, period], [0, 1]], np.eye(3)) + np.vstack([period**2 / 2 * K, period * K])
    inputs = np.array([K @ np.linalg.matrix_power(step, k) @ KICK for k in range(250)])
    run = covey.simulate(kicked(40, 2, period=period), 5, 1)
    assert metrics.input_energy(run) == pytest.approx(period * (inputs**2).sum(), rel=0.01)
    assert metrics.peak_input(run) == pytest.approx(abs(inputs).max(), rel=0.01)
