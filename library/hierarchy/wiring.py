"""One level of a hierarchy: named parts, the links between their ports, and its bus."""

from __future__ import annotations

import copy
import itertools
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import bdsim
from bdsim.blocks import InPort, OutPort

from covey.core.component import Clock, Component, Every, Port
from covey.core.errors import ModelError, unknown
from covey.stock.base import port_names

End: TypeAlias = tuple[str, str]
"""A part's name and one of its ports."""
BOUNDARY = ""
"""The name under which a subsystem sees its own ports from inside."""
MOST_LEVELS = 100  # deeper hierarchies would exhaust Python's stack


@dataclass(frozen=True)
class Same:
    """A second use of a sibling block. Replacing or modifying that block changes both."""

    sibling: str


def ports(part: Any, kind: str) -> list[str]:
    """The names of a part's "inputs" or "outputs"."""
    return list(getattr(part, kind)) if isinstance(part, Component) else port_names(part, kind)


def owner(block: bdsim.Block) -> bdsim.BlockDiagram | None:
    """The diagram that holds a block."""
    try:
        return block.bd
    except RuntimeError:
        return None


def clock_of(block: bdsim.Block) -> bdsim.Clock | None:
    """The clock of one of bdsim's sampled blocks. Unlike the clock's own list, this also holds for a copy."""
    return vars(block).get("_clock")


def require_depth(depth: int) -> None:
    if depth > MOST_LEVELS:
        raise ModelError(
            f"subsystems are nested more than {MOST_LEVELS} deep. Put the blocks side by side, "
            "and see that no subsystem builds itself without end"
        )


def _port_at(plug: bdsim.Plug, kind: str) -> str:
    known = ports(plug.block, kind)
    if plug.port not in range(len(known)):
        raise ModelError(
            f"{plug.block.name}: it has no {kind[:-1]} {plug.port!r}; "
            + (f"its {kind} are numbered 0 to {len(known) - 1}" if known else f"it has no {kind} at all")
        )
    return known[cast(int, plug.port)]


@dataclass
class Wiring:
    """The parts of one diagram and what connects them.

    A source stays as it was written until it is needed, so that it may name a part that is added later.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    links: dict[End, End | str] = field(default_factory=dict)
    bus: dict[str, End | str] = field(default_factory=dict)
    exposed: dict[str, tuple[End | str, Port]] = field(default_factory=dict)
    clocks: dict[str, Clock | Every] = field(default_factory=dict)
    stock_clocks: list[bdsim.Clock] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, bd: bdsim.BlockDiagram) -> Wiring:
        """The wiring of any diagram. One of bdsim's own is read and left as it is."""
        if hasattr(bd, "wiring"):
            return bd.wiring
        # SUBSYSTEM copies the clocks of its blocks, and no diagram lists the copies.
        held = [clock for block in bd.blocklist if block.isclocked and (clock := clock_of(block))]
        clocks = dict.fromkeys([*bd.clocklist, *held])
        wiring = cls(stock_clocks=list(clocks))
        names: dict[bdsim.Block, str] = {}
        for block in bd.blocklist:
            if isinstance(block, InPort):
                names[block], wiring.inputs = BOUNDARY, ports(block, "outputs")
            elif isinstance(block, OutPort):
                names[block], wiring.outputs = BOUNDARY, ports(block, "inputs")
            else:
                names[block] = str(block.name).replace("/", ".")
                wiring.parts[names[block]] = block
        for wire in bd.wirelist:
            start, end = wire.start, wire.end
            wiring.link(
                (names[start.block], _port_at(start, "outputs")),
                (names[end.block], _port_at(end, "inputs")),
            )
        for name, flattened in bd.subsystems.items():  # after compile, their outputs keep their names
            for port, plug in zip(ports(flattened, "outputs"), flattened.outports, strict=True):
                if plug is not None and plug.block in names:
                    source = names[plug.block], ports(plug.block, "outputs")[plug.port]
                    path = name.replace("/", ".")
                    wiring.bus |= {f"{path}.{port}": source} | ({path: source} if flattened.nout == 1 else {})
        return wiring

    @classmethod
    def inside(cls, part: Any) -> Wiring | None:
        """The wiring within a subsystem, ours or bdsim's. None for a leaf block."""
        return cls.of(part.subsystem) if getattr(part, "blockclass", "") == "subsystem" else None

    def part(self, name: str) -> Any:
        """The block or subsystem of this name. For a second use, that is the first one."""
        if name not in self.parts:
            raise unknown("block", name, self.parts)
        part = self.parts[name]
        return self.part(part.sibling) if isinstance(part, Same) else part

    def split(self, path: str) -> tuple[str, str] | None:
        """The part that `path` starts with, and the rest. Names such as "gain.0" hold dots too."""
        if path in self.parts and "/" not in path:
            return path, ""
        words = path.replace("/", ".").split(".")
        for count in range(len(words), 0, -1):
            if (name := ".".join(words[:count])) in self.parts:
                return name, ".".join(words[count:])
        return None

    def end(self, text: End | str, kind: str) -> End:
        """Read "block.port", "block[0]", a block with one port of that kind, or a boundary port."""
        if isinstance(text, tuple):
            return text
        boundary = self.inputs if kind == "outputs" else self.outputs
        if text in boundary:
            return BOUNDARY, text
        found = self.split(re.sub(r"\[(\w+)\]$", r".\1", text) if text.endswith("]") else text)
        if found is None:
            raise unknown("block", text.partition(".")[0], [*self.parts, *boundary, *self.bus])
        name, port = found
        known = ports(self.part(name), kind)
        if not port and len(known) != 1:
            raise ModelError(
                f"{name}: name one of its {kind}, as in '{name}.<port>'. Known: {', '.join(known)}."
            )
        if port.isdigit() and int(port) < len(known):
            port = known[int(port)]
        if port and port not in known:
            raise unknown(kind[:-1], port, known, name)
        return name, port or known[0]

    def source(self, text: End | str) -> End:
        """The output that `text` names, which may be a signal on the bus."""
        return self.end(self.bus.get(text, text) if isinstance(text, str) else text, "outputs")

    def feeder(self, name: str, port: str) -> End | None:
        """What feeds an input: its link or, without one, the bus signal of the same name."""
        if (name, port) in self.links:
            return self.source(self.links[name, port])
        return self.source(port) if name != BOUNDARY and self.offers(port) else None

    def offers(self, signal: str) -> bool:
        """Whether an unwired input of this name is fed by the bus."""
        return signal in self.bus or signal in self.inputs

    def link(self, source: End | str, target: End) -> None:
        """Wire an output to an input that has no wire yet."""
        if target in self.links:
            feeder = dotted(self.links[target])
            raise ModelError(
                f"{dotted(target)} is already fed by {feeder}, so {dotted(source)} cannot feed it"
            )
        if isinstance(source, str) and self.split(source):
            self.source(source)  # a misspelt port fails on the line that has it
        self.links[target] = source

    def release(self, block: bdsim.Block) -> None:
        """Give up an unwired stock block, which its factory has added in bd.add("gain", bd.GAIN(2))."""
        name = str(block.name).rpartition("/")[2]
        wired = (end[0] for end in itertools.chain(self.links, self.links.values()) if isinstance(end, tuple))
        if not isinstance(block, Component) and self.parts.get(name) is block and name not in wired:
            del self.parts[name]
            block.bd = None

    def replaced(self, name: str, new: Any, where: str) -> Wiring:
        """This wiring with another block in place of `name`, if its ports fit."""
        old = self.part(name)
        uses = [use for use, part in self.parts.items() if use == name or part == Same(name)]
        inputs, outputs = (self._matching_ports(old, new, kind) for kind in ("inputs", "outputs"))

        def moved(end: End, matches: dict[str, str], kind: str) -> End:
            if end[0] in uses and end[1] not in matches:
                raise ModelError(
                    f"cannot replace {where}: its {kind[:-1]} {end[1]!r} is in use, but the {kind} of "
                    f"{type(new).__name__} are: {', '.join(ports(new, kind)) or 'none'}"
                )
            return (end[0], matches[end[1]]) if end[0] in uses else end

        def kept(source: End | str) -> End | str:
            if isinstance(source, str) and source not in self.inputs:
                found = self.split(source.partition("[")[0])
                if found is None or found[0] not in uses:
                    return source
            return moved(self.end(source, "outputs"), outputs, "outputs")

        def linked(source: End | str) -> End | str:
            return source if source in self.bus else kept(source)

        result = copy.copy(self)
        result.parts = {**self.parts, name: new}
        result.bus = {signal: kept(source) for signal, source in self.bus.items()}
        result.exposed = {signal: (linked(source), port) for signal, (source, port) in self.exposed.items()}
        result.links = {
            moved(target, inputs, "inputs"): linked(source) for target, source in self.links.items()
        }
        for port in ports(new, "inputs"):
            if (name, port) not in result.links and not self.offers(port) and default(new, port) is None:
                offered = ", ".join([*self.bus, *self.inputs]) or "nothing"
                raise ModelError(
                    f"cannot replace {where}: nothing feeds the input {port!r} of {type(new).__name__}; "
                    f"the loop offers: {offered}"
                )
        return result

    def _matching_ports(self, old: Any, new: Any, kind: str) -> dict[str, str]:
        """Old port to new port: by name, or by position where names cannot tell."""
        before, after = ports(old, kind), ports(new, kind)
        unnamed = "0" in before or "0" in after
        only_input = kind == "inputs" and len(after) == 1 and not self.offers(after[0])
        if len(before) == len(after) and (unnamed or only_input):
            return dict(zip(before, after, strict=True))
        return {port: port for port in before if port in after}


def default(part: Any, port: str) -> float | None:
    """The value of an input that may stay unwired."""
    return part.port("inputs", port).default if isinstance(part, Component) else None


def dotted(end: End | str) -> str:
    return end if isinstance(end, str) else ".".join(filter(None, end))
