"""Linear, time-invariant blocks that take the place of delays and of a network's parts in an analysis."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component, Port
from covey.core.parameters import option, parameter

ORDER = 10
REACH = 10.0  # up to this |s·delay| the approximant of a delay is right to three digits


def _per_row(value: Array, u: Array) -> Array:
    return jnp.reshape(value, (-1, *[1] * (jnp.ndim(u) - 1)) if jnp.size(value) > 1 else ())


class Wire(Component):
    """y = u"""

    inputs = {"u": "any signal"}
    outputs = {"y": "the same"}

    def observe(self, u: Array) -> Array:
        return u


class Pade(Wire):
    """Padé's approximant of a delay, with the Legendre coefficients of the input's recent past as states."""

    states = {"past": "the coefficients"}
    delay: Array = parameter(description="a number, or one per row of u", unit="s")

    def initial(self, u: Array) -> Array:
        return jnp.asarray(u)[..., None] * np.eye(ORDER)[0]

    def derivative(self, past: Array, u: Array) -> Array:
        i, j = np.indices((ORDER, ORDER))
        A = (2 * i + 1) * np.where(i < j, -1, (-1.0) ** (i - j + 1))
        # The states of a row without delay are idle, and must not be the slowest.
        delay = jnp.where(self.delay > 0, self.delay, jnp.max(self.delay))
        return (past - self.initial(u)) @ A.T / _per_row(delay, past)

    def observe(self, past: Array, u: Array) -> Array:  # type: ignore[override]
        return jnp.where(_per_row(self.delay, u) > 0, past.sum(axis=-1), u)


class Shift(Wire):
    """y[k] = u[k − samples]"""

    states = {"past": "the last inputs, the newest first"}
    samples: tuple[int, ...] = option(description="one count, or one per row of u")

    def initial(self, u: Array) -> Array:
        return jnp.repeat(jnp.asarray(u)[..., None], max(self.samples), axis=-1)

    def sample(self, past: Array, u: Array) -> tuple[Array, Array]:
        line = jnp.concatenate([jnp.asarray(u)[..., None], past], axis=-1)
        wanted = _per_row(np.array(self.samples), line) == np.arange(line.shape[-1])
        return (line * wanted).sum(axis=-1), line[..., :-1]


class IdealCoupling(Component):
    """coupled = H·error"""

    inputs = {"error": "each agent's error, as the others get it", "mode": "which graph is in force"}
    outputs = {"coupled": "H·error"}

    def observe(self, error: Array, mode: Array) -> Array:
        return self.outer("graph").couple(error, mode)


class Arrivals(Component):
    """Each link's chance to deliver a message. A mean-square test varies it."""

    inputs = {"u": "one row per link"}
    outputs = {"came": Port("a column with the chances", ("edge", ""))}
    loss: Array = parameter(description="a probability, or a column with one per link")

    def observe(self, u: Array) -> Array:
        return jnp.broadcast_to(1 - self.loss, (len(u), 1))


class LossyLinks(Component):
    """Packet loss with the arrivals as a signal, in which the loop's map over one sample is affine."""

    inputs = {"u": "one row per link", "came": "1 where a message arrives"}
    outputs = {"y": Port("the last message", ("edge", "")), "live": Port("1 where it is used", ("edge", ""))}
    states = {"last": Port("the last message", ("edge", ""))}
    holds: bool = option(description="keep the last message, or else drop the link")

    def initial(self, u: Array) -> Array:
        return u

    def sample(self, last: Array, u: Array, came: Array) -> tuple[tuple[Array, Array], Array]:
        y = last + came * (u - last) if self.holds else u
        return (y, jnp.ones_like(came) if self.holds else came), y
