"""From the agents' states to what each of them knows: its errors relative to those it hears."""

from typing import Any

import jax.numpy as jnp

from covey.blocks.modes import MODE, MODE_INPUT, listed, require_agreement, require_agreement_in
from covey.core.component import Array, Component, Port
from covey.core.parameters import option, outer, parameter
from covey.graph.graph import as_graph
from covey.layout import per_row
from covey.modeling.block import FunctionBlock, SourceBlock
from covey.modeling.plant import plant_order


def position_and_velocity(block: Component, x: Array, name: str = "coupled") -> tuple[Array, Array]:
    """The first two parts of a team signal. A first-order plant's velocity counts as zero."""
    order = plant_order(block)
    if jnp.ndim(x) != 2 or x.shape[1] % order:
        raise ValueError(f"{name} must have shape (agents, {order}n), positions then their rates")
    p, *rates = jnp.split(x, order, axis=1)
    return p, rates[0] if rates else jnp.zeros_like(p)


class FormationError(FunctionBlock):
    """error_i = x_i − leader − [d_i, ḋ_i], where the rates of the offsets are zero unless they are given."""

    inputs = {
        "x": "the agents' states",
        "leader": Port("the leader's state", default=0.0),
        "offsets": Port("each agent's place d_i relative to the leader", default=0.0),
    }
    outputs = {"error": Port("each agent's distance from its place", ("agent", "state"))}

    def observe(self, x: Array, leader: Array, offsets: Array) -> Array:
        x = self.rows(x, "x")
        width, order = x.shape[1], getattr(self.outer("plant", None), "order", None)
        leader = leader[0] if jnp.shape(leader) == (1, width) else leader
        if jnp.shape(leader) not in ((), (width,)):
            raise ValueError(f"the leader must have the {width} states that each agent has")
        if not jnp.ndim(offsets):
            return x - leader - offsets * (jnp.arange(width) < width // (order or width))
        offsets = self.rows(offsets, "offsets")
        columns, axes = offsets.shape[1], width // (order or 1)
        # Where the shape block tells, a wrong number of axes cannot pass for rates.
        fitting = {None: (axes, 2 * axes, width), False: (axes,), True: (width,)}
        gives_rates = getattr(self.outer("shape", None), "gives_rates", None)
        if columns > width or (order and columns not in fitting[gives_rates]):
            raise ValueError(f"offsets must have one column for each of the plant's {axes} axes")
        return x - leader - jnp.pad(offsets, ((0, 0), (0, width - columns)))


class FixedOffsets(SourceBlock):
    """A formation whose shape does not change."""

    outputs = {"offsets": Port("each agent's place relative to the leader", ("agent", "axis"))}
    gives_rates = False
    d: Array = parameter(outer("offsets"), "one row per agent")

    def observe(self) -> Array:
        return per_row(self, self.d, "offsets")


class CouplingBlock(FunctionBlock):
    """A block that sums over the edges of a graph, which must let the team agree."""

    outputs = {"coupled": Port("H·error", ("agent", "state"))}
    graph: Any = parameter(outer("graph"), "a graph, or a list with one per mode", convert=as_graph)
    allow_unreached: bool = option(outer("allow_unreached", False), "run even if some agents are cut off")
    leaderless: bool = option(outer("leaderless", False), "the team agrees among itself, without a leader")

    def validate(self, duration: float) -> None:
        if self.leaderless and self.graph.pinning.any():
            pinned = tuple(label for label, b in zip(self.graph.labels, self.graph.pinning, strict=True) if b)
            raise ValueError(f"there is no leader, but the graph pins {listed(pinned)} to one")
        if not self.allow_unreached:
            when = " in any mode, not even over time" if len(self.graph.modes) > 1 else ""
            require_agreement(self.graph, self.leaderless, when)


class GraphCoupling(CouplingBlock):
    """coupled = H·error, with H = L + diag(b) of the graph in force (7, 8).

    Row i is Σ_j a_ij(error_i − error_j) + b_i·error_i, which needs only what agent i hears.
    """

    inputs = {"error": "each agent's error", "mode": MODE_INPUT}

    def observe(self, error: Array, mode: Array) -> Array:
        if jnp.ndim(error) != 2 or len(error) != self.graph.size:
            raise ValueError(f"error must have one row for each of the graph's {self.graph.size} agents")
        return self.graph.couple(error, mode)


class Split(FunctionBlock):
    """The position and velocity parts of a state or an error. A first-order plant has no velocity."""

    inputs = {"x": "[p, v, ...], of one agent or of a team"}
    outputs = {"p": "the position part", "v": "the velocity part"}

    def observe(self, x: Array) -> tuple[Array, Array]:
        x = jnp.atleast_1d(x)
        axes = max(1, x.shape[-1] // plant_order(self))
        return x[..., :axes], x[..., axes : 2 * axes]


class FixedMode(SourceBlock):
    """One graph, all the time."""

    outputs = {"mode": MODE}
    index: int | None = option(None, "the mode, where there are several graphs", at_least=0)

    def validate(self, duration: float) -> None:
        count = len(getattr(self.outer("graph", None), "modes", ()))
        if count > 1 and self.index is None:
            raise ValueError(f"{count} graphs need switching=, such as blocks.ModeSchedule([0, 5])")
        if count and self.observe() >= count:
            raise ValueError(f"index must be below the number of graphs ({count}), got {self.index}")
        if count > 1:
            require_agreement_in([self.observe()], self)

    def observe(self) -> int:
        return self.index or 0
