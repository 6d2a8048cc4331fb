"""Turns a hierarchy of diagrams and subsystems into a netlist."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import bdsim

from covey.core.component import Clock, Component, Every, Port, as_clock
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import Configurable, Expression
from covey.hierarchy.wiring import BOUNDARY, End, Same, Wiring, clock_of, default, ports, require_depth
from covey.model.feedthrough import before_several_outputs, with_early_outputs, with_given_starts
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope, Source, join
from covey.model.schedule import LoopError, schedule
from covey.stock.base import Opaque
from covey.stock.rules import lower


def elaborate(bd: bdsim.BlockDiagram, compiled: bool = True) -> Netlist:
    """The netlist of a diagram as it is now. With `compiled=False`, bdsim's blocks keep their own methods."""
    return Elaboration(bd, compiled).netlist


@dataclass(eq=False)
class Level:
    """A scope, with the diagram or subsystem that it is read from."""

    name: str
    part: Any
    wiring: Wiring
    scope: Scope
    parent: Level | None
    clock: Clock | None
    """The one that `Every` counts."""
    is_sampled: bool = False
    inner: dict[str, Level] = field(default_factory=dict)


class Elaboration:
    """The `netlist` of a diagram, and the objects behind it, which only bdsim's engine and drawings need."""

    def __init__(self, bd: bdsim.BlockDiagram, compiled: bool = True) -> None:
        if not isinstance(bd, bdsim.BlockDiagram):
            raise ModelError(f"expected a covey.Diagram or a bdsim diagram, got {type(bd).__name__}")
        self.levels: list[Level] = []
        self.blocks: dict[str, bdsim.Block] = {}
        """The block behind each node, by path."""
        self._compiled = compiled
        self._stand_ins: dict[str, bdsim.Block] = {} if compiled else getattr(bd, "stand_ins", {})
        self._nodes: dict[str, Node] = {}
        self._values: dict[str, Any] = {}
        top = _scope("", "", bd, None)
        self._graph = top.settings.get("graph")
        period = top.settings.get("period")
        self._enter(Level("", bd, Wiring.of(bd), top, None, Clock(period) if period else None))
        for level in self.levels:
            self._connect(level)
        scopes = tuple(level.scope for level in self.levels)
        self.netlist = self._scheduled(Netlist(self._nodes, scopes, self._values, self._outputs()))

    def _enter(self, level: Level, depth: int = 0) -> None:
        """Make the nodes and scopes of a level and of those within it, as yet without their wires."""
        require_depth(depth)
        self.levels.append(level)
        scope = level.scope
        self._collect(level.part, scope.home)
        for name, entry in level.wiring.parts.items():
            part, path = level.wiring.part(name), join(scope.path, name)
            home = join(scope.home, entry.sibling if isinstance(entry, Same) else name)
            clock = _clock(level, name, part)
            if (wiring := Wiring.inside(part)) is not None:
                inner = _scope(path, home, part, scope)
                level.inner[name] = Level(name, part, wiring, inner, level, clock or level.clock, bool(clock))
                self._enter(level.inner[name], depth + 1)
                continue
            if isinstance(part, Component):
                component = part.detached()
            else:
                component = lower(part) if self._compiled else Opaque(part)
            self.blocks[path] = self._stand_ins.get(path, part)
            self._nodes[path] = Node(path, home, component, scope, clock, {}, _traces(path, part))
            self._collect(component, home, nested=True)

    def _collect(self, owner: Any, home: str, nested: bool = False) -> None:
        for name, value in owner.settings.items() if isinstance(owner, Configurable) else ():
            if nested and isinstance(value, Component):
                self._collect(value, join(home, name), nested)
            elif owner.declared[name].traced and value is not None and not isinstance(value, Expression):
                self._values[join(home, name)] = aligned(value, self._graph, join(home, name))

    def _connect(self, level: Level) -> None:
        """Fill in the mappings of a scope and of its nodes. Nothing changes them after this."""
        scope: Any = level.scope
        for name in level.wiring.bus:
            scope.bus[name] = self._resolve(level, level.wiring.source(name))
        for name in level.wiring.parts:
            if name in level.inner:
                scope.children[name] = level.inner[name].scope
                continue
            node: Any = self._nodes[join(scope.path, name)]
            node.sources.update({port: self._feed(level, name, port) for port in node.component.inputs})
            scope.children[name] = node
        if level.parent:
            scope.outputs.update({port: self._feed(level, BOUNDARY, port) for port in level.wiring.outputs})
            for port in level.wiring.inputs:
                with contextlib.suppress(ModelError):  # it may stay unwired, unless a block reads it
                    scope.inputs[port] = self._feed(level.parent, level.name, port)

    def _feed(self, level: Level, name: str, port: str) -> Source:
        """What an input is wired to, through any number of subsystem boundaries."""
        if port in level.scope.bus and name != BOUNDARY and (name, port) not in level.wiring.links:
            return level.scope.bus[port]
        end = level.wiring.feeder(name, port)
        if end is not None:
            return self._resolve(level, end)
        if name != BOUNDARY and (value := default(level.wiring.part(name), port)) is not None:
            return float(value)
        kind = "output" if name == BOUNDARY else "input"
        offered = f"; the loop offers: {', '.join(level.wiring.bus)}" if level.wiring.bus else ""
        where = join(level.scope.path, name)
        raise ModelError(f"{where}: nothing is connected to its {kind} {port!r}{offered}")

    def _resolve(self, level: Level, end: End) -> Source:
        name, port = end
        if name == BOUNDARY:
            if level.parent is None:
                raise ModelError("a diagram with an INPORT runs only as a subsystem")
            return self._feed(level.parent, level.name, port)
        path, inner = join(level.scope.path, name), level.inner.get(name)
        known = ports(inner.part, "outputs") if inner else self._nodes[path].component.outputs
        if port not in known:
            raise unknown("output", port, known, path)
        return self._feed(inner, BOUNDARY, port) if inner else (path, port)

    def _outputs(self) -> dict[str, tuple[Source, Port]]:
        """What the diagram exposes and its blocks record. A signal whose name is taken goes by its path."""
        found: dict[str, tuple[Source, Port]] = {}
        for level in self.levels:
            for name, (source, port) in level.wiring.exposed.items():
                signal = self._resolve(level, level.wiring.source(source))
                found[join(level.scope.path, name) if name in found else name] = signal, port
        for path, node in self._nodes.items():
            for name, declared in node.component.outputs.items():
                if isinstance(declared, Port) and declared.record:
                    found[join(path, name) if name in found else name] = (path, name), declared
        return found

    def _scheduled(self, netlist: Netlist) -> Netlist:
        """The netlist with all that its schedule needs to know. A run that reuses a program needs none."""
        netlist = with_given_starts(netlist)
        try:
            schedule(before_several_outputs(netlist) if self._compiled else netlist.nodes)
        except LoopError as loop:
            nodes = [netlist.nodes[path] for path in loop.paths]
            divisible = [node.title for node in nodes if len(node.component.outputs) > 1]
            if not divisible:
                raise
            if not self._compiled or any(node.component.opaque for node in netlist.nodes.values()):
                raise ModelError(
                    f"{loop}. On bdsim's engine, all outputs of {divisible[0]} wait for its inputs; "
                    "if one need not, split the block or use the compiled engine"
                ) from None
            return with_early_outputs(netlist)
        return netlist


def _scope(path: str, home: str, part: Any, parent: Scope | None) -> Scope:
    if not isinstance(part, Configurable):
        return Scope(path, home, parent, {}, {})
    component = part.detached() if isinstance(part, Component) else None
    return Scope(path, home, parent, part.settings, part.declared, component)


def _traces(path: str, block: bdsim.Block) -> tuple[str, ...]:
    if block.nout or block.type in ("stop", "null", "event"):
        return ()
    labels = getattr(block, "labels", None)
    if block.type == "scope" and labels and len(set(labels)) == block.nin:
        return tuple(map(str, labels))
    return (path,) if block.nin == 1 else tuple(join(path, port) for port in ports(block, "inputs"))


def _clock(level: Level, name: str, part: Any) -> Clock | None:
    if not isinstance(part, Component):
        return _stock_clock(level, name, part)
    clock = part.settings.get("clock") or level.wiring.clocks.get(name)
    if clock is None and (level.is_sampled or part.always_sampled):
        clock = Every()
    if not isinstance(clock, Every):
        return clock
    if level.clock is None:
        path = join(level.scope.path, name)
        raise ModelError(f"{path} is sampled: give it clock=<period>, or its diagram period=<period>")
    return Clock(level.clock.period * clock.samples, level.clock.offset)


def _stock_clock(level: Level, name: str, part: bdsim.Block) -> Clock | None:
    path = join(level.scope.path, name)
    if part.isclocked:
        around: Level | None = level
        while around and clock_of(part) not in around.wiring.stock_clocks:
            around = around.parent
        if around is None:
            raise ModelError(f"{path}: its clock belongs to no diagram here; make it with bd.clock(period)")
        clock = as_clock(clock_of(part), path)
        assert isinstance(clock, Clock)
        return clock
    if (level.is_sampled or name in level.wiring.clocks) and (part.nstates or part.blockclass == "subsystem"):
        raise ModelError(f"{path} stands where blocks are sampled, but bdsim's blocks keep their own timing")
    return None
