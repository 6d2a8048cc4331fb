"""A hierarchy as the flat lists of blocks, wires and clocks that bdsim's engine runs."""

import copy
from typing import Any

import bdsim
from bdsim.blocks import Constant, Null

from covey.bdsim_engine.runtime import FactoryDiagram
from covey.core.parameters import Configurable
from covey.hierarchy.copies import unattached
from covey.hierarchy.elaboration import Elaboration
from covey.hierarchy.wiring import Wiring, clock_of
from covey.model.nodes import Source


class WiredDiagram(FactoryDiagram):
    """A bdsim diagram that keeps its hierarchy in `wiring`, and derives bdsim's flat lists from that."""

    def __init__(self, wiring: Wiring, name: str | None = None, seed: int = 0) -> None:
        super().__init__(name)
        self.wiring, self.seed = wiring, seed

    @property  # type: ignore[override]
    def compiled(self) -> bool:
        """bdsim asks this before each run, so a changed diagram never runs on an old plan."""
        return vars(self)["compiling"] or self.compile()

    @compiled.setter
    def compiled(self, value: bool) -> None:
        vars(self).setdefault("compiling", False)

    def compile(self, *args: Any, **kwargs: Any) -> bool:
        """Make bdsim's flat lists anew from the hierarchy, which stays as it is."""
        self._flatten()
        self.compiling = True
        try:
            return bool(super().compile(*args, **kwargs))
        finally:
            self.compiling = False

    def _flatten(self) -> None:
        self.stand_ins: dict[str, bdsim.Block] = {}  # bdsim needs an object for each use of a block
        elaboration = Elaboration(self, compiled=False)
        levels, blocks = {level.scope: level for level in elaboration.levels}, elaboration.blocks
        self.clocklist = list(
            dict.fromkeys(c for level in levels.values() for c in level.wiring.stock_clocks)
        )
        for path, node in elaboration.netlist.nodes.items():
            block = blocks[path]
            if node.home != path:  # bdsim's own blocks keep part of their state in attributes
                block = unattached(block, self.clocklist) if node.component.stock else copy.copy(block)
                blocks[path] = self.stand_ins[path] = block
            block.bd = self
            if isinstance(levels[node.scope].part, Configurable):
                above = [levels[scope].name for scope in node.scope.chain() if scope.parent]
                block.name = "/".join([*reversed(above), path.removeprefix(f"{node.scope.path}.")])
        self.blocklist, self.subsystems = list(blocks.values()), {}
        for clock in self.clocklist:
            clock.bd = self
            clock.blocklist = [block for block in self.blocklist if clock_of(block) is clock]
        self.wirelist = _wires(elaboration, self.blocklist)


def _wires(elaboration: Elaboration, blocklist: list[bdsim.Block]) -> list[bdsim.Wire]:
    """All wires. The sources of unwired inputs, and a sink for unused outputs, join the `blocklist`."""
    nodes, blocks = elaboration.netlist.nodes, elaboration.blocks

    def plug(source: Source) -> bdsim.Plug:
        if isinstance(source, tuple):
            return blocks[source[0]][list(nodes[source[0]].component.outputs).index(source[1])]
        blocklist.append(Constant(source, name=f"_default.{len(blocklist)}"))
        return blocklist[-1][0]

    wires = [
        bdsim.Wire(plug(s), blocks[node.path][i])
        for node in nodes.values()
        for i, s in enumerate(node.sources.values())
    ]
    for level in elaboration.levels:
        if level.scope.component:  # so that bdsim can watch the outputs of one of our subsystems
            level.part.outports = list(map(plug, level.scope.outputs.values()))
    # bdsim prints a line for each output that leads nowhere.
    wired = {(wire.start.block, wire.start.port) for wire in wires}
    if loose := [b[i] for b in blocklist for i in range(b.nout) if (b, i) not in wired]:
        blocklist.append(sink := Null(len(loose), name="_unused"))
        wires += [bdsim.Wire(end, sink[i]) for i, end in enumerate(loose)]
    return wires
