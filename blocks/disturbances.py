"""Disturbances that act on the plant."""

import jax.numpy as jnp

from covey.block import SourceBlock
from covey.component import Array
from covey.parameters import parameter


class SinusoidalDisturbance(SourceBlock):
    """w = amplitude·sin(frequency·t + phase). Each is a number, one per axis, or one row per agent."""

    outputs = {"w": "the disturbance"}
    amplitude: Array = parameter(1.0, "amplitude")
    frequency: Array = parameter(1.0, "angular frequency", "rad/s")
    phase: Array = parameter(0.0, "phase", "rad")

    def observe(self, t: Array) -> Array:
        return self.amplitude * jnp.sin(self.frequency * t + self.phase)
