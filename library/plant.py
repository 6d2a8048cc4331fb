"""The base class of second-order plants."""

import jax.numpy as jnp

from covey.block import ContinuousBlock
from covey.component import Array, Port
from covey.parameters import parameter


class PlantBlock(ContinuousBlock):
    """A team of agents with ṗ = v and v̇ = `acceleration`(p, v, u, w), written for one agent."""

    inputs = {"u": "control input", "w": Port("disturbance", default=0.0)}
    outputs = {"x": Port("[p, v]", ("agent", "state"))}
    states = {"p": Port("position", ("agent", "axis")), "v": Port("velocity", ("agent", "axis"))}
    order = 2
    """How many of [p, v, a] the output holds."""
    units = {"p": "m", "v": "m/s", "u": "m/s²"}
    """Of the signals of a loop around this plant."""
    axes: int | None = None
    """The size of p, if the physics fixes it."""

    p0: Array = parameter(None, "start positions, one row per agent; the loop's starts by default")
    v0: Array = parameter(0.0, "start velocities")

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        raise ValueError("a plant needs a method acceleration(self, p, v, u, w)")

    def initial(self) -> tuple[Array, Array]:
        p = self.rows(self.outer("starts", 0.0) if self.p0 is None else self.p0, "p0", self.axes)
        return p, jnp.broadcast_to(self.rows(self.v0, "v0", p.shape[1]), p.shape)

    def derivative(self, p: Array, v: Array, u: Array, w: Array) -> tuple[Array, Array]:
        u, w = (jnp.broadcast_to(self.rows(a, name, p.shape[1]), p.shape) for a, name in ((u, "u"), (w, "w")))
        return v, self.each_agent(lambda agent, *rows: jnp.asarray(agent.acceleration(*rows)), p, v, u, w)

    def observe(self, p: Array, v: Array) -> Array:
        return jnp.concatenate([p, v], axis=1)
