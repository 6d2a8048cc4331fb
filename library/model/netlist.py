"""A diagram as a frozen, flat list of leaf blocks, with every wire, clock and parameter resolved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from covey.core.component import Array, Clock, Component, Port
from covey.core.errors import ModelError, unknown
from covey.core.parameters import parameter
from covey.graph.graph import Graph
from covey.model.nodes import Node, Scope, Signal, Source, join, within
from covey.model.schedule import Step, schedule

AGENT, EDGE = "agent", "edge"


class Inlet(Component):
    """Gives one of a netlist's inputs, as a parameter, so that a new value needs no new program."""

    outputs = {"value": "the input"}
    value: Array = parameter(description="the input")

    def observe(self) -> Array:
        return self.value


@dataclass(frozen=True, eq=False, repr=False)
class Netlist:
    """What all engines and analyses work from. `hierarchy.elaborate` makes one; a change gives a copy."""

    nodes: Mapping[str, Node]
    scopes: tuple[Scope, ...]
    """The diagram's comes first, and each subsystem's after the one around it."""
    values: Mapping[str, Any]
    """Every traced parameter that has no other owner, by path."""
    outputs: Mapping[str, tuple[Source, Port]]
    """The signals that it gives to the outside, by name. Every Dataset holds them."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The signals that it takes from the outside, each with the path of its entry in `values`."""

    @property
    def top(self) -> Scope:
        return self.scopes[0]

    @property
    def graph(self) -> Graph | None:
        return self.top.settings.get("graph")

    def with_nodes(self, nodes: Mapping[str, Node], same_loops: bool = False) -> Netlist:
        """A copy with fewer or other blocks. With `same_loops`, it keeps this netlist's `layered` ones."""
        twin = replace(self, nodes=nodes)
        if same_loops:
            vars(twin)["layered"] = self.layered
        return twin

    def with_values(self, values: Mapping[str, Any]) -> Netlist:
        """A copy in which these parameters have other values."""
        return replace(self, values={**self.values, **values})

    def with_inputs(self, given: Mapping[str, Any]) -> Netlist:
        """A copy in which the readers of each named signal take the given value from the outside."""
        inlets: dict[Signal, Node] = {}
        inputs, values = dict(self.inputs), dict(self.values)
        for name, value in given.items():
            signal = self.find(name)
            if not isinstance(signal, tuple) or signal[1] not in self.nodes[signal[0]].component.outputs:
                raise ModelError(f"{name} cannot be an input, as it is no block's output")
            path, inlet = f"input {name}", Inlet(value)
            inlets[signal] = Node(path, path, inlet, self.top, None)
            inputs[name], values[join(path, "value")] = join(path, "value"), inlet.value

        def moved(source: Source) -> Source:
            return (
                (inlets[source].path, "value") if isinstance(source, tuple) and source in inlets else source
            )

        nodes = {
            path: replace(node, sources={port: moved(source) for port, source in node.sources.items()})
            for path, node in self.nodes.items()
        }
        outputs = {name: (moved(source), port) for name, (source, port) in self.outputs.items()}
        return Netlist(nodes | {n.path: n for n in inlets.values()}, self.scopes, values, outputs, inputs)

    @cached_property
    def schedule(self) -> tuple[Step, ...]:
        return schedule(self.nodes)

    @cached_property
    def order(self) -> list[Node]:
        """The blocks in the order in which the schedule completes their outputs."""
        return [node for kind, node in self.schedule if kind == "outputs"]

    def inside(self, part: str) -> list[str]:
        """The paths of the leaf blocks of a block or subsystem."""
        return [path for path in self.nodes if within(path, part)]

    def ancestors(self, paths: Iterable[str], through: Callable[[Node], Iterable[str]]) -> set[str]:
        """`paths` and everything that can be reached from them, going upstream `through` each block."""
        found, waiting = set(), list(paths)
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                waiting.extend(through(self.nodes[path]))
        return found

    @cached_property
    def layered(self) -> list[Node]:
        """The blocks that ask for a boundary layer and sit on a continuous loop, where they could slide."""

        def continuous(node: Node) -> list[str]:
            return [] if node.clock else node.upstream()

        asking = [node for node in self.nodes.values() if "layer" in node.component.arguments("observe")]
        return [node for node in asking if node.path in self.ancestors(continuous(node), continuous)]

    @cached_property
    def clocks(self) -> list[Clock]:
        return sorted({node.clock for node in self.nodes.values() if node.clock})

    @cached_property
    def signals(self) -> dict[str, Source]:
        """Everything that can be recorded or analysed, by name."""
        found: dict[str, Source] = {}
        for node in self.nodes.values():
            found |= {join(node.path, port): source for port, source in node.sources.items()}
            found |= {join(node.path, name): (node.path, name) for name in node.component.states}
        for scope in reversed(self.scopes):
            for child in scope.children.values():
                outputs = child.outputs
                ports = {**child.inputs, **outputs} if isinstance(child, Scope) else outputs
                found |= {join(child.path, port): source for port, source in ports.items()}
                if len(outputs) == 1:
                    (found[child.path],) = outputs.values()
            found |= {join(scope.path, name): source for name, source in scope.bus.items()}
        # A name on the bus means what the blocks read, even if the record has another form of it.
        return found | {name: source for name, (source, _) in self.outputs.items()} | dict(self.top.bus)

    def find(self, name: str) -> Source:
        """The signal at a dotted path."""
        path = name.replace("/", ".").replace("[", ".").removesuffix("]")
        if path not in self.signals:
            raise unknown("signal", name, [*self.outputs, *sorted(self.signals.keys() - self.outputs)])
        return self.signals[path]

    def declaration(self, source: Source) -> Port:
        if not isinstance(source, tuple):
            return Port("an unwired input")
        component = self.nodes[source[0]].component
        return component.port("outputs" if source[1] in component.outputs else "states", source[1])

    def describe(self, source: Source) -> str:
        return join(*source) if isinstance(source, tuple) else "its default"

    def axes(self, path: str, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        """What each axis of a block's output or state counts: "agent", "edge", "axis", ..., or "" if unknown.

        A port declares its axes with `dims`. A matrix without `dims` takes its rows from the signals that
        feed its block. The `shape` never gives a name; it only rules out one whose length does not fit.
        """
        graph = self.graph
        lengths = {AGENT: graph.size, EDGE: len(graph.links.senders) + graph.size} if graph else {}
        if (dims := self.declaration((path, name)).dims) is None:
            offered = [row for row in lengths if row in self._rows[path]] if len(shape) >= 2 else []
            dims = tuple(row for row in offered if lengths[row] == shape[0])[:1]
        pairs = zip([*dims, *[""] * len(shape)], shape, strict=False)
        return tuple(dim if lengths.get(dim, size) == size else "" for dim, size in pairs)

    @cached_property
    def _rows(self) -> dict[str, set[str]]:
        """What the rows of each block's undeclared matrices may count.

        covey's blocks promise one row per agent. bdsim's promise nothing, and pass on what they are fed.
        """
        rows = {path: set() if node.component.stock else {AGENT} for path, node in self.nodes.items()}
        feeds = [(path, s[0], self.declaration(s).dims) for path, n in self.nodes.items() for s in n.feeds()]
        known = -1
        while known < (known := sum(map(len, rows.values()))):
            for path, feeder, dims in feeds:
                rows[path] |= rows[feeder] if dims is None else {*dims[:1]}
        return rows
