"""Accuracy does not depend on units, on the origin, on the duration or on the past."""

import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import PATH_H, on_a_path, pd_matrix
from numpy.testing import assert_allclose
from odes import by_exponential, by_scipy, ode, run, solve

import covey
from covey import blocks

STARTS = np.array([1, -0.5, 0.3])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_unit_of_length_does_not_matter(unit):
    found = covey.simulate(
        on_a_path(blocks.DoubleIntegrator(p0=STARTS * unit), blocks.ConsensusPD(40, 0.3)), 20
    )
    exact = by_exponential(pd_matrix(PATH_H, 40, 0.3), [*STARTS, 0, 0, 0], found.time.values)
    assert_allclose(found["p"][..., 0] / unit, exact[:, :3], atol=1e-4)


@pytest.mark.parametrize("second", [1e-9, 1, 1e6])
def test_the_unit_of_time_does_not_matter(second):
    bd = ode(lambda t, x, second: [x[1], -x[0] / second**2], [1, 0], second=second)
    t, x = run(bd, 20 * second, 0.1 * second)
    assert_allclose(x[:, 0], np.cos(t / second), atol=1e-4)


def test_states_of_unlike_sizes_are_each_accurate():
    sizes, rates = np.array([1e9, 1e-9]), np.array([1, 7])
    t, x = solve(lambda t, x: jnp.concatenate([x[2:], -(rates**2) * x[:2]]), [*sizes, 0, 0], 10)
    assert_allclose(x[:, :2] / sizes, np.cos(rates * t[:, None]), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_state_that_starts_at_zero_is_accurate_in_any_unit(unit):
    t, x = run(ode(lambda t, x, unit: unit * jnp.sin(5 * t) - x, [0], unit=unit), 10)
    assert_allclose(26 * x[:, 0] / unit, np.sin(5 * t) - 5 * np.cos(5 * t) + 5 * np.exp(-t), atol=1e-4)


@pytest.mark.parametrize("gain", [10, 1e4], ids=["gentle", "stiff"])
def test_map_coordinates_do_not_matter(gain, origin=5e6):
    plant, leader = blocks.SingleIntegrator(p0=origin + STARTS), blocks.ConstantLeader([origin])
    found = covey.simulate(on_a_path(plant, blocks.ConsensusPD(gain, 0), leader=leader), 60)
    exact = by_exponential(-gain * PATH_H, STARTS, found.time.values)
    assert_allclose(found["p"][..., 0] - origin, exact, atol=1e-4)


def test_an_oscillation_about_a_far_origin_keeps_its_phase():
    t, x = solve(lambda t, x: [x[1] - 5e6, 5e6 - x[0]], [5e6 + 1, 5e6], 50)
    assert_allclose(x[:, 0] - 5e6, np.cos(t), atol=1e-4)


def test_the_start_of_a_long_run_is_as_accurate_as_a_short_run():
    t, x = solve(lambda t, x: [x[1], -101 * x[0] - 2 * x[1]], [1, -1], 5000, 0.05)
    assert_allclose(x[:, 0], np.exp(-t) * np.cos(10 * t), atol=1e-5)


def test_a_small_wave_is_accurate_after_a_large_transient():
    t, x = solve(lambda t, x: 3 * (jnp.sin(5 * t) - x) + 5 * jnp.cos(5 * t), [1e9], 30)
    assert_allclose(x[t > 15, 0], np.sin(5 * t[t > 15]), atol=1e-5)


def test_a_log_plot_shows_the_true_decay_rate():
    bd = on_a_path(blocks.DoubleIntegrator(p0=[1, 2, 3]), blocks.ConsensusPD(25, 3))
    late, slowest = covey.simulate(bd, 70).sel(time=slice(50, None)), np.linalg.eigvalsh(PATH_H)[0]
    size = np.sqrt((25 * slowest * late["p"] ** 2 + late["v"] ** 2).sum(["agent", "axis"]))
    assert np.polyfit(late.time, np.log(size), 1)[0] == pytest.approx(-1.5 * slowest, rel=0.02)


def test_a_stiff_loop_decays_truly_over_ten_decades():
    found = covey.simulate(
        on_a_path(blocks.DoubleIntegrator(p0=[1, 2, 3]), blocks.ConsensusPD(4000, 2000)), 12
    )
    exact = by_exponential(pd_matrix(PATH_H, 4000, 2000), [1, 2, 3, 0, 0, 0], found.time.values)
    assert_allclose(found["p"][..., 0], exact[:, :3], rtol=0.01)


def test_predator_and_prey_keep_their_cycle():
    def rates(t, x):
        return [x[0] * (1 - x[1]), x[1] * (x[0] - 1)]

    t, x = solve(rates, [15, 1], 100)
    assert_allclose(x, by_scipy(rates, [15, 1], t, atol=1e-20), atol=0.15)  # 1% of the peak


def test_an_orbit_keeps_its_size():
    _, x = solve(lambda t, x: [x[1] ** 2 - x[0] ** 2 - 256, -2 * x[0] * x[1]], [0, 17.6], 1000, 1)
    z = complex(*x[-1])  # ż = −z² − 256 conserves the ratio of the distances to ±16i
    assert abs((z - 16j) / (z + 16j)) == pytest.approx(1.6 / 33.6, rel=0.012)  # as SciPy's RK45 does
