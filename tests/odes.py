"""Differential equations as a user writes them, and their solutions by other means than covey."""

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import covey


def ode(f, x0, **numbers):
    """A diagram for ẋ = f(t, x, **numbers). They and x0 are parameters, so that they share one program."""

    def initial(self):
        return self.x0

    def derivative(self, t, x):
        return jnp.asarray(f(t, x, **{name: getattr(self, name) for name in names}))

    names, ports = tuple(numbers), {"x": "the state"}
    parameters = {name: covey.parameter(description=name) for name in ("x0", *names)}
    body = {"outputs": ports, "states": ports, "initial": initial, "derivative": derivative}
    bd = covey.Diagram()
    bd.add("ode", type("Ode", (covey.ContinuousBlock,), body | parameters)(x0=x0, **numbers))
    return bd


def run(bd, T, dt=0.01, **changes):
    """The times, and the states in a row for each, of an `ode` with some of its numbers changed."""
    params = {f"ode.{name}": value for name, value in changes.items()}
    x = covey.simulate(bd, T, dt, params=params, signals=["ode.x"])["ode.x"]
    return x["time"].values, x.values.reshape(len(x), -1)


def solve(f, x0, T, dt=0.01):
    return run(ode(f, x0), T, dt)


def by_scipy(f, x0, times, method="DOP853", rtol=1e-12, atol=1e-14, **options):
    solution = solve_ivp(
        f, times[[0, -1]], np.array(x0, float), method, times, rtol=rtol, atol=atol, **options
    )
    assert solution.success, solution.message
    return solution.y.T
