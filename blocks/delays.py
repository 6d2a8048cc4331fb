"""The parts of a transport delay: a sampled history, and two ways to read it between the ticks."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.block import FunctionBlock, SampledBlock
from covey.component import Array
from covey.parameters import option, outer, parameter

NEWEST = 2  # the cubic needs this many samples beyond the one nearest to the delayed time
ROUNDING = 1e-9


class History(SampledBlock):
    """The four samples of u around t − delay, from a ring buffer. Before t = 0, u was as at t = 0."""

    inputs = {"u": "any signal"}
    outputs = {
        "window": "samples m − 1 .. m + 2, where sample m is the nearest to t − delay",
        "due": "when sample m, delayed, arrives",
        "step": "the time between the samples",
    }
    states = {"past": "the latest samples"}
    delay: Array = parameter(outer("delay"), "a number, or a column with one per row of u", "s", at_least=0)
    length: int = option(description="how many samples are kept", at_least=4)
    smooth: bool = option(True, "the samples will be interpolated")

    def validate(self, duration: float) -> None:
        samples = np.asarray(self.delay / self.period)
        if np.round(samples.max()) > self.length - 2:
            raise ValueError(
                f"it holds {(self.length - 2) * self.period:g} s, too little for a delay of {np.max(self.delay):g} s"
            )
        if self.smooth and (short := samples[(samples > 0) & (samples < NEWEST - ROUNDING)]).size:
            raise ValueError(
                f"a delay of {short.min() * self.period:g} s cannot be interpolated from samples "
                f"{self.period:g} s apart; expected a delay of zero or of at least {NEWEST} samples"
            )

    def initial(self, u: Array) -> Array:
        if jnp.size(self.delay) > 1 and jnp.shape(u)[:1] != (len(self.delay),):
            raise ValueError(f"expected one delay, or one for each row of u, got {len(self.delay)}")
        return jnp.broadcast_to(u, (self.length, *jnp.shape(u)))

    def sample(self, past: Array, u: Array, k: Array, t: Array) -> tuple[tuple[Array, ...], Array]:
        past = jax.lax.dynamic_update_index_in_dim(past, jnp.asarray(u, float), k % self.length, 0)
        delay = _per_row(self.delay, u)
        back = jnp.round(delay / self.period)
        wanted = k - back.astype(int) + jnp.arange(-1, 3).reshape(-1, *[1] * jnp.ndim(u))
        window = jnp.take_along_axis(past, wanted % self.length, axis=0, mode="clip")
        return (window, t - back * self.period + delay, self.period), past


def _per_row(delay: Array, u: Array) -> Array:
    return jnp.reshape(delay, (-1, *[1] * (jnp.ndim(u) - 1)) if jnp.ndim(u) else ())


class Interpolation(FunctionBlock):
    """y(t) = u(t − delay), from the cubic through a `History`'s window. A delay of zero passes u on."""

    inputs = {
        "u": "the signal now",
        "window": "four samples",
        "due": "when the second applies",
        "step": "their spacing",
    }
    outputs = {"y": "the delayed signal"}
    delay: Array = parameter(outer("delay"), "that of the history", "s", at_least=0)

    def observe(self, t: Array, u: Array, window: Array, due: Array, step: Array) -> Array:
        s = (t - due) / step
        a, b, c, d = window
        cubic = b + s * (c - b + (s - 1) / 2 * (c - 2 * b + a + (s + 1) / 3 * (d - 3 * c + 3 * b - a)))
        return jnp.where(_per_row(self.delay, u) > 0, cubic, u)


class Arrival(FunctionBlock):
    """y = the last of a `History`'s samples that has arrived. The solver stops exactly at each arrival."""

    inputs = {"window": "four samples", "due": "when the second arrives", "step": "their spacing"}
    outputs = {"y": "the delayed samples"}
    delay: Array = parameter(outer("delay"), "that of the history", "s", at_least=0)
    interval: Array = parameter(outer("period"), "the period of the history's clock", "s", ndim=0, above=0)

    def observe(self, since: Array, window: Array, due: Array, step: Array) -> Array:
        late = (since - due) / step + ROUNDING
        return jnp.where(late < 0, window[0], jnp.where(late < 1, window[1], window[2]))

    def next_break(self, since: Array) -> Array:
        arrived = jnp.floor((since - self.delay) / self.interval + ROUNDING)
        return jnp.min((arrived + 1) * self.interval + self.delay)
