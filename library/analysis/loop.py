"""Which parts of a diagram an analysis varies, and which it holds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from covey.analysis.approximations import Transport
from covey.analysis.vector_field import Entry, Instant, Plan
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import numbers, parameter
from covey.model.netlist import Netlist, Node, Signal
from covey.simulation import run_settings, snapshot

BRIEFLY = 1e-9  # the duration that a diagram is validated for


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def within(path: str, part: str) -> bool:
    return f"{path}.".startswith(f"{part}.")


class Loop:
    """A diagram prepared for analysis. One with a `plant`, a `controller` and an `error` is a team loop.

    Args:
        bd: the diagram.
        params: modifiers by dotted path, as for `simulate`.
        hold: signals to replace by constants, such as `{"mode": 1}`.
        include: blocks whose states vary although they would be held, such as "leader".
        slopes: the slope to assume from a block's input to its output, by the block's path.
    """

    def __init__(
        self,
        bd: Any,
        params: Mapping[str, Any] | None = None,
        hold: Mapping[str, Any] | None = None,
        include: str | Iterable[str] = (),
        slopes: Mapping[str, float] | None = None,
    ) -> None:
        self.settings = run_settings(bd, BRIEFLY, BRIEFLY)
        self.netlist: Netlist = snapshot(bd, params, self.settings)
        self.nodes, self.graph = self.netlist.nodes, self.netlist.graph
        self.is_team = bool(self.graph and self.part("plant") and self.part("controller"))
        self.is_team &= {"error", "controller.u"} <= self.netlist.signals.keys()
        self.is_leaderless = bool(self.is_team and self.graph and not self.graph.pinning.any())
        inner = [*self.part("plant"), *self.part("controller")] if self.is_team else list(self.nodes)
        self.transport = Transport(self.netlist, inner)
        self.included = {path for name in as_names(include) for path in self.known(name)}
        self._hold, self._slopes = hold or {}, self._read_slopes(slopes or {})

    def part(self, name: str) -> list[str]:
        """The paths of the leaf blocks of a block or subsystem."""
        return [path for path in self.nodes if within(path, name)]

    def known(self, name: str) -> list[str]:
        if not (paths := self.part(name.replace("/", "."))):
            raise unknown("block", name, self.nodes)
        return paths

    def _read_slopes(self, slopes: Mapping[str, float]) -> dict[str, float]:
        for name, slope in slopes.items():
            node = self.nodes[self.known(name)[0]]
            if node.path != name or node.component.states or len(node.component.reads("observe")) != 1:
                raise ModelError(f"slopes: expected a block with one input and no state, got {name!r}")
            if numbers(slope, f"slopes[{name!r}]").ndim:
                raise ModelError(f"slopes[{name!r}]: expected one number, got {slope!r:.60}")
        quantisers = [path for path, node in self.nodes.items() if "quantum" in node.component.declared]
        return dict.fromkeys(quantisers, 1.0) | dict(slopes)

    def setting(self, path: str, name: str) -> Any:
        return self.transport.setting(self.nodes[path], name)

    def require_team(self, what: str) -> None:
        if not self.is_team:
            raise ModelError(
                f"{what} needs a team loop: a graph, blocks named plant and controller, and the signal error"
            )

    def entry(self, name: str, state: bool = False) -> Entry:
        """The signal at a path or, with `state`, the signal or state."""
        source = self.netlist.find(name)
        if not isinstance(source, tuple):
            raise ModelError(f"{name} is an input that nothing is connected to; wire a source to it")
        if source[0] not in self.nodes:
            raise ModelError(f"{name} lies inside a delay or a network, which an analysis replaces")
        if (entry := self.entry_at(source)).kind == "state" and not state:
            raise ModelError(f"{name} is a state, but a signal is needed here")
        return entry

    def entry_at(self, source: Signal) -> Entry:
        return Entry("signal" if source[1] in self.nodes[source[0]].component.outputs else "state", *source)

    def signal(self, name: str) -> Entry | None:
        return self.entry(name) if isinstance(self.netlist.signals.get(name), tuple) else None

    def shaped(self, entry: Entry, value: Any, name: str) -> np.ndarray:
        """A user's value for a signal or a state."""
        given = aligned(parameter().clean(value, name), self.netlist.graph, name)
        shape = self.instant.start[entry].shape
        if given.squeeze().shape == tuple(size for size in shape if size != 1):
            return given.reshape(shape)
        if given.shape == shape[1:] == shape[:1]:
            raise ModelError(
                f"{name}: with as many agents as columns a vector is ambiguous; give shape {shape}"
            )
        if given.shape not in ((), shape[1:]):
            raise ModelError(f"{name}: expected one number or shape {shape}, got shape {given.shape}")
        return np.broadcast_to(given, shape)

    @cached_property
    def hold(self) -> dict[Entry, np.ndarray]:
        held = {self.entry(name): self.shaped(self.entry(name), v, name) for name, v in self._hold.items()}
        if self.mode in held and self.graph and held[self.mode] not in range(len(self.graph.modes)):
            raise ModelError(f"mode: expected a whole number from 0 to {len(self.graph.modes) - 1}")
        return held

    @cached_property
    def mode(self) -> Entry | None:
        """The signal that switches the graph, if anything does."""
        mode = self.signal("mode")
        if mode and self.graph and len(self.graph.modes) > 1:
            node = self.nodes[mode.path]
            if node.component.states or node.component.arguments("observe"):
                return mode
        return None

    @cached_property
    def arrivals(self) -> Entry | None:
        """Each link's chance to deliver a message, if any are lost."""
        return Entry("signal", *source) if (source := self.transport.arrivals) else None

    @cached_property
    def sent(self) -> Entry | None:
        """What H multiplies to give `coupled`: the error, as it leaves any delay."""
        coupled = self.signal("coupled")
        source = self.nodes[coupled.path].sources.get("error") if coupled else None
        return self.entry_at(source) if isinstance(source, tuple) else self.signal("error")

    @cached_property
    def planned(self) -> Entry | None:
        """A gain that the controller chooses as it goes. Its search has no slope, so it is never run."""
        gain = self.signal("K") if self.is_team and "K" in self.netlist.exposed else None
        reacts = gain and within(gain.path, "controller") and gain.path in self.downstream(self.part("plant"))
        return gain if reacts else None

    def learned(self, name: str) -> list[Entry]:
        """The outputs with this name of the learning blocks that are held."""
        return [
            Entry("signal", path, name)
            for path, node in self.nodes.items()
            if node.component.adaptive and name in node.component.outputs and path not in self.included
        ]

    def upstream(self, paths: Iterable[str]) -> set[str]:
        planned = self.planned and self.planned[1:]

        def feeders(node: Node) -> list[str]:
            return [s[0] for s in node.sources.values() if isinstance(s, tuple) and s != planned]

        return self.netlist.ancestors(paths, feeders)

    def downstream(self, paths: Iterable[str]) -> set[str]:
        return self.netlist.ancestors(paths, lambda node: self._readers[node.path])

    @cached_property
    def _readers(self) -> dict[str, list[str]]:
        readers: dict[str, list[str]] = {path: [] for path in self.nodes}
        for node in self.nodes.values():
            for path in node.upstream():
                readers[path].append(node.path)
        return readers

    @cached_property
    def outer(self) -> set[str]:
        """What acts on a team from outside: its leader, its disturbance and its switching."""
        inner = self.downstream(self.part("plant")) | set(self.part("controller"))
        return self.nodes.keys() - inner if self.is_team else set()

    @cached_property
    def instant(self) -> Instant:
        order = [node.path for node in self.netlist.order]
        if self.planned:
            kept = self.upstream(set(order) - set(self.part("controller")))
            order = [path for path in order if path in kept]
        varying = [
            path
            for path in order
            if (block := self.nodes[path].component).states and (path in self.included or not block.adaptive)
        ]
        plan = Plan(tuple(order), tuple(varying), tuple(sorted(self.outer)), tuple(sorted(self._slopes)))
        return Instant(self.netlist, self.settings, plan, self._slopes)

    def states(self, inputs: Iterable[Entry] = (), outputs: Iterable[Entry] = ()) -> list[Entry]:
        """The states of a linear model. In a team those are the loop's, and those on the way in and out."""
        paths = set(self.nodes)
        if self.is_team:
            driven = self.downstream(reader for entry in inputs for reader in self._readers[entry.path])
            paths = (paths - self.outer) | driven
            paths &= self.upstream([*self.part("plant"), *(entry.path for entry in outputs)])
        return [e for e in self.instant.shapes if e.kind == "state" and e.path in paths | self.included]

    def plant_states(self) -> list[Entry]:
        """The states between the controller's output and the error."""
        ends = {*self.part("controller"), *self.outer}
        between = self.netlist.ancestors(
            [self.entry("error").path], lambda node: () if node.path in ends else node.upstream()
        )
        return [entry for entry in self.states() if entry.path in between - ends]

    def shape(self, entry: Entry) -> tuple[int, ...]:
        return self.instant.start[entry].shape

    def parts(self, entries: Iterable[Entry], vector: np.ndarray) -> dict[Entry, np.ndarray]:
        """A vector over these entries, cut into their arrays."""
        shapes = {entry: self.shape(entry) for entry in entries}
        pieces = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int))
        return {e: piece.reshape(shape) for (e, shape), piece in zip(shapes.items(), pieces, strict=False)}

    def is_per_agent(self, entry: Entry) -> bool:
        shape = self.instant.shapes[entry]
        return self.graph is not None and len(shape) >= 2 and shape[:1] == (self.graph.size,)

    def owners(self, entries: Iterable[Entry]) -> np.ndarray:
        """The agent that each number of these entries belongs to, or −1."""
        parts = [np.zeros(0, int)]
        for entry in entries:
            shape = self.instant.shapes[entry]
            parts.append(
                np.indices(shape)[0].ravel() if self.is_per_agent(entry) else np.full(shape, -1).ravel()
            )
        return np.concatenate(parts)
