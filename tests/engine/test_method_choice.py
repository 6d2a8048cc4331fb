"""The number of steps shows which method the solver has picked."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from odes import ode
from scipy import sparse

import covey
from covey.engine import compiled
from covey.simulation import Job, run_settings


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


@pytest.mark.parametrize(("rate", "methods"), [(1, ["Tsit5"]), (1e6, ["Tsit5", "ROS34PW2"])])
def test_only_the_methods_that_a_run_uses_are_compiled(rate, methods, monkeypatch):
    asked, machine_for = [], compiled.machine_for
    monkeypatch.setattr(
        compiled, "machine_for", lambda *args: asked.append(args[-1].method) or machine_for(*args)
    )
    run = covey.simulate(ode(lambda t, x, rate: rate * (jnp.sin(t) - x), [0], rate=rate), 20)
    assert asked == methods == run.attrs["methods"].split(", ")


@pytest.mark.parametrize("shape", [(300,), (18, 18)], ids=str)
def test_a_field_in_any_order_is_solved_within_its_band(shape):
    """The heat equation on a rod and on a plate, with the cells shuffled."""
    steps = [sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) for n in shape]
    rng = np.random.default_rng(0)
    order = rng.permutation(np.prod(shape))
    A = 3e3 * functools.reduce(sparse.kronsum, steps).toarray()[np.ix_(order, order)]
    bd = ode(lambda t, x, A: A @ x + jnp.cos(t), start := rng.random(len(A)), A=A)
    job = Job(bd, None, settings := run_settings(bd, 3, 0.5), signals=["ode.x"], solver="ROS34PW2")
    rates, modes = np.linalg.eigh(A)
    t, forced = np.arange(7)[:, None] / 2, modes.sum(axis=0) / (1 + rates**2)
    exact = (
        (start @ modes + forced * rates) * np.exp(rates * t) + forced * (np.sin(t) - rates * np.cos(t))
    ) @ modes.T
    assert_allclose(job.run(settings, lambda t: None).columns[0], exact, atol=1e-6)
    assert job.runner.variant.band.width == (1 if len(shape) == 1 else pytest.approx(18, abs=2))
