"""What a team follows. Each leader gives as many of [p, v, a] as the loop's plant does."""

import jax.numpy as jnp

from covey.core.component import Array, Port
from covey.core.parameters import parameter
from covey.modeling.block import ContinuousBlock, SourceBlock
from covey.modeling.plant import loop_axes, plant_order


class ConstantLeader(SourceBlock):
    """p = p0 + v·t: a leader at rest, or at a constant velocity."""

    outputs = {"x": Port("[p, v]", ("state",))}
    p0: Array = parameter(0.0, "start position: one value, or one per axis", ndim=1)
    v: Array = parameter(0.0, "velocity: one value, or one per axis", ndim=1)

    def validate(self, duration: float) -> None:
        if len({len(self.p0), len(self.v)} - {1}) > 1:
            raise ValueError(f"v has {len(self.v)} axes, but p0 has {len(self.p0)}")

    def observe(self, t: Array) -> Array:
        p = self.p0 + self.v * t
        if len(p) == 1:
            p = jnp.repeat(p, loop_axes(self) or 1)
        rates = [jnp.broadcast_to(self.v, p.shape), *[jnp.zeros_like(p)] * plant_order(self)]
        return jnp.concatenate([p, *rates][: plant_order(self)])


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
        return jnp.concatenate([p, *self.derivative(p, v)][: plant_order(self)])
