"""Disturbances that act on the plant."""

import contextlib

import jax.numpy as jnp

from covey.core.component import Array
from covey.core.parameters import parameter
from covey.layout import per_row
from covey.modeling.block import FunctionBlock, SourceBlock
from covey.modeling.plant import loop_axes, plant_order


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


class DisturbanceRows(FunctionBlock):
    """A disturbance as the plant takes it, with one row per agent. A shape that has no such rows is kept."""

    inputs = {"w": "the disturbance", "x": "the agents' states"}
    outputs = {"rows": "the disturbance on each agent"}

    def observe(self, w: Array, x: Array) -> Array:
        axes = jnp.atleast_1d(x).shape[-1] // plant_order(self)
        with contextlib.suppress(ValueError):  # a plant of the user's may take any shape
            return self.rows(w, "w", getattr(self.outer("plant", None), "disturbance_count", axes))
        return w
