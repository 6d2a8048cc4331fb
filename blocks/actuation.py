"""What lies between a control law and its plant."""

import jax.numpy as jnp
import numpy as np

from covey.block import FunctionBlock, SampledBlock
from covey.component import Array
from covey.parameters import parameter


class Saturation(FunctionBlock):
    """y = u, clipped to [lower, limit]."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the limited signal"}
    limit: Array = parameter(1.0, "the largest output", per_agent=True, finite=False)
    lower: Array = parameter(None, "the smallest output; −limit by default", per_agent=True, finite=False)

    @property
    def _floor(self) -> Array:
        return -self.limit if self.lower is None else self.lower

    def validate(self, duration: float) -> None:
        if np.any(self._floor > self.limit):
            raise ValueError(
                f"limit must not lie below lower, got {self.limit.ravel()} and {self._floor.ravel()}"
            )

    def observe(self, u: Array) -> Array:
        return jnp.clip(u, self._floor, self.limit)


class ZeroOrderHold(SampledBlock):
    """y(t) = u(k·period), from sample k until the next. It starts from u(0)."""

    inputs = {"u": "any signal"}
    outputs = {"y": "its last sample"}

    def observe(self, u: Array) -> Array:
        return u
