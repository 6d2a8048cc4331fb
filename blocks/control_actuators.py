"""Actuators with a state, and the signal that anti-windup needs."""

import jax.numpy as jnp
import numpy as np

from covey.blocks.control_actuation import Saturation
from covey.core.component import Array, Port
from covey.core.parameters import parameter
from covey.layout import per_entry
from covey.modeling.block import ContinuousBlock, FunctionBlock


class Actuator(ContinuousBlock):
    """ẏ = clip((clip(u, ±limit) − y)/lag, ±rate): a saturation, a lag and a rate limit."""

    inputs = {"u": "the command"}
    outputs = {"y": Port("the applied input", ("agent", "axis"))}
    states = {"y": Port("the applied input", ("agent", "axis"))}
    limit: Array = parameter(np.inf, "the largest |y|", per_entry=True, above=0, finite=False)
    rate: Array = parameter(np.inf, "the largest |ẏ|", per_entry=True, above=0, finite=False)
    lag: Array = parameter(1e-6, "time constant; the default is next to none", "s", per_entry=True, above=0)
    y0: Array = parameter(0.0, "the applied input at the start", per_entry=True)
    any_timing = reads_period = True

    def _target(self, u: Array) -> Array:
        limit = per_entry(self, "limit", u)
        return jnp.clip(u, -limit, limit)

    def _towards(self, y: Array, u: Array, speed: Array) -> Array:
        rate = per_entry(self, "rate", u)
        return jnp.clip(speed * (self._target(u) - y), -rate, rate)

    def initial(self, u: Array) -> Array:
        return self._target(per_entry(self, "y0", u) + jnp.zeros_like(u))

    def derivative(self, y: Array, u: Array) -> Array:
        return self._towards(y, u, 1 / per_entry(self, "lag", u))

    def update(self, y: Array, u: Array) -> Array:
        # Forward Euler would be unstable for a lag shorter than the period.
        speed = -jnp.expm1(-self.period / per_entry(self, "lag", u)) / self.period
        return y + self.period * self._towards(y, u, speed)

    def shortfall(self, u: Array, y: Array) -> Array:
        """The command that a plain lag would need to move as this does, less u. Zero within the limits."""
        return y + per_entry(self, "lag", u) * self.derivative(y, u) - u


class Shortfall(FunctionBlock):
    """What the limits of the loop's actuator add to the command, which anti-windup feeds back.

    For a saturation that is applied − command. Any other actuator tells it by a method
    `shortfall(command, applied)`, or else counts as unlimited: a lag or a delay is no windup.
    """

    inputs = {"command": "the controller's output", "applied": "the actuator's output"}
    outputs = {"shortfall": Port("what the limits add to the command", ("agent", "axis"))}

    def observe(self, command: Array, applied: Array) -> Array:
        actuator = self.outer("actuator", None)
        if isinstance(actuator, Saturation):
            return applied - command
        own = getattr(type(actuator), "shortfall", None)
        return own(actuator, command, applied) if callable(own) else jnp.zeros_like(command)
