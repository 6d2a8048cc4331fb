"""Which parts of a diagram an analysis varies, and which it holds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from covey.analysis.linear.approximations import Approximation
from covey.analysis.linear.vector_field import Entry, Plan, VectorField
from covey.core.equivalents import Markov, Slope
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import numbers, parameter
from covey.model.netlist import AGENT
from covey.model.nodes import Node, Signal, within
from covey.model.roles import ROLES
from covey.simulation import run_settings, snapshot

T = TypeVar("T")
BRIEFLY = 1e-9  # the duration that a diagram is validated for


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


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
        original = snapshot(bd, params, self.settings)
        plant, controller = original.inside(ROLES.plant), original.inside(ROLES.controller)
        self.graph = original.graph
        self.is_team = bool(self.graph and plant and controller)
        self.is_team &= {ROLES.error, ROLES.command} <= original.signals.keys()
        self.is_leaderless = bool(self.is_team and self.graph and not self.graph.pinning.any())
        self.approximation = Approximation(
            original, [*plant, *controller] if self.is_team else original.nodes
        )
        self.netlist = self.approximation.netlist
        self.nodes = self.netlist.nodes
        self.included = {path for name in as_names(include) for path in self.known(name)}
        self._hold, self._slopes = hold or {}, self._read_slopes(slopes or {})

    def part(self, name: str) -> list[str]:
        """The paths of the leaf blocks of a block or subsystem."""
        return self.netlist.inside(name)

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
        return {path: slope.value for path, slope in self.declaring(Slope).items()} | dict(slopes)

    def declaring(self, kind: type[T]) -> dict[str, T]:
        """The linear equivalents of this kind, by the path of the block that offers each."""
        offered = self.approximation.equivalents.items()
        return {path: found for path, found in offered if isinstance(found, kind) and path in self.nodes}

    @cached_property
    def transition(self) -> np.ndarray | None:
        """The probabilities between the modes, if a Markov chain switches the graph."""
        chain = self.declaring(Markov).get(self.mode.path) if self.mode else None
        return None if chain is None else np.asarray(chain.transition)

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
        shape = self.vector_field.start[entry].shape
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
        mode = self.signal(ROLES.mode)
        if mode and self.graph and len(self.graph.modes) > 1:
            node = self.nodes[mode.path]
            if node.component.states or node.component.arguments("observe"):
                return mode
        return None

    @cached_property
    def arrivals(self) -> Entry | None:
        """Each link's chance to deliver a message, if any are lost."""
        return Entry("signal", *source) if (source := self.approximation.arrivals) else None

    @cached_property
    def sent(self) -> Entry | None:
        """What H multiplies to give `coupled`: the error, as it leaves any delay."""
        coupled = self.signal(ROLES.coupled)
        source = self.nodes[coupled.path].sources.get(ROLES.error) if coupled else None
        return self.entry_at(source) if isinstance(source, tuple) else self.signal(ROLES.error)

    @cached_property
    def planned(self) -> Entry | None:
        """A gain that the controller chooses as it goes. Its search has no slope, so it is never run."""
        gain = (
            self.signal(ROLES.planned_gain)
            if self.is_team and ROLES.planned_gain in self.netlist.outputs
            else None
        )
        reacts = (
            gain
            and within(gain.path, ROLES.controller)
            and gain.path in self.downstream(self.part(ROLES.plant))
        )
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
        inner = self.downstream(self.part(ROLES.plant)) | set(self.part(ROLES.controller))
        return self.nodes.keys() - inner if self.is_team else set()

    @cached_property
    def vector_field(self) -> VectorField:
        order = [node.path for node in self.netlist.order]
        if self.planned:
            kept = self.upstream(set(order) - set(self.part(ROLES.controller)))
            order = [path for path in order if path in kept]
        varying = [
            path
            for path in order
            if (block := self.nodes[path].component).states and (path in self.included or not block.adaptive)
        ]
        plan = Plan(tuple(order), tuple(varying), tuple(sorted(self.outer)), tuple(sorted(self._slopes)))
        return VectorField(self.netlist, self.settings, plan, self._slopes)

    def states(self, inputs: Iterable[Entry] = (), outputs: Iterable[Entry] = ()) -> list[Entry]:
        """The states of a linear model. In a team those are the loop's, and those on the way in and out."""
        paths = set(self.nodes)
        if self.is_team:
            driven = self.downstream(reader for entry in inputs for reader in self._readers[entry.path])
            paths = (paths - self.outer) | driven
            paths &= self.upstream([*self.part(ROLES.plant), *(entry.path for entry in outputs)])
        return [e for e in self.vector_field.shapes if e.kind == "state" and e.path in paths | self.included]

    def plant_states(self) -> list[Entry]:
        """The states between the controller's output and the error."""
        ends = {*self.part(ROLES.controller), *self.outer}
        between = self.netlist.ancestors(
            [self.entry(ROLES.error).path], lambda node: () if node.path in ends else node.upstream()
        )
        return [entry for entry in self.states() if entry.path in between - ends]

    def shape(self, entry: Entry) -> tuple[int, ...]:
        return self.vector_field.start[entry].shape

    def parts(self, entries: Iterable[Entry], vector: np.ndarray) -> dict[Entry, np.ndarray]:
        """A vector over these entries, cut into their arrays."""
        shapes = {entry: self.shape(entry) for entry in entries}
        pieces = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int))
        return {e: piece.reshape(shape) for (e, shape), piece in zip(shapes.items(), pieces, strict=False)}

    def is_per_agent(self, entry: Entry) -> bool:
        shape = self.vector_field.shapes[entry]
        return bool(self.graph and shape) and self.netlist.axes(entry.path, entry.name, shape)[0] == AGENT

    def owners(self, entries: Iterable[Entry]) -> np.ndarray:
        """The agent that each number of these entries belongs to, or −1."""
        parts = [np.zeros(0, int)]
        for entry in entries:
            shape = self.vector_field.shapes[entry]
            parts.append(
                np.indices(shape)[0].ravel() if self.is_per_agent(entry) else np.full(shape, -1).ravel()
            )
        return np.concatenate(parts)
