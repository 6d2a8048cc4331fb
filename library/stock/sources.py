"""bdsim's sources. Those that jump pick their branch by `since`, so that no step straddles the jump."""

from __future__ import annotations

import bdsim
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Scalar
from covey.core.errors import NotCompilable
from covey.core.parameters import option
from covey.stock.base import Stock, number


def _require_arrays(*values: object) -> None:
    if any(isinstance(value, list | tuple) for value in values):
        raise NotCompilable("its signal is a Python list")


class Constant(Stock):
    value: Array = number("the output")

    def __init__(self, block: bdsim.Block) -> None:
        _require_arrays(block.value)
        super().__init__(block)

    def observe(self) -> Array:
        return self.value


class Time(Stock):
    def observe(self, t: Array) -> Array:
        return t


class Delayed(Stock):
    T: Array = number("the time at which it starts")
    off: Array = number("the output until then")

    def next_break(self, since: Array) -> Array:
        return jnp.where(since >= self.T, jnp.inf, self.T)


class Step(Delayed):
    on: Array = number("the output from then on")

    def __init__(self, block: bdsim.Block) -> None:
        _require_arrays(block.on)
        super().__init__(block)

    def observe(self, since: Array) -> Array:
        return jnp.where(since >= self.T, self.on, self.off)


class Ramp(Delayed):
    slope: Array = number("the rate from then on")

    def observe(self, t: Array, since: Array) -> Array:
        return self.off + self.slope * jnp.where(since >= self.T, t - self.T, 0.0)


class Piecewise(Stock):
    t: Array = number("the times of the jumps")
    y: Array = number("the output from each of them on")

    def __init__(self, block: bdsim.Block) -> None:
        _require_arrays(*block.y)
        super().__init__(block)

    def observe(self, since: Array) -> Array:
        # Before its first time, bdsim gives the last value, as index -1 does here.
        return jnp.asarray(self.y)[jnp.sum(since >= self.t) - 1]

    def next_break(self, since: Array) -> Array:
        return jnp.where(since >= self.t, jnp.inf, self.t).min()


class Wave(Stock):
    freq: Array = number("frequency")
    phase: Array = number("delay, in cycles")
    amplitude: Array = number("half the range")
    offset: Array = number("the middle of the range")
    unit: str = option(description="of the frequency")

    @property
    def hertz(self) -> Array:
        return self.freq if self.unit == "Hz" else self.freq / (2 * np.pi)

    def fraction(self, t: Array) -> Array:
        """How much of its cycle the wave has been through."""
        cycles = t * self.hertz - self.phase
        return cycles - jnp.floor(cycles)

    def next_of(self, since: Array, *fractions: Scalar) -> Array:
        """When the wave next passes one of these fractions of its cycle."""
        ahead = jnp.array(fractions) - self.fraction(since)
        # The floor keeps time moving where rounding has left `since` just short of the edge.
        return since + jnp.maximum(jnp.where(ahead > 0, ahead, ahead + 1).min(), 1e-15) / self.hertz

    def validate(self, duration: float) -> None:
        if not self.freq > 0 and self.has("next_break"):
            raise ValueError(f"expected a positive freq, got {self.freq:g}")


class Sine(Wave):
    def observe(self, t: Array) -> Array:
        return self.amplitude * jnp.sin(2 * np.pi * (t * self.hertz - self.phase)) + self.offset


class Square(Wave):
    duty: Array = number("the fraction of a cycle for which it is high")

    def observe(self, since: Array) -> Array:
        return jnp.where(self.fraction(since) < self.duty, self.amplitude, -self.amplitude) + self.offset

    def next_break(self, since: Array) -> Array:
        return self.next_of(since, self.duty, 1.0)


class Triangle(Wave):
    def observe(self, t: Array) -> Array:
        f = 4 * self.fraction(t)
        return self.amplitude * jnp.where(f < 1, f, jnp.where(f < 3, 2 - f, f - 4)) + self.offset

    def next_break(self, since: Array) -> Array:
        return self.next_of(since, 0.25, 0.75)


def waveform(block: bdsim.Block) -> Stock:
    return {"sine": Sine, "square": Square, "triangle": Triangle}[block.wave](block)
