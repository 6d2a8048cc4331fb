"""Disturbances that act on the plant."""

import jax.numpy as jnp

from covey.core.component import Array
from covey.core.parameters import parameter
from covey.layout import per_row
from covey.modeling.block import SourceBlock
from covey.modeling.plant import loop_axes


class SinusoidalDisturbance(SourceBlock):
    """w = amplitude·sin(frequency·t + phase). Each is a number, one per axis, or one row per agent."""

    outputs = {"w": "the disturbance"}
    amplitude: Array = parameter(1.0, "amplitude")
    frequency: Array = parameter(1.0, "angular frequency", "rad/s")
    phase: Array = parameter(0.0, "phase", "rad")

    def validate(self, duration: float) -> None:
        for name in ("amplitude", "frequency", "phase"):
            if self.settings[name].shape == (self.agents,):
                per_row(self, self.settings[name], name, loop_axes(self) or self.agents)

    def observe(self, t: Array) -> Array:
        return self.amplitude * jnp.sin(self.frequency * t + self.phase)
