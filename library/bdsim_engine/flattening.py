"""A hierarchy as the flat lists of blocks, wires and clocks that bdsim's engine runs."""

import copy
from typing import Any

import bdsim
from bdsim.blocks import Constant, Null

from covey.core.component import Component
from covey.core.parameters import Configurable
from covey.hierarchy.wiring import unattached
from covey.model.netlist import Netlist, Source


def flatten(bd: Any) -> None:
    """Make the diagram's flat lists anew. Its hierarchy stays as it is."""
    bd.stand_ins = {}  # bdsim needs an object for each use of a block
    netlist = Netlist(bd, compiled=False)
    bd.clocklist = list(dict.fromkeys(clock for s in netlist.scopes for clock in s.wiring.stock_clocks))
    for node in netlist.nodes.values():
        if node.home != node.path:  # bdsim's own blocks keep part of their state in attributes
            twin = unattached(node.part, bd.clocklist) if node.component.stock else copy.copy(node.part)
            node.part = bd.stand_ins[node.path] = twin
        node.part.bd = bd
        if isinstance(node.scope.part, Configurable):
            above = [scope.name for scope in node.scope.chain() if scope.name]
            node.part.name = "/".join([*reversed(above), node.path.removeprefix(f"{node.scope.path}.")])
    bd.blocklist, bd.subsystems = [node.part for node in netlist.nodes.values()], {}
    for clock in bd.clocklist:
        clock.bd = bd
        clock.blocklist = [block for block in clock.blocklist if block in bd.blocklist]
    bd.wirelist = _wires(netlist, bd.blocklist)


def _wires(netlist: Netlist, blocklist: list[bdsim.Block]) -> list[bdsim.Wire]:
    """All wires. The sources of unwired inputs, and a sink for unused outputs, join the `blocklist`."""
    nodes = netlist.nodes

    def plug(source: Source) -> bdsim.Plug:
        if isinstance(source, tuple):
            return nodes[source[0]].part[list(nodes[source[0]].component.outputs).index(source[1])]
        blocklist.append(Constant(source, name=f"_default.{len(blocklist)}"))
        return blocklist[-1][0]

    wires = [
        bdsim.Wire(plug(s), node.part[i])
        for node in nodes.values()
        for i, s in enumerate(node.sources.values())
    ]
    for scope in netlist.scopes[1:]:  # so that bdsim can watch a subsystem's outputs
        if isinstance(scope.part, Component) and scope.parent:
            ends = [netlist.resolve(scope.parent, (scope.name, port)) for port in scope.wiring.outputs]
            scope.part.outports = [plug(end) for end in ends]  # type: ignore[attr-defined]
    # bdsim prints a line for each output that leads nowhere.
    wired = {(wire.start.block, wire.start.port) for wire in wires}
    if loose := [b[i] for b in blocklist for i in range(b.nout) if (b, i) not in wired]:
        blocklist.append(sink := Null(len(loose), name="_unused"))
        wires += [bdsim.Wire(end, sink[i]) for i, end in enumerate(loose)]
    return wires
