"""Sliding modes from any start and with any sign, and rates with an infinite slope."""

import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import on_a_path
from numpy.testing import assert_allclose
from odes import ode, run, solve

import covey
from covey import blocks, diagrams, shapes


@pytest.mark.parametrize("leader", [[3, 1], [0, 0], [-2, 0.5], [0.1, 2.5]], ids=str)
def test_a_sliding_controller_can_start_in_formation(leader):
    places, law = shapes.polygon(5, radius=2), diagrams.SlidingMode(gain=5, k=2, k1=2)
    plant, ring = blocks.DoubleIntegrator(p0=places), covey.Graph.ring(5, {1: 1})
    bd = diagrams.formation(ring, places, plant, law, blocks.ConstantLeader(leader), None)
    assert abs(covey.simulate(bd, 10)["e"][-1]).max() < 1e-5


def test_a_sliding_controller_rejects_a_disturbance_after_a_long_journey():
    plant, law = blocks.DoubleIntegrator(p0=[1000, 3300, -2000]), diagrams.SlidingMode(gain=5, k=2, k1=2)
    found = covey.simulate(on_a_path(plant, law, disturbance=blocks.SinusoidalDisturbance()), 100)
    assert abs(found["p"].sel(time=slice(90, None))).max() < 1e-4


@pytest.mark.parametrize(("start", "unit"), [(1, 1), (0, 1), (1, 1e-6), (1, 1e6)])
def test_a_sign_in_a_users_block_slides(start, unit):
    t, x = run(ode(lambda t, x, unit: unit * (0.5 * jnp.sin(t) - jnp.sign(x)), [start * unit], unit=unit), 10)
    assert_allclose(x[:, 0] / unit, np.maximum(0, start - t + 0.5 * (1 - np.cos(t))), atol=1e-4)


def test_a_sign_tracks_a_moving_target_far_from_zero():
    t, x = solve(lambda t, x: 2 * jnp.sign(1000 + jnp.sin(t) - x), [997], 10)
    assert_allclose(x[:, 0] - 1000, np.minimum(2 * t - 3, np.sin(t)), atol=1e-4)


def test_coulomb_friction_stops_a_spring_for_good():
    """Each half swing is about ±0.15, and the mass sticks at the first turn within those."""
    t, x = solve(lambda t, x: [x[1], -x[0] - 0.15 * jnp.sign(x[1])], [1, 0], 20)
    swing = t // np.pi
    moving = 0.15 * (-1) ** swing + (0.85 - 0.3 * swing) * np.cos(t)
    assert_allclose(x[:, 0], np.where(swing < 3, moving, -0.1), atol=1e-4)


def test_coulomb_friction_holds_until_the_force_outgrows_it():
    t, x = solve(lambda t, x: t / 2 - jnp.sign(x), [0], 5)
    assert_allclose(x[:, 0], np.maximum(0, t - 2) ** 2 / 4, atol=1e-4)


@pytest.mark.parametrize("start", [1, 0])
def test_super_twisting_finds_the_disturbance(start):
    def rates(t, x):
        return [x[1] - 3 * jnp.sqrt(abs(x[0])) * jnp.sign(x[0]) + jnp.sin(t), -4 * jnp.sign(x[0])]

    t, x = solve(rates, [start, 0], 10)
    assert abs(x[t > 3, 0]).max() < 1e-5
    assert_allclose(x[t > 3, 1], -np.sin(t[t > 3]), atol=0.01)


def test_signs_bring_a_team_to_agreement_in_finite_time():
    t, x = solve(lambda t, x: jnp.sign(x - x[:, None]).sum(axis=1), [0, 1, 5], 4)
    # The first two meet at t = 0.5, and go on together at speed 1 to meet the third at t = 1.5.
    together = np.minimum(0.5 + t, 2)
    exact = [np.minimum(2 * t, together), np.maximum(1, together), np.maximum(5 - 2 * t, 2)]
    assert_allclose(x.T, exact, atol=1e-4)


def test_two_tanks_fill_from_empty():
    _, levels = solve(lambda t, h: [1 - jnp.sqrt(h[0]), jnp.sqrt(h[0]) - jnp.sqrt(h[1])], [0, 0], 3)
    assert levels[-1] == pytest.approx([0.828469, 0.591673], abs=1e-4)  # from SciPy


@pytest.mark.parametrize(
    ("rate", "power"),
    [(lambda x: jnp.sqrt(jnp.maximum(x, 0)), 1 / 2), (jnp.cbrt, 1 / 3)],
    ids=["tank", "cube root"],
)
def test_a_root_brings_a_state_to_rest_in_finite_time(rate, power):
    t, x = solve(lambda t, x: -rate(x), [1], 5)
    assert_allclose(x[:, 0], np.maximum(0, 1 - (1 - power) * t) ** (1 / (1 - power)), atol=1e-4)
