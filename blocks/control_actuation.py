"""What lies between a control law and its plant."""

import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.core.parameters import parameter
from covey.layout import per_entry
from covey.modeling.block import FunctionBlock, SampledBlock


class Saturation(FunctionBlock):
    """y = u, clipped to [lower, limit]."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the limited signal"}
    limit: Array = parameter(1.0, "the largest output", per_entry=True, finite=False)
    lower: Array = parameter(None, "the smallest output; −limit by default", per_entry=True, finite=False)

    def validate(self, duration: float) -> None:
        lower, limit = -self.limit if self.lower is None else self.lower, self.limit
        # Laid out differently, any entry of one may meet any of the other.
        if np.any(lower > limit) if lower.shape == limit.shape else lower.max() > limit.min():
            raise ValueError(f"limit must not lie below lower, got {limit.tolist()} and {lower.tolist()}")

    def observe(self, u: Array) -> Array:
        limit = per_entry(self, "limit", u)
        return jnp.clip(u, -limit if self.lower is None else per_entry(self, "lower", u), limit)


class ZeroOrderHold(SampledBlock):
    """y(t) = u(k·period), from sample k until the next. It starts from u(0)."""

    inputs = {"u": "any signal"}
    outputs = {"y": "its last sample"}

    def observe(self, u: Array) -> Array:
        return u
