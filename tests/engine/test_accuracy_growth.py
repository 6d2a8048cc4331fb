"""An unstable mode shows at its true size, however small it was and however stiff the rest is."""

import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import on_a_path, pd_matrix
from numpy.testing import assert_allclose
from odes import by_exponential, by_scipy, ode, run, solve
from scipy.linalg import expm

import covey
from covey import blocks


def test_a_settled_team_diverges_on_an_unstable_graph():
    graphs = [covey.Graph.complete(6, [1] * 6), covey.Graph.ring(6, {1: 1}, directed=True)]
    starts, schedule = np.arange(1.0, 7), blocks.ModeSchedule([0, 10], [0, 1])
    bd = on_a_path(
        blocks.DoubleIntegrator(p0=starts), blocks.ConsensusPD(25, 3), graph=graphs, switching=schedule
    )
    settled = expm(10 * pd_matrix(7 * np.eye(6) - 1, 25, 3))[:, :6] @ starts
    ring = np.diag([2.0, 1, 1, 1, 1, 1]) - np.roll(np.eye(6), 1, axis=0)
    end = expm(50 * pd_matrix(ring, 25, 3))[:6] @ settled
    assert abs(covey.simulate(bd, 60)["p"][-1]).max() == pytest.approx(abs(end).max(), rel=0.05)


def test_an_inverted_pendulum_falls_from_a_tiny_angle():
    _, x = solve(lambda t, x: [x[1], 9.81 * jnp.sin(x[0]) - x[1]], [1e-12, 0], 500)
    assert x[-1, 0] == pytest.approx(np.pi, rel=1e-4)


@pytest.mark.parametrize("fast", [1, 1e6], ids=["gentle", "stiff"])
@pytest.mark.parametrize("decades", [9, 20])
def test_a_signal_comes_back_after_its_rate_has_changed_sign(decades, fast):
    def rates(t, x, slope, fast):
        return [slope * (t - 10) * x[0], fast * (x[0] - x[1])]

    slope = decades * np.log(10) / 50
    t, x = run(ode(rates, [1, 1], slope=slope, fast=fast), 20)
    assert_allclose(x[:, 0], np.exp(slope * t * (t / 2 - 10)), rtol=0.01)


@pytest.mark.parametrize(("origin", "offset"), [(0, 1e-30), (1, 1e-9), (1000, 1e-6)])
@pytest.mark.parametrize("spin", [0, 5], ids=["real", "oscillating"])
def test_a_stiff_loop_leaves_an_unstable_rest_point(spin, origin, offset):
    A = np.array([[0.5, spin, 0], [0, 0.5, -spin], [0, 0, -1e6]]) + [[0], [0], [1e6]] * np.eye(3)[0]
    start = origin + np.array([offset, 0, offset])
    t, x = run(ode(lambda t, x, A, origin: A @ (x - origin), start, A=A, origin=origin), 40, 0.1)
    late = by_exponential(A, start - origin, t)[-50:]
    assert_allclose(x[-50:] - origin, late, atol=0.02 * abs(late).max())


def test_a_small_unstable_mode_grows_beside_a_large_signal():
    t, x = solve(lambda t, x: [1e5 * (1e3 * jnp.sin(t) - x[0]), 2 * x[1]], [0, 1e-15], 20)
    assert_allclose(x[:, 1], 1e-15 * np.exp(2 * t), rtol=1e-3)


def test_a_flame_ignites_on_time():
    def rates(t, x):
        return x**2 - x**3

    t, x = solve(rates, [1e-4], 2e4, 1)
    assert_allclose(x, by_scipy(rates, [1e-4], t, "LSODA", atol=1e-20), atol=0.02)


@pytest.mark.parametrize("spin", [0, 1e4], ids=["real", "oscillating"])
def test_a_fast_unstable_mode_is_not_damped_under_a_large_signal(spin):
    """x tracks sin t until the gain changes sign at t = 5. From then on any rounding error explodes."""

    def rates(t, x, spin):
        gain, error = jnp.where(t < 5, -1e4, 1e4), x - jnp.sin(t)
        return gain * error + spin * jnp.array([error[1], -error[0]]) + jnp.cos(t)

    with pytest.raises(covey.SimulationError) as caught:
        run(ode(rates, [0, 0], spin=spin), 20)
    assert 5 < caught.value.time < 6
