"""Controllers that are one block. Each takes the loop's signals that it needs, and gives u."""

from covey.block import FunctionBlock
from covey.blocks.coupling import halves
from covey.component import Array, Port
from covey.parameters import parameter


class ConsensusPD(FunctionBlock):
    """u = −kp·e − kd·δ"""

    inputs = {"coupled": "[e, δ] = H·error"}
    outputs = {"u": Port("control input", ("agent", "axis"))}
    kp: Array = parameter(description="gain on the position error e", per_agent=True)
    kd: Array = parameter(description="gain on the velocity error δ", per_agent=True)

    def observe(self, coupled: Array) -> Array:
        e, delta = halves(coupled, "coupled")
        return -self.kp * e - self.kd * delta
