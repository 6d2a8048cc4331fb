import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, chain, driven, loop, refused

import covey
from covey import blocks

P, V, U, W = np.random.default_rng(0).normal(size=(4, 3, 2))


def test_an_arm_with_unequal_links_obeys_lagranges_equations():
    m1, m2, l1, l2, g = 0.6, np.array([1.1, 2.0, 0.4]), 0.7, 1.3, 9.1

    def lagrangian(q, rate, m2):
        def masses(q):
            elbow = l1 * jnp.array([jnp.cos(q[0]), jnp.sin(q[0])])
            return jnp.stack([elbow, elbow + l2 * jnp.array([jnp.cos(q.sum()), jnp.sin(q.sum())])])

        places, speeds = jax.jvp(masses, (q,), (rate,))
        return jnp.array([m1, m2]) @ ((speeds**2).sum(axis=1) / 2 - g * places[:, 1])

    def torque(q, rate, acceleration, m2):
        momentum = jax.grad(lambda q, rate: lagrangian(q, rate, m2), 1)
        return jax.jvp(momentum, (q, rate), (rate, acceleration))[1] - jax.grad(lagrangian)(q, rate, m2)

    (rates,) = at_start(driven(blocks.TwoLinkArm(m1, m2, l1, l2, g, p0=P, v0=V), 3, u=U, w=W))
    assert_allclose(rates["block"][0], V)
    assert_allclose(jax.jit(jax.vmap(torque))(P, V, rates["block"][1], m2), U - W, atol=1e-12)


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (blocks.SingleIntegrator(P), [U + W]),
        (blocks.DoubleIntegrator(P, V), [V, U + W]),
        (blocks.ThirdOrderVehicle([1, 2, 4], V, a0=1, p0=P), [V, 1 + 0 * V, (U + W - 1) / [[1], [2], [4]]]),
        (blocks.AffinePlant(lambda p, v: -p * v, lambda p, v: 2, P, V), [V, -P * V + 2 * U + W]),
        (blocks.AffinePlant(g=lambda p, v: p, p0=P), [0 * V, P * U + W]),
        (blocks.AffinePlant(g=lambda p, v: [[0, 1], [0, 0]], p0=P), [0 * V, U[:, ::-1] * [1, 0] + W]),
    ],
)
def test_rates_of_the_simple_plants(plant, expected):
    assert_allclose(at_start(driven(plant, 3, u=U, w=W))[0]["block"], expected, atol=1e-14)


def test_a_unicycles_hand_is_a_point_mass_and_its_wheels_do_not_slip():
    heading, speed = np.array([0.3, 2, -1]), np.array([1, 0, -0.5])
    bd = driven(blocks.Unicycle([0.2, 0.5, 1], heading, speed, p0=P), 3, u=U)
    run = covey.simulate(bd, 2, 0.002, record=["block.axle", "block.heading"], rtol=1e-9)
    t, v0 = (
        run.time.values[:, None, None],
        speed[:, None] * np.column_stack([np.cos(heading), np.sin(heading)]),
    )
    assert_allclose(run["block"], np.dstack([P + v0 * t + U * t**2 / 2, v0 + U * t]), atol=1e-6)
    dx, dy = run["block.axle"].differentiate("time", edge_order=2).values.transpose(2, 0, 1)
    assert_allclose(dy * np.cos(run["block.heading"]) - dx * np.sin(run["block.heading"]), 0, atol=2e-4)


def test_a_quadrotor_leans_into_the_wanted_acceleration_as_far_as_its_limits_allow():
    u = np.array([[0, 0, 0], [1, -2, 0.5], [50, 0, 0], [0, 0, 50], [0, 0, -50]])
    run = covey.simulate(driven(blocks.Quadrotor(), 5, u=u), 2, record=["block.tilt"])
    reached = [u[0], u[1], [9.81 * np.tan(0.6), 0, 0], [0, 0, 25 - 9.81], [0, 0, -9.81]]
    assert_allclose(run["block"].diff("time")[-1, :, 3:] / 0.01, reached, atol=1e-4)
    decay, frequency = 20 * 0.9, 20 * np.sqrt(1 - 0.9**2)
    t = run.time
    step = 1 - np.exp(-decay * t) * (np.cos(frequency * t) + decay / frequency * np.sin(frequency * t))
    assert_allclose(run["block.tilt"][:, 2, 1], 0.6 * step, atol=1e-5)


def mixed(kinds=("arm", "cart", "arm"), **changes):
    plants = {"arm": blocks.TwoLinkArm(m1=[1, 2], p0=P[[0, 2]]), "cart": blocks.ThirdOrderVehicle(p0=P[1])}
    return blocks.MixedTeam(kinds, **plants | changes)


def test_each_agent_of_a_mixed_team_moves_as_its_own_plant_does():
    bd = driven(mixed(), 3, u=U, w=W)
    bd.add("arms", blocks.TwoLinkArm(m1=[1, 1, 2], m2=3, p0=P), u="u_in", w="w_in")
    bd.add("carts", blocks.ThirdOrderVehicle(p0=P), u="u_in", w="w_in")
    run = covey.simulate(bd.copy(), 0.5, params={"block.arm.m2": 3}, rtol=1e-9)
    assert_allclose(run["block"][:, ::2], run["arms"][:, ::2], atol=1e-6)
    assert_allclose(run["block"][:, 1], run["carts"][:, 1, :4], atol=1e-6)


@pytest.mark.parametrize(
    ("message", "plant"),
    [
        (r"p0 must have shape \(3, 2\)", lambda: blocks.TwoLinkArm(p0=np.ones((4, 2)))),
        ("m1: expected above 0", lambda: blocks.TwoLinkArm(m1=[1, 0, 1])),
        ("one for each of 3 agents, got 2", lambda: blocks.ThirdOrderVehicle(tau=[1, 2])),
        ("f: expected a function", lambda: blocks.AffinePlant(f=1)),
        (r"f\(p, v\) must have shape \(2,\)", lambda: blocks.AffinePlant(lambda p, v: jnp.ones(3))),
        ("unknown kind 'car'. Did you mean 'cart'", lambda: mixed(["arm", "car", "arm"])),
        ("each of 3 agents, but has 2", lambda: mixed(["arm", "cart"])),
        (
            "arm.m1 must be one number, or one for each of its 1 agents",
            lambda: mixed(["arm", "cart", "cart"]),
        ),
        ("the same axes", lambda: mixed(cart=blocks.Quadrotor(p0=[0, 0, 0]))),
        ("expected a continuous plant", lambda: mixed(cart=blocks.TeamGain())),
    ],
)
def test_bad_plants_are_refused(message, plant):
    refused(message, lambda: loop(graph=chain(3), plant=plant()))
