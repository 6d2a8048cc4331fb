"""What the samples show has acted, and a switch in time is hit exactly."""

import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import PATH_H, on_a_path, pd_matrix
from numpy.testing import assert_allclose
from odes import ode, run, slopes, solve
from plain import blockdiagram
from scipy.linalg import expm

import covey
from covey import blocks

EXACT = 1e-9  # every method integrates a piecewise linear rate exactly, if it stops at the switches


class Gust(covey.SourceBlock):
    outputs = {"w": "a push on every agent"}
    onset = covey.parameter(20.0, "when it begins", "s")
    width = covey.parameter(0.25, "how long it lasts", "s")

    def observe(self, t):
        return jnp.where((t >= self.onset) & (t < self.onset + self.width), 5.0, 0.0) * jnp.ones((3, 1))


@pytest.mark.parametrize("gains", [(10, 10), (4000, 2000)], ids=["gentle", "stiff"])
def test_a_gust_moves_a_settled_team(gains):
    bd = on_a_path(blocks.DoubleIntegrator(p0=[1, 2, 3]), blocks.ConsensusPD(*gains), disturbance=Gust())
    calm = np.pad(pd_matrix(PATH_H, *gains), (0, 1))
    pushed = calm + np.outer([0, 0, 0, 5, 5, 5, 0], np.eye(7)[6])
    state = expm(0.45 * calm) @ expm(0.25 * pushed) @ expm(20 * calm) @ [1, 2, 3, 0, 0, 0, 1]
    assert_allclose(covey.simulate(bd, 100)["p"].sel(time=20.7)[:, 0], state[:3], rtol=1e-4)


PULSES = {
    "logged": (lambda t: jnp.interp(t, jnp.array([50.3, 50.4, 50.5]), jnp.array([0.0, 10, 0])), 1),
    "bell": (lambda t: jnp.exp(-(((t - 47.3) / 0.03) ** 2)), 0.03 * np.sqrt(np.pi)),
    "two samples": (lambda t: 1.0 * (abs(t - 61.234) < 0.01), 0.02),
    "tanh edges": (lambda t: jnp.tanh(300 * (t - 33.3)) - jnp.tanh(300 * (t - 33.35)), 0.1),
    "clipped": (lambda t: jnp.maximum(0, 1 - ((t - 77.7) / 0.02) ** 2), 0.08 / 3),
}


@pytest.mark.parametrize("name", PULSES)
def test_a_pulse_is_integrated_whatever_the_duration(name):
    pulse, area = PULSES[name]
    bd = ode(lambda t, x: [pulse(t)], [0])
    assert [run(bd, T)[1][-1, 0] for T in (100, 1000)] == pytest.approx([area, area], rel=1e-4)


@pytest.mark.parametrize("T", [20, 40, 100])
def test_two_masses_bounce_whatever_the_duration(T):
    def rates(t, x):
        return [x[1], 4000 * jnp.sign(x[0]) * jnp.maximum(0.5 - abs(x[0]), 0) ** 2]

    assert solve(rates, [-40, 4], T)[1][-1, 1] == pytest.approx(-4, rel=1e-3)


def test_a_cart_is_slowed_by_a_short_smooth_patch_of_mud():
    _, x = solve(lambda t, x: [x[1], -5 * jnp.exp(-(((x[0] - 123) / 0.05) ** 2)) * x[1]], [0, 2], 200)
    assert x[-1, 1] == pytest.approx(2 - 0.25 * np.sqrt(np.pi), rel=1e-4)


def test_a_table_may_end_with_the_run():
    bd = blockdiagram()
    bd.connect(bd.INTERPOLATE(x=(0, 1, 2), y=(0, 1, 0), time=True), bd.INTEGRATOR(name="area"))
    assert covey.simulate(bd, 2)["area"][-1] == pytest.approx(1, abs=1e-5)


def test_a_square_wave_by_mod_switches_on_time():
    bd = ode(lambda t, x, cycle, on: [1.0 * (jnp.mod(t, cycle) < on)], [0], cycle=0.737, on=0.211)
    t, x = run(bd, 10)
    assert_allclose(x[:, 0], t // 0.737 * 0.211 + np.minimum(t % 0.737, 0.211), atol=EXACT)
    # The run ends 0.419 s into the fourteenth cycle, or 0.119 s into it.
    assert slopes(bd, 10, lambda x: x[-1].sum()) == pytest.approx({"cycle": 0, "on": 14}, abs=1e-5)
    assert slopes(bd, 9.7, lambda x: x[-1].sum()) == pytest.approx({"cycle": -13, "on": 13}, abs=1e-5)


def test_a_sawtooth_by_mod_drops_on_time():
    t, x = solve(lambda t, x: [t % 0.737], [0], 10)
    assert_allclose(x[:, 0], (t // 0.737 * 0.737**2 + (t % 0.737) ** 2) / 2, atol=EXACT)


def test_a_staircase_by_floor_rises_on_time():
    bd = ode(lambda t, x, tread: [jnp.floor(t / tread)], [0], tread=0.737)
    t, x = run(bd, 10)
    assert_allclose(x[:, 0], np.maximum(0, t[:, None] - 0.737 * np.arange(1, 14)).sum(axis=1), atol=EXACT)
    assert slopes(bd, 10, lambda x: x[-1].sum())["tread"] == pytest.approx(-sum(range(14)), rel=1e-6)


def test_waypoints_picked_by_the_time_change_on_time():
    def rates(t, x, leg):
        return [jnp.array([2.0, -1, 4, 0])[jnp.minimum(t // leg, 3).astype(int)]]

    bd = ode(rates, [0], leg=1.234)
    assert run(bd, 10)[1][-1, 0] == pytest.approx(5 * 1.234, abs=EXACT)
    assert slopes(bd, 10, lambda x: x[-1].sum())["leg"] == pytest.approx(5, rel=1e-6)


def test_a_table_by_interp_bends_on_time():
    knots, heights = np.array([1.003, 2.517, 2.549, 7.771]), np.array([0.0, 3, -2, 0])
    bd = ode(lambda t, x, knots: [jnp.interp(t, knots, heights)], [0], knots=knots)
    assert run(bd, 10)[1][-1, 0] == pytest.approx(np.trapezoid(heights, knots), abs=EXACT)
    assert_allclose(slopes(bd, 10, lambda x: x[-1].sum())["knots"], [-1.5, 1, 1.5, -1], rtol=1e-5)


@pytest.mark.parametrize("times", [[1.234, 0.567, 3.001], [1.234, 1.234, 1.234]], ids=["unequal", "equal"])
def test_each_agent_has_its_own_switching_time(times):
    bd = ode(lambda t, x, times: jnp.where(t < times, 1.0, 0.0) - x, [0, 0, 0], times=times)
    fading, weights = np.exp(np.array(times) - 5), np.array([1, 10, 100])
    assert_allclose(run(bd, 5)[1][-1], fading - np.exp(-5), rtol=1e-5)
    assert_allclose(slopes(bd, 5, lambda x: x[-1] @ weights)["times"], weights * fading, rtol=1e-4)


def test_the_gradient_by_the_times_of_a_source():
    bd = covey.Diagram()
    bd.add("gust", Gust(onset=1, width=0.5))
    bd.add("area", blocks.TeamIntegrator(), u="gust")
    found = covey.gradient(bd, 5, metric=lambda run: run["area"][-1].sum(), wrt=["gust.onset", "gust.width"])
    assert found.slopes == pytest.approx({"gust.onset": 0, "gust.width": 15}, abs=1e-4)
