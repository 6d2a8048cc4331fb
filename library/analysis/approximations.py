"""Rewires a netlist's delays and networks, so that it has a linearisation with finitely many states."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from covey.analysis import stand_ins
from covey.analysis.refusals import NotTimeInvariant, TooLarge
from covey.core.component import Clock, Component
from covey.model.binding import Binder
from covey.model.netlist import Netlist, Node, Signal

MOST_SAMPLES = 300  # in a sampled delay
MOST_LINKS = 200  # that have states of their own


class Transport:
    """Changes `netlist` in place, wherever a signal comes from one of the `inner` blocks."""

    def __init__(self, netlist: Netlist, inner: Collection[str]) -> None:
        self.netlist, self.nodes = netlist, netlist.nodes
        self.longest = 0.0
        """Of the delays that are approximated."""
        self.arrivals: Signal | None = None
        """Each link's chance to deliver a message, if any are lost."""
        self.notes: list[str] = []
        self._network()
        for node in list(self.nodes.values()):
            if "window" in node.sources and netlist.ancestors([node.path], Node.upstream) & {*inner}:
                self._delay(node, self.nodes.pop(node.sources["window"][0]))  # type: ignore[index]
        netlist.sort()

    def setting(self, node: Node, name: str) -> Any:
        """The value of a block's parameter, or None if it has no such one."""
        return Binder(self.netlist, self.netlist.values).bind(node).settings.get(name)

    def _put(self, node: Node, component: Component, **sources: Any) -> Signal:
        self.nodes[node.path] = replace(node, component=component, sources=sources)
        return node.path, next(iter(component.outputs))

    def _network(self) -> None:
        differences, total, late = (self.nodes.get(f"coupling.{n}") for n in ("differences", "sum", "late"))
        if not (differences and total and self.netlist.graph and "error" in self.netlist.signals):
            return
        links = total.scope.settings
        if any(links.get(effect) is not None for effect in ("noise", "quantum", "threshold")):
            self.notes.append("Noise, rounding and triggers are left out, as they only add a bounded error.")
        delays = np.unique(self.setting(late, "delay") if late else 0.0)
        losses = self.nodes.get("coupling.losses")
        if links.get("own") == "sent" and len(delays) == 1 and not losses:
            # All links are alike, so the errors can be sampled and delayed before they are coupled.
            before = self.netlist.ancestors(differences.upstream(), Node.upstream)
            self._put(differences, stand_ins.Wire(), u=self.netlist.signals["error"])
            sent = (late.path, "y") if late else (differences.path, "y")
            self._put(total, stand_ins.IdealCoupling(), error=sent, mode=total.sources["mode"])
            if late:
                history = self.nodes["coupling.late_history"]
                history.sources = history.sources | {"u": (differences.path, "y")}
            for path in before - self.netlist.ancestors([total.path], Node.upstream):
                if self.nodes[path].scope is total.scope:
                    del self.nodes[path]
            return
        count = len(self.netlist.graph.link_labels)
        if count > MOST_LINKS and (losses or links.get("delay") is not None):
            raise TooLarge(f"links with their own delay or loss number {count:,}; the limit is {MOST_LINKS}")
        if losses:
            self._losses(losses)

    def _losses(self, node: Node) -> None:
        if self.setting(node, "burst") is not None or isinstance(node.sources["sending"], tuple):
            return  # the losses of one sample depend on those before, and `require_invariance` says so
        u, chances = node.sources["u"], stand_ins.Arrivals(node.component.settings["loss"])
        self.arrivals = self._put(replace(node, path=f"{node.path}_chance"), chances, u=u)
        self._put(
            node, stand_ins.LossyLinks(self.setting(node, "on_loss") == "hold"), u=u, came=self.arrivals
        )

    def _delay(self, reader: Node, history: Node) -> None:
        delays, u = np.ravel(self.setting(reader, "delay")), history.sources["u"]
        delays = delays if np.ptp(delays) else delays[:1]
        is_interpolated = "u" in reader.sources
        if is_interpolated and not delays.any():
            self._put(reader, stand_ins.Wire(), u=u)
        elif is_interpolated and not (clock := self._sampler(reader, history)):
            self.netlist.values[f"{reader.home}.delay"] = delays  # so that another value does not recompile
            self._put(reader, stand_ins.Pade(delays), u=u)
            self.longest = max(self.longest, delays.max())
        else:
            self._shift(reader, replace(history, clock=clock) if is_interpolated else history, delays)

    def _sampler(self, reader: Node, history: Node) -> Clock | None:
        """The clock that reads a delay, if its input is sampled too. Padé's steps would ring between them."""

        def at_once(node: Node) -> set[str]:
            return self.netlist.ancestors(node.upstream(), lambda n: () if n.held else n.upstream("observe"))

        if reader.clock or not any(self.nodes[path].held for path in at_once(history)):
            return reader.clock
        return next((n.clock for n in self.nodes.values() if n.held and reader.path in at_once(n)), None)

    def _shift(self, reader: Node, history: Node, delays: np.ndarray) -> None:
        """Whole samples, and then a hold that ticks late by the rest."""
        assert history.clock
        period, offset = history.clock
        samples = np.floor(delays / period + 1e-6).astype(int)
        rest = np.round(delays / period - samples, 6)
        if samples.max() > MOST_SAMPLES:
            raise TooLarge(f"{reader.title} delays by {samples.max():,} samples; the limit is {MOST_SAMPLES}")
        if rest.any() and ("u" in reader.sources or np.ptp(rest)):
            raise NotTimeInvariant(f"{reader.title} is a delay of no whole number of samples of {period:g} s")
        counts = tuple(samples.tolist())
        y = self._put(
            history, stand_ins.Shift(counts) if any(counts) else stand_ins.Wire(), **history.sources
        )
        if rest.any():
            late = replace(
                history, path=f"{history.path}_rest", clock=Clock(period, offset + rest[0] * period)
            )
            y = self._put(late, stand_ins.Wire(), u=y)
        self._put(reader, stand_ins.Wire(), u=y)
