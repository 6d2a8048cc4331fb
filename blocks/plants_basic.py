"""Teams of agents."""

from collections.abc import Callable

import jax.numpy as jnp

from covey.core.component import Array, Port
from covey.core.parameters import option, parameter
from covey.modeling.plant import AgentsBlock, PlantBlock, as_function


class SingleIntegrator(AgentsBlock):
    """ṗ = u + w"""

    states = {"p": Port("position", ("agent", "axis"))}
    order = 1
    units = {"p": "m", "u": "m/s"}

    def initial(self) -> Array:
        return self.start_positions()

    def derivative(self, p: Array, u: Array, w: Array) -> Array:
        u, w = self.like(p, u=u, w=w)
        return u + w

    def observe(self, p: Array) -> Array:
        return p


class DoubleIntegrator(PlantBlock):
    """p̈ = u + w"""

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        return u + w


class AffinePlant(PlantBlock):
    """ṗ = v, v̇ = f(p, v) + g(p, v)·u + w, from `jax.numpy` functions of one agent."""

    f: Callable[..., Array] = option(None, "f(p, v), the drift; zero by default", convert=as_function)
    g: Callable[..., Array] = option(
        None, "g(p, v): a number, one per axis, or a matrix; one by default", convert=as_function
    )

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        f = jnp.asarray(0.0 if self.f is None else self.f(p, v)).squeeze()
        g = jnp.asarray(1.0 if self.g is None else self.g(p, v)).squeeze()
        for name, value, shapes in (("f", f, [p.shape]), ("g", g, [p.shape, p.shape * 2])):
            if value.shape not in ((), *shapes):
                raise ValueError(
                    f"{name}(p, v) must have shape {' or '.join(map(str, shapes))}, not {value.shape}"
                )
        return f + (g @ u if g.ndim == 2 else g * u) + w


class TwoLinkArm(PlantBlock):
    """Planar arms with a point mass at the end of each link: M(q)q̈ + C(q, q̇) + G(q) + w = u (78).

    p holds the two joint angles in rad, and u the torques in N·m.
    """

    axes = 2
    units = {"p": "rad", "v": "rad/s", "u": "N·m"}
    m1: Array = parameter(0.8, "mass at the end of the first link", "kg", per_agent=True, above=0)
    m2: Array = parameter(1.7, "mass at the end of the second link", "kg", per_agent=True, above=0)
    l1: Array = parameter(1.0, "length of the first link", "m", per_agent=True, above=0)
    l2: Array = parameter(1.0, "length of the second link", "m", per_agent=True, above=0)
    g: Array = parameter(9.8, "gravity", "m/s²", per_agent=True)

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        cross, M22 = self.m2 * self.l1 * self.l2, self.m2 * self.l2**2
        M12 = M22 + cross * jnp.cos(p[1])
        M11 = (self.m1 + self.m2) * self.l1**2 + 2 * M12 - M22
        spin = cross * jnp.sin(p[1])
        G2 = self.g * self.m2 * self.l2 * jnp.cos(p[0] + p[1])
        G1 = self.g * (self.m1 + self.m2) * self.l1 * jnp.cos(p[0]) + G2
        torque1 = u[0] - w[0] + spin * (2 * v[0] + v[1]) * v[1] - G1
        torque2 = u[1] - w[1] - spin * v[0] ** 2 - G2
        return jnp.stack([M22 * torque1 - M12 * torque2, M11 * torque2 - M12 * torque1]) / (
            M11 * M22 - M12**2
        )
