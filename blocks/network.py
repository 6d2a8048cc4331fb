"""What happens to the messages between agents.

A signal on the links has a row for each edge of the graph, then one for the leader's link to each agent.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.coupling import CouplingBlock
from covey.blocks.modes import MODE_INPUT
from covey.core.component import Array, Port
from covey.core.equivalents import Losses, Noise, Slope
from covey.core.parameters import option, parameter
from covey.graph.graph import Graph
from covey.layout import per_entry
from covey.modeling.block import FunctionBlock, SampledBlock

ON_LINKS = Port("one row per link", ("edge", ""))


def on_links(value: Array, graph: Any) -> Array:
    """A number as it is, and a matrix laid out as H, or a vector per link, as a column per link."""
    links = graph.links if isinstance(graph, Graph) else graph
    if np.size(value) == 1:
        return value.reshape(())
    if np.shape(value) == (links.size, links.size):
        numpy = np if isinstance(graph, Graph) else jnp
        return numpy.append(numpy.asarray(value)[links.receivers, links.senders], value.diagonal())[:, None]
    if np.shape(value) != (len(links.senders) + links.size,):
        raise ValueError(
            f"expected a number, a {links.size}×{links.size} matrix laid out as H, or graph.per_link(...), "
            f"got shape {np.shape(value)}"
        )
    return value[:, None]


class MeasurementNoise(SampledBlock):
    """y = std·n, with n drawn from the standard normal for each entry of u and held for a sample."""

    inputs = {"u": "the signal that the noise is for"}
    outputs = {"y": "the noise"}
    std: Array = parameter(description="standard deviation", per_entry=True, at_least=0)

    def linear_equivalent(self) -> Noise:
        return Noise()

    def observe(self, u: Array, key: Array) -> Array:
        return per_entry(self, "std", u) * jax.random.normal(key, u.shape)


class Quantiser(SampledBlock):
    """y = the multiple of `quantum` nearest to u. A quantum of zero leaves u as it is."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the rounded signal"}
    quantum: Array = parameter(description="the step", per_entry=True, at_least=0)

    def linear_equivalent(self) -> Slope:
        return Slope(1.0)

    def observe(self, u: Array) -> Array:
        quantum = per_entry(self, "quantum", u)
        return jnp.where(quantum > 0, quantum * jnp.round(u / jnp.where(quantum > 0, quantum, 1.0)), u)


class EventTrigger(SampledBlock):
    """Agent i sends u_i at the first tick, and whenever ‖u_i − y_i‖ > threshold·exp(−decay·t)."""

    inputs = {"u": "what each agent would send"}
    outputs = {
        "y": "what each agent last sent",
        "sending": Port("1 while the last tick was an event", ("agent",)),
        "messages": Port("how many messages each agent has sent", ("agent",), record=True, dtype=int),
    }
    states = {"last": "the last message", "count": Port("the messages before this tick", ("agent",))}
    threshold: Array = parameter(description="the change that is worth a message", per_agent=True, at_least=0)
    decay: Array = parameter(
        0.0, "the rate at which the threshold shrinks", "1/s", per_agent=True, at_least=0
    )

    def initial(self, u: Array) -> tuple[Array, Array]:
        return u, jnp.zeros((len(u), 1))

    def sample(self, last: Array, count: Array, u: Array, k: Array, t: Array) -> tuple[Any, Any]:
        change = ((u - last) ** 2).sum(axis=1, keepdims=True)
        sending = (k == 0) | (change > (self.threshold * jnp.exp(-self.decay * t)) ** 2)
        last, count = jnp.where(sending, u, last), count + sending
        return (last, sending, count), (last, count)


class Broadcast(FunctionBlock):
    """Puts on each link what its sender has: an agent's row, or the leader's state."""

    inputs = {"u": "one row per agent", "leader": Port("the leader's state", default=0.0)}
    outputs = {"y": ON_LINKS}

    def observe(self, u: Array, leader: Array) -> Array:
        u = jnp.asarray(u)
        return jnp.concatenate([u[self.outer("graph").senders], jnp.broadcast_to(leader, u.shape)])


class PacketLoss(SampledBlock):
    """Each link loses the share `loss` of its messages, and its receiver keeps the last that came.

    Losses are independent or, as Gilbert modelled them, come in bursts of a mean length.
    """

    inputs = {"u": "one row per link", "sending": Port("1 on the links that carry a message", default=1.0)}
    outputs = {
        "y": "the last message on each link",
        "live": "1 on the links whose message is to be used",
        "lost": "1 on the links that are down",
    }
    states = {"last": "the last message", "heard": "1 once a message came", "down": "1 during a loss"}
    loss: Array = parameter(description="a probability, or a column with one per link", at_least=0, at_most=1)
    burst: Array = parameter(None, "the mean number of samples lost in a row", ndim=0, at_least=1)
    on_loss: str = option(
        "hold", "keep the last message, or drop the link until the next", choices=("hold", "drop")
    )

    def validate(self, duration: float) -> None:
        loss = np.max(self.loss, where=np.asarray(self.loss) < 1, initial=0)
        if self.burst is not None and loss > self.burst * (1 - loss) * (1 + 1e-12):
            raise ValueError(f"a loss of {loss:g} needs a burst of at least {loss / (1 - loss):g} samples")

    def linear_equivalent(self) -> Losses:
        return Losses(is_independent=self.burst is None, holds=self.on_loss == "hold")

    def initial(self, u: Array) -> tuple[Array, Array, Array]:
        return jnp.zeros_like(u), jnp.zeros((len(u), 1)), jnp.zeros((len(u), 1))

    def sample(
        self, last: Array, heard: Array, down: Array, u: Array, sending: Array, k: Array, key: Array
    ) -> Any:
        chance = self.loss
        if self.burst is not None:
            onset = self.loss / (self.burst * jnp.where(self.loss < 1, 1 - self.loss, 1.0))
            chance = jnp.where(
                (k == 0) | (self.loss == 1), self.loss, jnp.where(down > 0, 1 - 1 / self.burst, onset)
            )
        down = jax.random.uniform(key, down.shape) < chance
        came = (sending > 0) & ~down
        last = jnp.where(came, u, last)
        heard = jnp.where(came if self.on_loss == "hold" else sending > 0, came, heard)
        return (last, heard, down), (last, heard, down)


class LinkDifference(FunctionBlock):
    """On each link, y = live·(the receiver's own state − what it heard)."""

    inputs = {
        "own": "one row per agent",
        "heard": "one row per link",
        "live": Port("0 on a silent link", default=1.0),
    }
    outputs = {"y": ON_LINKS}

    def observe(self, own: Array, heard: Array, live: Array) -> Array:
        own = jnp.asarray(own)
        return live * (jnp.concatenate([own[self.outer("graph").receivers], own]) - heard)


class LinkSum(CouplingBlock):
    """coupled_i = Σ_j a_ij·(the difference on the link from j) + b_i·(that on the link from the leader)"""

    inputs = {"differences": "one row per link", "mode": MODE_INPUT}

    def observe(self, differences: Array, mode: Array) -> Array:
        return self.graph.weigh(differences[: -self.graph.size], differences[-self.graph.size :], mode)
