"""The parts of a transport delay: a sampled history, and two ways to read it between the ticks."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Port, Scalar
from covey.core.equivalents import Delay
from covey.core.parameters import option, outer, parameter
from covey.modeling.block import FunctionBlock, SampledBlock

AHEAD = 2  # the samples of a window that come after its centre
MOST_VALUES = 100_000_000
ROUNDING = 1e-9
WINDOW: dict[str, Port | str] = {
    "window": Port("four samples in a row", ("sample",)),
    "centre": "when the second of them was taken",
    "step": "the time between them",
}


def _per_row(delay: Array, u: Array) -> Array:
    return jnp.reshape(delay, (-1, *[1] * (jnp.ndim(u) - 1)) if jnp.size(delay) > 1 else ())


class History(SampledBlock):
    """The four samples of u around t − delay, from a ring buffer. Before t = 0, u was as at t = 0."""

    inputs = {"u": "any signal"}
    outputs = WINDOW
    states = {"past": Port("the latest samples", ("sample",))}
    delay: Array = parameter(outer("delay"), "a number, or one per row of u", "s", at_least=0)
    length: int = option(description="how many samples are kept", at_least=4)
    smooth: bool = option(True, "the samples will be interpolated")
    reads_period = True

    def validate(self, duration: float) -> None:
        samples = np.asarray(self.delay / self.period)
        if np.round(samples.max()) > self.length - 2:
            raise ValueError(
                f"it holds {(self.length - 2) * self.period:g} s, too little for a delay of "
                f"{np.max(self.delay):g} s"
            )
        if self.smooth and (short := samples[(samples > 0) & (samples < AHEAD - ROUNDING)]).size:
            raise ValueError(
                f"a delay of {short.min() * self.period:g} s cannot be interpolated from samples "
                f"{self.period:g} s apart; expected a delay of zero or of at least {AHEAD} samples"
            )

    def initial(self, u: Array) -> Array:
        if jnp.size(self.delay) > 1 and jnp.shape(u)[:1] != (len(self.delay),):
            raise ValueError(f"expected one delay, or one for each row of u, got {len(self.delay)}")
        if self.length * jnp.size(u) > MOST_VALUES:
            raise ValueError(
                f"{self.length:,} samples of {jnp.size(u):,} values are more than the {MOST_VALUES:,} "
                "that it can hold; sample less often"
            )
        return jnp.broadcast_to(u, (self.length, *jnp.shape(u)))

    def sample(self, past: Array, u: Array, k: Array) -> tuple[tuple[Scalar, ...], Array]:
        past = jax.lax.dynamic_update_index_in_dim(past, jnp.asarray(u, float), k % self.length, 0)
        centre = k - jnp.round(_per_row(self.delay, u) / self.period).astype(int)
        if self.smooth:  # u has a kink at t = 0, which no window should span
            centre = jnp.maximum(centre, jnp.minimum(1, k - AHEAD))
        wanted = centre + jnp.arange(-1, AHEAD + 1).reshape(-1, *[1] * jnp.ndim(u))
        window = jnp.take_along_axis(past, wanted % self.length, axis=0, mode="clip")
        return (window, centre * self.period, self.period), past


class Interpolation(FunctionBlock):
    """y(t) = u(t − delay), from the cubic through a `History`'s window. A delay of zero passes u on."""

    inputs = {"u": "the signal now", **WINDOW}
    outputs = {"y": "the delayed signal"}
    history_port = "window"
    delay: Array = parameter(outer("delay"), "that of the history", "s", at_least=0)

    def linear_equivalent(self) -> Delay:
        return Delay(self.delay, history="window", is_continuous=True)

    def observe(self, t: Array, u: Array, window: Array, centre: Array, step: Array) -> Array:
        delay = _per_row(self.delay, u)
        s = (jnp.maximum(t - delay, 0.0) - centre) / step
        a, b, c, d = window
        cubic = b + s * (c - b + (s - 1) / 2 * (c - 2 * b + a + (s + 1) / 3 * (d - 3 * c + 3 * b - a)))
        return jnp.where(delay > 0, cubic, u)


class Arrival(FunctionBlock):
    """y = the last of a `History`'s samples that has arrived. The solver stops exactly at each arrival."""

    inputs = WINDOW
    outputs = {"y": "the delayed samples"}
    delay: Array = parameter(outer("delay"), "that of the history", "s", at_least=0)
    interval: Array = parameter(outer("period"), "the period of the history's clock", "s", ndim=0, above=0)

    def linear_equivalent(self) -> Delay:
        return Delay(self.delay, history="window", is_continuous=False)

    def observe(self, since: Array, window: Array, centre: Array, step: Array) -> Array:
        late = (since - _per_row(self.delay, window[0]) - centre) / step + ROUNDING
        return jnp.where(late < 0, window[0], jnp.where(late < 1, window[1], window[2]))

    def next_break(self, since: Array) -> Array:
        arrived = jnp.floor((since - self.delay) / self.interval + ROUNDING)
        return jnp.min((arrived + 1) * self.interval + self.delay)
