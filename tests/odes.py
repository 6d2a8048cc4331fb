"""Differential equations as a user writes them, and their solutions by other means than covey."""

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm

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


def by_exponential(A, x0, times):
    """The solution of ẋ = A·x at evenly spaced times from zero."""
    step, states = expm(np.asarray(A, float) * times[1]), [np.asarray(x0, float)]
    for _ in times[1:]:
        states.append(step @ states[-1])
    return np.array(states)


def slopes(bd, T, metric, dt=0.01):
    """The derivatives of a metric of an `ode`'s samples by each of its numbers."""
    wrt = [f"ode.{name}" for name in bd["ode"].declared if name not in ("x0", "clock")]
    found = covey.gradient(bd, T, dt, metric=lambda run: metric(run["ode.x"].data), wrt=wrt, record="ode.x")
    return {path.removeprefix("ode."): slope for path, slope in found.slopes.items()}
