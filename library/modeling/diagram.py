"""A bdsim diagram with Modelica's habits."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import bdsim

from covey.bdsim_engine.flattening import WiredDiagram
from covey.bdsim_engine.runtime import FactoryDiagram
from covey.core.component import Port, as_clock, seconds
from covey.core.errors import ModelError, unknown
from covey.core.parameters import Configurable, Parameter, option, outer, parameter
from covey.graph.graph import as_graph
from covey.hierarchy.copies import unattached
from covey.hierarchy.wiring import End, Same, Wiring, owner, ports
from covey.modeling.inventory import inventory
from covey.modeling.modifiers import Target, descend, modify_for_good
from covey.results.tables import Table


class Diagram(Configurable, WiredDiagram):
    """Named blocks, wired by port name.

    `graph` is the team's graph, or a list with one per mode, and `period` the sample period of
    sampled blocks that have no clock of their own. `seed` fixes every random draw.
    """

    graph: Any = parameter(None, "who hears whom", convert=as_graph)
    period: Any = option(None, "the default sample period", unit="s", convert=seconds)

    def __init__(
        self, name: str | None = None, *, graph: Any = None, period: Any = None, seed: int = 0
    ) -> None:
        WiredDiagram.__init__(self, Wiring(), name, seed)
        self.declared = {"graph": Diagram.graph, "period": Diagram.period}
        self.settings = {}
        self.assign("graph", graph, "graph")
        self.assign("period", period, "period")

    def declare(self, name: str, value: Any, description: str = "", **checks: Any) -> Any:
        """Give the diagram a parameter, and return a reference for its blocks to bind to."""
        declared = Parameter(None, description, **checks)
        declared.name = name
        self.declared = {**self.declared, name: declared}
        self.assign(name, value, name)
        return outer(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("declared", ()):
            self.set({name: value})
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("settings", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.settings[name]

    def add(self, name: str, block: Any, /, clock: Any = None, **inputs: Any) -> Any:
        """Add a block or a subsystem, and feed its inputs: `bd.add("plant", arm, u="controller.u")`.

        `clock` samples whatever stands in this place, also after a `replace`. A block that another
        diagram holds is copied. Returns the block as this diagram holds it.
        """
        if name in self.wiring.parts:
            raise ModelError(f"the name {name!r} is taken; use replace to swap a block")
        is_reused = isinstance(block, Same)
        known = ports(self.wiring.part(block.sibling) if is_reused else _as_block(block, name), "inputs")
        for port in inputs.keys() - set(known):
            raise unknown("input", port, known, name)
        self.wiring.parts[name] = part = block if is_reused else self._adopt(name, block)
        if (slot_clock := as_clock(clock, f"{name}.clock")) is not None:
            self.wiring.clocks[name] = slot_clock
        for port, source in inputs.items():
            self.connect(source, f"{name}.{port}")
        return part

    def _adopt(self, name: str, block: bdsim.Block) -> bdsim.Block:
        self.wiring.release(block)
        if owner(block) is not None:
            block = unattached(block, self.wiring.stock_clocks)
        block.name, block.bd = name, self
        return block

    def connect(self, start: Any, *ends: Any, name: str | None = None) -> None:
        """Wire an output to inputs. Each is "block.port", a block with one such port, or a bdsim plug."""
        if not any(isinstance(end, str) for end in (start, *ends)):
            super().connect(start, *ends, name=name)
            return
        for end in ends:
            self.wiring.link(self._source(start), self._end(end, "inputs"))

    def _source(self, start: Any) -> End | str:
        return start if isinstance(start, str) else self._end(start, "outputs")

    def _end(self, end: Any, kind: str) -> End:
        if isinstance(end, str):
            return self.wiring.end(end, kind)
        block = end.block if isinstance(end, bdsim.Plug) else end
        if not isinstance(block, bdsim.Block):
            raise ModelError(
                f'expected "block.port", a block or a plug, got {end!r:.60}; a constant is a TeamConstant'
            )
        own = str(block.name).rpartition("/")[2]
        if self.wiring.parts.get(own) is not block:
            raise ModelError(f"{block.name or block.type} is not a block of this diagram; add it first")
        return self.wiring.end(own if block is end else f"{own}.{end.port}", kind)

    def add_block(self, block: bdsim.Block) -> None:
        """How bdsim's factories, operators and `bd=` arguments add a block."""
        name = block.name
        while name is None or (block.name is None and name in self.wiring.parts):
            name = f"{block.type}.{next(self.blockcounter[block.type])}"
        if name in self.wiring.parts:
            raise ModelError(f"the name {name!r} is taken")
        block.name, block.bd = name, self
        self.wiring.parts[name] = block

    def add_wire(self, wire: bdsim.Wire, name: str | None = None) -> None:
        self.wiring.link(self._end(wire.start, "outputs"), self._end(wire.end, "inputs"))

    def clock(self, *args: Any, **kwargs: Any) -> bdsim.Clock:
        """A clock for bdsim's sampled blocks."""
        self.wiring.stock_clocks.append(made := bdsim.Clock(*args, **kwargs))
        return made

    def offer(self, **signals: Any) -> None:
        """Put signals on the bus. Each feeds every input of its name that has no wire of its own."""
        self.wiring.bus.update({name: self._source(source) for name, source in signals.items()})

    def expose(self, name: str, source: Any, dims: tuple[str, ...] | None = None, **details: Any) -> None:
        """Record `source` as `name` in every run. `details` are those of a `Port`, such as `unit`."""
        self.wiring.exposed[name] = (
            self._source(source),
            Port(details.pop("description", ""), dims, **details),
        )

    def set(self, params: Mapping[str, Any]) -> Self:
        """Change parameters for good, by dotted path: `bd.set({"controller.k3": 500})`."""
        modify_for_good(self, params)
        return self

    def consequences(self) -> dict[str, Any]:
        """The modifiers that must follow a change, for a loop whose defaults depend on its parts."""
        return {}

    def replace(self, path: str, block: Any) -> Self:
        """Put `block` in the place of the one at `path`, wired by port name, as Modelica's redeclare does."""
        target = descend(self, path)
        if block is None and target.name in getattr(target.holder, "declared", ()):
            return self.set({path: None})
        self.swap(target, _as_block(block, path))
        return self.set({})

    def swap(self, target: Target, block: bdsim.Block) -> None:
        """The wiring of `replace`, without its `consequences`."""
        path, _, holder, name = target
        level = getattr(holder, "subsystem", holder)
        if not isinstance(level, Diagram):
            raise ModelError(f"cannot replace {path}: {path.rpartition('.')[0]} is not a covey subsystem")
        if isinstance(entry := level.wiring.parts.get(name), Same):
            raise ModelError(
                f"cannot replace {path}: it is the block {entry.sibling!r} used again; replace that"
            )
        level.wiring.part(name)
        self.wiring.release(block)
        level.wiring.release(block)
        wiring = level.wiring.replaced(name, block, path)  # refuses before anything changes
        wiring.parts[name] = level._adopt(name, block)
        level.wiring = wiring
        target.remember("replace", block)

    def __getitem__(self, path: Any) -> Any:
        """The block at a dotted path."""
        if not isinstance(path, str):
            return super().__getitem__(path)
        _, _, holder, name = descend(self, path)
        return (self.wiring if holder is self else Wiring.inside(holder) or Wiring()).part(name)

    def __iter__(self) -> Iterator[str]:
        """The names of the blocks."""
        return iter(self.wiring.parts)

    def __len__(self) -> int:
        return len(self.wiring.parts)

    def __repr__(self) -> str:
        return f"Diagram({', '.join(self.wiring.parts)})"

    def table(self) -> Table:
        """Every parameter with its value, and every state with its start, by dotted path."""
        return inventory(self)

    def draw(self, path: Any = None, **options: Any) -> Any:
        """Draw the diagram as SVG, PNG or PDF. `covey.drawing.draw` lists the options."""
        from covey.drawing import draw

        return draw(self, path, **options)

    def _repr_svg_(self) -> str:
        return str(self.draw())

    def copy(self) -> Self:
        """An independent diagram with the same blocks, wires and parameters."""
        return copy.deepcopy(self)

    __deepcopy__ = None  # type: ignore[assignment]  # bdsim's would copy the flat lists too

    def __getstate__(self) -> dict[str, Any]:
        counters = [name for name in vars(self) if name.startswith("n_auto")]
        return {
            name: vars(self)[name] for name in ("name", "declared", "settings", "wiring", "seed", *counters)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        FactoryDiagram.__init__(self)
        vars(self).update(state)


def _as_block(block: Any, where: str) -> bdsim.Block:
    if not isinstance(block, bdsim.Block):
        hint = f"; did you mean {block.__name__}()?" if isinstance(block, type) else ""
        raise ModelError(f"{where}: expected a block or a subsystem, got {block!r:.60}{hint}")
    return block
