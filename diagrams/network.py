"""The network between the agents, in the place of the ideal coupling."""

from typing import Any

from scipy import sparse

from covey import blocks
from covey.blocks.modes import MODE_INPUT
from covey.blocks.network import on_links
from covey.core.component import Array, Port, seconds
from covey.core.equivalents import Links
from covey.core.errors import ModelError
from covey.core.parameters import expression, option, outer, parameter
from covey.diagrams.delay import Delaying
from covey.modeling.diagram import Diagram

INTERVAL = 0.01


def _per_link(**bounds: Any) -> Any:
    def convert(value: Any, where: str) -> Any:
        if isinstance(value, dict) or sparse.issparse(value):
            raise ModelError(
                f"{where}: a dict or a sparse matrix needs its graph; pass graph.per_link(...) of it"
            )
        return parameter(**bounds).clean(value, where)

    return convert


class Network(Delaying):
    """coupled_i = Σ_j a_ij(own_i − heard_ij) + b_i(own_i − the leader as i hears it)

    Each agent sends its state less its offset. On its way that meets noise, the quantiser, the
    trigger, losses and the delay, of which only those that are given are built. The leader sends its
    exact state. With a delay alone the links are continuous; otherwise they carry sampled messages.

    `delay` and `loss` are a number, `graph.per_link(...)`, or a matrix laid out as H: entry (i, j)
    for the edge from j to i, and the diagonal for the leader's links.
    """

    inputs = {
        "x": "the agents' states",
        "leader": Port("the leader's state", default=0.0),
        "offsets": Port("each agent's place relative to the leader", default=0.0),
        "mode": MODE_INPUT,
    }
    outputs = {"coupled": Port("H·error, as the agents know it", ("agent", "state"))}
    delay: Array = parameter(None, "of each link", "s", convert=_per_link(at_least=0))
    loss: Array = parameter(
        None, "the share of messages that a link loses", convert=_per_link(at_least=0, at_most=1)
    )
    burst: Array = parameter(
        None, "the mean number of messages lost in a row; independent by default", ndim=0, at_least=1
    )
    noise: Array = parameter(
        None, "the standard deviation of each state's measurement", per_entry=True, at_least=0
    )
    quantum: Array = parameter(None, "the quantiser's step for each state", per_entry=True, at_least=0)
    threshold: Array = parameter(
        None, "the change in its state at which an agent sends", per_agent=True, at_least=0
    )
    decay: Array = parameter(
        None, "the rate at which the threshold shrinks", "1/s", per_agent=True, at_least=0
    )
    interval: float | None = option(
        None, "the time between messages; 0.01 s by default", unit="s", convert=seconds
    )
    own: str = option(
        "sent",
        "an agent compares what it hears with what it sent itself at that time, or with its current state",
        choices=("sent", "current"),
    )
    on_loss: str = option(
        "hold", "keep the last message, or drop the link until the next", choices=("hold", "drop")
    )
    carries_messages = True

    def linear_equivalent(self) -> Links:
        inexact = any(effect is not None for effect in (self.noise, self.quantum, self.threshold))
        return Links("differences", "sum", compares_sent=self.own == "sent", has_bounded_errors=inexact)

    def build(self, bd: Diagram) -> None:
        for detail, effect in (("burst", "loss"), ("decay", "threshold")):
            if self.settings[detail] is not None and self.settings[effect] is None:
                raise ModelError(f"{self.title}: {detail} has no effect without {effect}")
        sampled = any(effect is not None for effect in (self.loss, self.noise, self.quantum, self.threshold))
        interval = self.interval or (INTERVAL if sampled else None)
        measured, sent = self._senders(bd, interval)
        bd.add("links", blocks.Broadcast(), interval, u=sent)
        wires = {"heard": "links"}
        if self.loss is not None:
            loss = expression(on_links, self.loss, outer("graph"))
            bd.add("losses", blocks.PacketLoss(loss, self.burst, self.on_loss), interval, u="links")
            wires = {"heard": "losses.y", "live": "losses.live"}
            if self.threshold is not None:
                bd.add("always", blocks.TeamConstant(1.0))
                bd.add("events", blocks.Broadcast(), interval, u="trigger.sending", leader="always")
                bd.connect("events", "losses.sending")

        def delayed(name: str, source: str) -> str:
            if self.delay is None:
                return source
            self.add_delay(bd, name, source, expression(on_links, self.delay, outer("graph")), interval)
            return name

        if self.own == "sent":
            bd.add("differences", blocks.LinkDifference(), interval, own=sent, **wires)
            bd.add("sum", blocks.LinkSum(), differences=delayed("late", "differences"))
        else:
            wires = {port: delayed(f"late_{port}", source) for port, source in wires.items()}
            bd.add("differences", blocks.LinkDifference(), own=measured, **wires)
            bd.add("sum", blocks.LinkSum(), differences="differences")
        bd.connect("sum", "coupled")

    def _senders(self, bd: Diagram, interval: float | None) -> tuple[str, str]:
        """Wire each agent's side. Gives the signals that it measures and that it sends."""
        bd.add("nobody", blocks.TeamConstant(0.0))
        bd.add("placed", blocks.FormationError(), leader="nobody")
        measured = "placed"
        if self.noise is not None:
            bd.add("noises", blocks.MeasurementNoise(self.noise), interval, u="placed")
            bd.add(measured := "measured", blocks.TeamSum(), u1="placed", u2="noises")
        sent = measured
        if self.quantum is not None:
            bd.add("quantiser", blocks.Quantiser(self.quantum), interval, u=sent)
            sent = "quantiser"
        if self.threshold is not None:
            bd.add("trigger", blocks.EventTrigger(self.threshold, outer("decay", 0.0)), interval, u=sent)
            sent = "trigger.y"
        return measured, sent
