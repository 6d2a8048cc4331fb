"""From the agents' states to what each of them knows: its errors relative to those it hears."""

from typing import Any

import jax.numpy as jnp

from covey.block import FunctionBlock, SourceBlock
from covey.component import Array, Port
from covey.graph import as_graph
from covey.parameters import option, outer, parameter


def halves(x: Array, name: str) -> tuple[Array, Array]:
    """The position and velocity parts of a second-order team signal."""
    if jnp.ndim(x) != 2 or x.shape[1] % 2:
        raise ValueError(f"{name} must have shape (agents, 2n), positions then velocities")
    return x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]


class FormationError(FunctionBlock):
    """error_i = x_i − leader − [d_i, 0]"""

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
        offsets = self.rows(offsets, "offsets")
        axes = offsets.shape[1]
        if axes > width or (order and axes % (width // order)):
            raise ValueError(
                f"offsets must have one column for each of the plant's {width // (order or 1)} axes"
            )
        return x - leader - jnp.pad(offsets, ((0, 0), (0, width - axes)))


class FixedOffsets(SourceBlock):
    """A formation whose shape does not change."""

    outputs = {"offsets": Port("each agent's place relative to the leader", ("agent", "axis"))}
    d: Array = parameter(outer("offsets"), "one row per agent")

    def observe(self) -> Array:
        return self.rows(self.d, "offsets")


class GraphCoupling(FunctionBlock):
    """coupled = H·error, with H = L + diag(b) of the graph in force (7, 8).

    Row i is Σ_j a_ij(error_i − error_j) + b_i·error_i, which needs only what agent i hears.
    """

    inputs = {"error": "each agent's error", "mode": Port("which graph is in force, from 0", default=0.0)}
    outputs = {"coupled": Port("H·error", ("agent", "state"))}
    graph: Any = parameter(outer("graph"), "a graph, or a list with one per mode", convert=as_graph)
    allow_unreached: bool = option(False, "run even if the leader cannot reach some agents")

    def validate(self, duration: float) -> None:
        if (lost := self.graph.unreached) and not self.allow_unreached:
            names = ", ".join(map(repr, lost[:10])) + (", ..." if len(lost) > 10 else "")
            when = " in any mode, not even over time" if len(self.graph.modes) > 1 else ""
            raise ValueError(
                f"the leader cannot reach agent{'s' * (len(lost) > 1)} {names}{when}. Expected a chain of edges "
                "from a pinned agent to every other; pass allow_unreached=True to study this"
            )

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
        axes = max(1, x.shape[-1] // getattr(self.outer("plant", None), "order", 2))
        return x[..., :axes], x[..., axes : 2 * axes]


class FixedMode(SourceBlock):
    """One graph, all the time."""

    outputs = {"mode": Port("which graph is in force, from 0", dtype=int)}
    index: int = option(0, "the mode", at_least=0)

    def observe(self) -> Array:
        return self.index
