"""The base classes of plants."""

from typing import Any

import jax.numpy as jnp

from covey.core.component import Array, Component, Port
from covey.core.errors import ModelError
from covey.core.parameters import parameter
from covey.layout import per_row
from covey.modeling.block import ContinuousBlock


def plant_order(block: Component) -> int:
    """How many of [p, v, a] the signals of a block's loop hold."""
    return getattr(block.outer("plant", None), "order", 2)


def loop_axes(block: Component) -> int | None:
    """The size of a position in a block's loop, if the loop has `starts` to tell it."""
    starts = block.outer("starts", None)
    return None if starts is None else (1, 1, *starts.shape[1:])[-1]


def as_function(value: Any, where: str) -> Any:
    if not callable(value):
        raise ModelError(f"{where}: expected a function, got {value!r:.60}")
    return value


class AgentsBlock(ContinuousBlock):
    """A team of agents with any states, whose output holds their positions and then the rates of those."""

    inputs = {"u": "control input", "w": Port("disturbance", default=0.0)}
    outputs = {"x": Port("[p, v]", ("agent", "state"))}
    order = 2
    """How many of [p, v, a] the output holds."""
    units = {"p": "m", "v": "m/s", "u": "m/s²"}
    """The units of the signals of a loop around this plant."""
    axes: int | None = None
    """The size of p, if the physics fixes it."""

    p0: Array = parameter(None, "start positions, one row per agent; the loop's starts by default")

    def follows(self, name: str) -> bool:
        return super().follows(name) or (name == "starts" and self.p0 is self.settings.get("x0") is None)

    def start_positions(self) -> Array:
        """`p0`, or else the loop's `starts`, with one row per agent."""
        if self.p0 is None:
            return per_row(self, self.outer("starts", 0.0), "starts, which stands for p0,", self.axes)
        tells_axes = self.p0.ndim and not (self.p0.shape == (self.agents,) and self.agents != 1)
        return per_row(self, self.p0, "p0", self.axes or (None if tells_axes else loop_axes(self)))

    def like(self, p: Array, **values: Array) -> list[Array]:
        """Each value with one row per agent and one column per axis, as `p` has."""
        rows = (
            per_row(self, a, name, p.shape[1]) if name in self.declared else self.rows(a, name, p.shape[1])
            for name, a in values.items()
        )
        return [jnp.broadcast_to(a, p.shape) for a in rows]


class PlantBlock(AgentsBlock):
    """A team of agents with ṗ = v and v̇ = `acceleration`(p, v, u, w), written for one agent."""

    states = {"p": Port("position", ("agent", "axis")), "v": Port("velocity", ("agent", "axis"))}
    p0 = AgentsBlock.p0  # repeated, so that it comes before v0 among the arguments
    v0: Array = parameter(0.0, "start velocities")

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        """v̇ of one agent, from its position, velocity, input and disturbance."""
        raise ValueError("a plant needs a method acceleration(self, p, v, u, w)")

    def initial(self) -> tuple[Array, ...]:
        p = self.start_positions()
        return p, *self.like(p, v0=self.v0)

    def derivative(self, p: Array, v: Array, u: Array, w: Array) -> tuple[Array, Array]:
        names = self.arguments("acceleration")

        def of_one(agent: PlantBlock, p: Array, *rows: Array) -> Array:
            given = dict(zip("pvuw", (p, *rows), strict=True))
            by_name = given.keys() >= set(names)  # under other names, all four come in order
            a = jnp.asarray(agent.acceleration(*(given[name] for name in (names if by_name else given))))
            if a.size != p.size:
                raise ValueError(f"acceleration must give one value for each of {p.size} axes, got {a.size}")
            return a.reshape(p.shape)

        return v, self.each_agent(of_one, p, v, *self.like(p, u=u, w=w))

    def observe(self, p: Array, v: Array) -> Array:
        return jnp.concatenate([p, v], axis=1)
