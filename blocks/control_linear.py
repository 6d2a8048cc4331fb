"""Controllers that are one block. Each takes the loop's signals that it needs, and gives u."""

import jax.numpy as jnp
import numpy as np

from covey.blocks.coupling import position_and_velocity
from covey.core.component import Array, Component, Port
from covey.core.parameters import parameter
from covey.layout import per_entry
from covey.modeling.block import ContinuousBlock, FunctionBlock
from covey.modeling.plant import plant_order

COUPLED = "[e, δ] = H·error"
CONTROL = Port("control input", ("agent", "axis"))
SHORTFALL = Port("what the actuator's limits add to u: negative while they cut a positive u", default=0.0)


def _pd(block: Component, coupled: Array) -> Array:
    e, delta = position_and_velocity(block, coupled)
    return -per_entry(block, "kp", e) * e - per_entry(block, "kd", e) * delta


def _require_velocity(block: Component, kd: Array) -> None:
    if plant_order(block) == 1 and np.any(kd):
        raise ValueError("kd acts on velocities, which a first-order plant does not give; expected kd=0")


class ConsensusPD(FunctionBlock):
    """u = −kp·e − kd·δ"""

    inputs = {"coupled": COUPLED}
    outputs = {"u": CONTROL}
    kp: Array = parameter(description="gain on the position error e", per_entry=True)
    kd: Array = parameter(description="gain on the velocity error δ", per_entry=True)

    def validate(self, duration: float) -> None:
        _require_velocity(self, self.kd)

    def observe(self, coupled: Array) -> Array:
        return _pd(self, coupled)


class ConsensusPID(ContinuousBlock):
    """u = −kp·e − kd·δ − ki ∫ e dt

    While an actuator's limit cuts u, the integral is drawn back at the rate anti_windup·ki/kp.
    """

    inputs = {"coupled": COUPLED, "shortfall": SHORTFALL}
    outputs = {"u": CONTROL}
    states = {"integral": Port("the integral's part of u", ("agent", "axis"))}
    kp: Array = parameter(description="gain on the position error e", per_entry=True)
    ki: Array = parameter(description="gain on the integral of e", per_entry=True)
    kd: Array = parameter(description="gain on the velocity error δ", per_entry=True)
    anti_windup: Array = parameter(
        1.0, "strength of the back-calculation; 0 turns it off", per_agent=True, at_least=0
    )

    def validate(self, duration: float) -> None:
        _require_velocity(self, self.kd)

    def initial(self, coupled: Array) -> Array:
        return jnp.zeros_like(position_and_velocity(self, coupled)[0])

    def derivative(self, coupled: Array, shortfall: Array) -> Array:
        e = position_and_velocity(self, coupled)[0]
        kp, ki = per_entry(self, "kp", e), per_entry(self, "ki", e)
        return self.anti_windup * jnp.abs(ki / jnp.where(kp == 0, 1.0, kp)) * shortfall - ki * e

    def observe(self, integral: Array, coupled: Array) -> Array:
        return integral + _pd(self, coupled)
