"""What a team follows."""

import jax.numpy as jnp

from covey.block import ContinuousBlock
from covey.component import Array, Port
from covey.parameters import parameter


class VanDerPolLeader(ContinuousBlock):
    """ṗ = v, v̇ = −p + μ(1 − p²)v on each axis."""

    outputs = {"x": Port("[p, v]", ("state",))}
    states = {"p": Port("position", ("axis",)), "v": Port("velocity", ("axis",))}
    mu: Array = parameter((0.2, 0.3), "damping: one value, or one per axis", ndim=1)
    p0: Array = parameter((1.0, -1.0), "start position", ndim=1)
    v0: Array = parameter(0.0, "start velocity", ndim=1)

    def validate(self, duration: float) -> None:
        for name in ("mu", "v0"):
            if len(self.settings[name]) not in (1, len(self.p0)):
                raise ValueError(f"{name} has {len(self.settings[name])} axes, but p0 has {len(self.p0)}")

    def initial(self) -> tuple[Array, Array]:
        return self.p0, jnp.broadcast_to(self.v0, self.p0.shape)

    def derivative(self, p: Array, v: Array) -> tuple[Array, Array]:
        return v, -p + self.mu * (1 - p**2) * v

    def observe(self, p: Array, v: Array) -> Array:
        return jnp.concatenate([p, v])
