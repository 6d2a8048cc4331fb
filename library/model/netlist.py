"""A hierarchy flattened to leaf blocks, with every wire, clock and parameter resolved."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import bdsim

from covey.core.component import Clock, Component, Every, Port, as_clock
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import Configurable, Expression
from covey.graph.graph import Graph
from covey.hierarchy.wiring import BOUNDARY, End, Same, Wiring, default, dotted, ports
from covey.stock.rules import Opaque, lower

Signal: TypeAlias = tuple[str, str]
"""A leaf block's path and one of its outputs or states."""
Source: TypeAlias = Signal | float


def join(*names: str) -> str:
    return ".".join(filter(None, names))


@dataclass(eq=False)
class Scope:
    """The diagram, or one use of a subsystem."""

    path: str
    home: str
    """The path that its parameters are kept under. It differs from `path` in a second use."""
    part: Any
    wiring: Wiring
    parent: Scope | None = None
    clock: Clock | None = None
    clocked: bool = False
    children: dict[str, Scope | Node] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings: dict[str, Any] = getattr(self.part, "settings", {})
        self.name = (
            self.path.removeprefix(self.parent.path + ".") if self.parent and self.parent.path else self.path
        )

    def chain(self) -> Iterator[Scope]:
        yield self
        if self.parent:
            yield from self.parent.chain()


@dataclass(eq=False)
class Node:
    """One use of a leaf block."""

    path: str
    home: str
    part: bdsim.Block
    component: Component
    scope: Scope
    clock: Clock | None
    sources: dict[str, Source] = field(default_factory=dict)
    stands_for: tuple[str, ...] = ()
    """The blocks that it computes at once, if it is a bank."""

    @property
    def held(self) -> bool:
        """Its outputs change only when its clock ticks."""
        return self.clock is not None and not self.component.stock

    @property
    def flows(self) -> bool:
        return self.clock is None and bool(self.component.states)

    @property
    def title(self) -> str:
        return f"{self.path} ({self.component.title})"

    def upstream(self, *equations: str) -> list[str]:
        """The blocks that these equations read; without any, all that feed this one."""
        names = self.component.reads(*equations) if equations else self.sources
        return [source[0] for name in names if isinstance(source := self.sources[name], tuple)]


class Netlist:
    """A snapshot of a diagram. With `compiled=False`, bdsim's blocks keep their own methods."""

    def __init__(self, bd: bdsim.BlockDiagram, compiled: bool = True) -> None:
        if not isinstance(bd, bdsim.BlockDiagram):
            raise ModelError(f"expected a covey.Diagram or a bdsim diagram, got {type(bd).__name__}")
        self.nodes: dict[str, Node] = {}
        self.scopes: list[Scope] = []
        self.values: dict[str, Any] = {}
        """Every traced parameter that has no other owner, by path."""
        self._stand_ins: dict[str, bdsim.Block] = {} if compiled else getattr(bd, "stand_ins", {})
        self._lower = lower if compiled else Opaque
        settings = getattr(bd, "settings", {})
        self.graph: Graph | None = settings.get("graph")
        self.top = Scope("", "", bd, Wiring.of(bd), clock=as_clock(settings.get("period"), "period"))  # type: ignore[arg-type]
        self._enter(self.top)
        for scope in self.scopes:
            for name, child in scope.children.items():
                if isinstance(child, Node):
                    child.sources = {port: self._feed(scope, name, port) for port in child.component.inputs}
        self.sort()

    def with_nodes(self, nodes: dict[str, Node]) -> Netlist:
        """A copy with fewer or other blocks."""
        twin = copy.copy(self)
        twin.nodes = nodes
        twin.sort()
        return twin

    def _enter(self, scope: Scope) -> None:
        self.scopes.append(scope)
        self._collect(scope.part, scope.home)
        for name, entry in scope.wiring.parts.items():
            part, path = scope.wiring.part(name), join(scope.path, name)
            home = join(scope.home, entry.sibling if isinstance(entry, Same) else name)
            clock = self._clock(scope, name, part)
            if (inner := Wiring.inside(part)) is not None:
                child = Scope(path, home, part, inner, scope, clock or scope.clock, clock is not None)
                scope.children[name] = child
                self._enter(child)
                continue
            component = part.view() if isinstance(part, Component) else self._lower(part)
            part = self._stand_ins.get(path, part)
            scope.children[name] = self.nodes[path] = Node(path, home, part, component, scope, clock)
            self._collect(component, home, nested=True)

    def _collect(self, owner: Any, home: str, nested: bool = False) -> None:
        for name, value in owner.settings.items() if isinstance(owner, Configurable) else ():
            if nested and isinstance(value, Component):
                self._collect(value, join(home, name), nested)
            elif owner.declared[name].traced and value is not None and not isinstance(value, Expression):
                self.values[join(home, name)] = aligned(value, self.graph, join(home, name))

    def _clock(self, scope: Scope, name: str, part: Any) -> Clock | None:
        path = join(scope.path, name)
        if not isinstance(part, Component):
            return self._stock_clock(scope, name, part)
        clock = part.settings.get("clock") or scope.wiring.clocks.get(name)
        if clock is None and (scope.clocked or part.always_sampled):
            clock = Every()
        if not isinstance(clock, Every):
            return clock
        if scope.clock is None:
            raise ModelError(f"{path} is sampled: give it clock=<period>, or its diagram period=<period>")
        return Clock(scope.clock.period * clock.samples, scope.clock.offset)

    def _stock_clock(self, scope: Scope, name: str, part: bdsim.Block) -> Clock | None:
        path = join(scope.path, name)
        if part.isclocked:
            for clock in (clock for outer in scope.chain() for clock in outer.wiring.stock_clocks):
                if part in clock.blocklist:
                    return as_clock(clock, path)  # type: ignore[return-value]
            raise ModelError(f"{path}: its clock belongs to no diagram here; make it with bd.clock(period)")
        if (scope.clocked or name in scope.wiring.clocks) and (
            part.nstates or part.blockclass == "subsystem"
        ):
            raise ModelError(
                f"{path} stands where blocks are sampled, but bdsim's blocks keep their own timing"
            )
        return None

    def _feed(self, scope: Scope, name: str, port: str) -> Source:
        """What an input is wired to, through any number of subsystem boundaries."""
        end = scope.wiring.feeder(name, port)
        if end is not None:
            return self.resolve(scope, end)
        if name != BOUNDARY and (value := default(scope.wiring.part(name), port)) is not None:
            return float(value)
        kind = "output" if name == BOUNDARY else "input"
        offered = f"; the loop offers: {', '.join(scope.wiring.bus)}" if scope.wiring.bus else ""
        raise ModelError(f"{join(scope.path, name)}: nothing is connected to its {kind} {port!r}{offered}")

    def resolve(self, scope: Scope, end: End) -> Source:
        name, port = end
        if name == BOUNDARY:
            if scope.parent is None:
                raise ModelError("a diagram with an INPORT runs only as a subsystem")
            return self._feed(scope.parent, scope.name, port)
        child = scope.children[name]
        if port not in ports(child.part, "outputs"):
            raise unknown("output", port, ports(child.part, "outputs"), child.path)
        return (child.path, port) if isinstance(child, Node) else self._feed(child, BOUNDARY, port)

    def sort(self) -> None:
        """Put the blocks in an `order` in which each comes after those whose outputs it needs at once."""
        for derived in ("clocks", "layered"):
            vars(self).pop(derived, None)
        needs = {path: node.upstream("observe", "sample") for path, node in self.nodes.items()}
        try:
            self.order = [self.nodes[path] for path in graphlib.TopologicalSorter(needs).static_order()]
        except graphlib.CycleError as error:
            raise ModelError(
                f"algebraic loop: {' -> '.join(error.args[1])}. Put a block with a state on it, such as a lag"
            ) from None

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
            for name, child in scope.children.items():
                if isinstance(child, Scope):
                    found |= {
                        join(child.path, port): self._feed(scope, name, port) for port in child.wiring.inputs
                    }
                outputs = ports(child.part, "outputs")
                found |= {join(child.path, port): self.resolve(scope, (name, port)) for port in outputs}
                if len(outputs) == 1:
                    found[child.path] = self.resolve(scope, (name, outputs[0]))
            found |= {
                join(scope.path, name): self.resolve(scope, scope.wiring.source(name))
                for name in scope.wiring.bus
            }
        # A name on the bus means what the blocks read, even if the record has another form of it.
        on_bus = {name: found[name] for name in self.top.wiring.bus}
        return found | {name: source for name, (source, _) in self.exposed.items()} | on_bus

    @cached_property
    def exposed(self) -> dict[str, tuple[Source, Port]]:
        """The signals of every Dataset. One whose name is taken goes by its path."""
        found: dict[str, tuple[Source, Port]] = {}
        for scope in self.scopes:
            for name, (source, port) in scope.wiring.exposed.items():
                signal = self.resolve(scope, scope.wiring.source(source))
                found[join(scope.path, name) if name in found else name] = signal, port
        for node in self.nodes.values():
            for name in node.component.outputs:
                if (port := node.component.port("outputs", name)).record:
                    found[join(node.path, name) if name in found else name] = (node.path, name), port
        return found

    def find(self, name: str) -> Source:
        """The signal at a dotted path."""
        path = name.replace("/", ".").replace("[", ".").removesuffix("]")
        if path not in self.signals:
            raise unknown("signal", name, [*self.exposed, *sorted(self.signals.keys() - self.exposed)])
        return self.signals[path]

    def declaration(self, source: Source) -> Port:
        if not isinstance(source, tuple):
            return Port("an unwired input")
        component = self.nodes[source[0]].component
        return component.port("outputs" if source[1] in component.outputs else "states", source[1])

    def describe(self, source: Source) -> str:
        return dotted(source) if isinstance(source, tuple) else "its default"
