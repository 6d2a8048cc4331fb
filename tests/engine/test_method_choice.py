"""The number of steps shows which method the solver has picked."""

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from odes import ode

import covey


def lagging(t, x, stiff_from, stiff_until):
    """x₀ = x₂ = cos t, whatever the rate at which x₂ is drawn to it."""
    window = (jnp.tanh(5 * (t - stiff_from)) - jnp.tanh(5 * (t - stiff_until))) / 2
    return [x[1], -x[0], 1e6**window * (jnp.cos(t) - x[2]) - jnp.sin(t)]


def steps(stiff_from, stiff_until):
    bd = ode(lagging, [1, 0, 1], stiff_from=stiff_from, stiff_until=stiff_until)
    run = covey.simulate(bd, 200, 0.1, signals=["ode.x"])
    assert_allclose(run["ode.x"][:, ::2].T, [np.cos(run.time)] * 2, atol=1e-3)
    return run.attrs["steps"]


def test_a_gentle_problem_takes_steps_of_high_order():
    assert steps(300, 400) < 3000  # the third-order stiff method needs over 7,000


def test_a_stiff_stretch_costs_steps_only_while_it_lasts():
    # An explicit method would need a million steps for that stretch.
    assert steps(10, 15) < 5000


def test_a_problem_may_start_stiff_and_turn_gentle():
    assert steps(-10, 5) < 5000
