"""Copies a netlist with stand-ins for its delays and networks, so that it has finitely many states."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from covey.analysis.linear import stand_ins
from covey.analysis.refusals import NotTimeInvariant, TooLarge
from covey.core.component import Clock, Component
from covey.core.equivalents import Delay, Equivalent, Links, Losses
from covey.model.binding import Binder
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope, Signal, Source, join
from covey.model.roles import ROLES

MOST_SAMPLES = 300  # in a sampled delay
MOST_LINKS = 200  # that have states of their own


class Approximation:
    """Its `netlist` is a copy with stand-ins for the network, and for delays after the `inner` blocks."""

    def __init__(self, original: Netlist, inner: Collection[str]) -> None:
        self.nodes, self._values = dict(original.nodes), dict(original.values)
        self._original, binder = original, Binder(original, original.values)
        self.equivalents: dict[str, Equivalent] = {
            path: equivalent
            for path, node in self.nodes.items()
            if not node.component.stock and (equivalent := binder.bind(node).linear_equivalent()) is not None
        }
        """What each block of the original says that it is, if it does."""
        self.longest = 0.0
        """The longest delay that is approximated, in seconds."""
        self.arrivals: Signal | None = None
        """Each link's chance to deliver a message, if any are lost."""
        self.notes: list[str] = []
        coupling = original.top.children.get(ROLES.coupling)
        links = (
            coupling.component.linear_equivalent()
            if isinstance(coupling, Scope) and coupling.component
            else None
        )
        if isinstance(links, Links) and original.graph and ROLES.error in original.signals:
            self._network(links, len(original.graph.link_labels))
        for path, delay in self.equivalents.items():
            if isinstance(delay, Delay) and self._upstream([path]) & {*inner}:
                self._delay(self.nodes[path], self.nodes.pop(self._history(path, delay)), delay)
        self.netlist = original.with_nodes(self.nodes).with_values(self._values)

    def _upstream(self, paths: Collection[str]) -> set[str]:
        return self._original.with_nodes(self.nodes).ancestors(paths, Node.upstream)

    def _history(self, path: str, delay: Delay) -> str:
        """The path of the block that stores a delay's input."""
        source = self.nodes[path].sources[delay.history]
        if not isinstance(source, tuple):
            raise NotTimeInvariant(f"{self.nodes[path].title} is a delay without a history")
        return source[0]

    def _put(self, node: Node, component: Component, **sources: Source) -> Signal:
        self.nodes[node.path] = replace(node, component=component, sources=sources)
        return node.path, next(iter(component.outputs))

    def _network(self, links: Links, count: int) -> None:
        if links.has_bounded_errors:
            self.notes.append("Noise, rounding and triggers are left out, as they only add a bounded error.")
        inside = {path: self.equivalents.get(path) for path in self._original.inside(ROLES.coupling)}
        delays = {path: found for path, found in inside.items() if isinstance(found, Delay)}
        losses = {path: found for path, found in inside.items() if isinstance(found, Losses)}
        are_equal = all(np.ptp(delay.seconds) == 0 for delay in delays.values())
        if links.compares_sent and are_equal and not losses:
            self._alike_links(links, delays)
        elif count > MOST_LINKS and (losses or delays):
            raise TooLarge(f"links with their own delay or loss number {count:,}; the limit is {MOST_LINKS}")
        for path, found in losses.items():
            self._losses(self.nodes[path], found)

    def _alike_links(self, links: Links, delays: dict[str, Delay]) -> None:
        """Where all links are alike, the errors can be sampled and delayed before they are coupled."""
        differences, total = (self.nodes[join(ROLES.coupling, n)] for n in (links.differences, links.total))
        before = self._upstream(differences.upstream())
        sent = self._put(differences, stand_ins.Wire(), u=self._original.signals[ROLES.error])
        for path in delays:
            sent = path, next(iter(self.nodes[path].component.outputs))
        self._put(total, stand_ins.IdealCoupling(), error=sent, mode=total.sources["mode"])
        for path in before - self._upstream([total.path]):
            if self.nodes[path].scope is total.scope:
                del self.nodes[path]

    def _losses(self, node: Node, losses: Losses) -> None:
        if not losses.is_independent or isinstance(node.sources["sending"], tuple):
            return  # the losses of one sample depend on those before, and `require_invariance` says so
        u, chances = node.sources["u"], stand_ins.Arrivals(node.component.settings["loss"])
        self.arrivals = self._put(replace(node, path=f"{node.path}_chance"), chances, u=u)
        self._put(node, stand_ins.LossyLinks(losses.holds), u=u, came=self.arrivals)

    def _delay(self, reader: Node, history: Node, delay: Delay) -> None:
        delays, (u,) = np.ravel(delay.seconds), history.sources.values()
        delays = delays if np.ptp(delays) else delays[:1]
        if not delay.is_continuous:
            self._shift(reader, history, delays, is_continuous=False)
        elif not delays.any():
            self._put(reader, stand_ins.Wire(), u=u)
        elif clock := self._sampler(reader, history):
            self._shift(reader, replace(history, clock=clock), delays, is_continuous=True)
        else:
            self._values[f"{reader.home}.delay"] = delays  # so that another value does not recompile
            self._put(reader, stand_ins.Pade(delays), u=u)
            self.longest = max(self.longest, delays.max())

    def _sampler(self, reader: Node, history: Node) -> Clock | None:
        """The clock that reads a delay, if its input is sampled too. Padé's steps would ring between them."""
        netlist = self._original.with_nodes(self.nodes)

        def at_once(node: Node) -> set[str]:
            return netlist.ancestors(node.upstream(), lambda n: () if n.held else n.upstream("observe"))

        if reader.clock or not any(self.nodes[path].held for path in at_once(history)):
            return reader.clock
        return next((n.clock for n in self.nodes.values() if n.held and reader.path in at_once(n)), None)

    def _shift(self, reader: Node, history: Node, delays: np.ndarray, is_continuous: bool) -> None:
        """Whole samples, and then a hold that ticks late by the rest."""
        assert history.clock
        period, offset = history.clock
        samples = np.floor(delays / period + 1e-6).astype(int)
        rest = np.round(delays / period - samples, 6)
        if samples.max() > MOST_SAMPLES:
            raise TooLarge(f"{reader.title} delays by {samples.max():,} samples; the limit is {MOST_SAMPLES}")
        if rest.any() and (is_continuous or np.ptp(rest)):
            raise NotTimeInvariant(f"{reader.title} is a delay of no whole number of samples of {period:g} s")
        counts = tuple(samples.tolist())
        y = self._put(
            history,
            stand_ins.Shift(counts) if any(counts) else stand_ins.Wire(),
            u=next(iter(history.sources.values())),
        )
        if rest.any():
            late = replace(
                history, path=f"{history.path}_rest", clock=Clock(period, offset + rest[0] * period)
            )
            y = self._put(late, stand_ins.Wire(), u=y)
        self._put(reader, stand_ins.Wire(), u=y)
