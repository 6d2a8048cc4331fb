"""Copies of diagrams and blocks that can be changed without touching the originals."""

from __future__ import annotations

import copy
import types
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import bdsim

from covey.core.component import Component
from covey.hierarchy.wiring import Same, Wiring, owner

T = TypeVar("T")
Twins = dict[bdsim.Block, bdsim.Block]


def shallow(value: T) -> T:
    """A copy that shares the original's attributes, whatever its class does for `copy.copy`."""
    twin = object.__new__(type(value))
    vars(twin).update(vars(value))
    return twin


def unattached(block: bdsim.Block, clocks: Sequence[bdsim.Clock] = ()) -> bdsim.Block:
    """A deep copy of a block that is in no diagram, and shares these clocks with the original."""
    return copy.deepcopy(block, {id(owner(block)): None, **{id(clock): clock for clock in clocks}})


def with_insides(block: bdsim.Block) -> list[bdsim.Block]:
    """A block, and all those within it if it is a subsystem."""
    if block.blockclass != "subsystem":
        return [block]
    bd = block.subsystem
    inside = bd.wiring.parts.values() if hasattr(bd, "wiring") else bd.blocklist
    return [
        block,
        *(found for inner in inside if not isinstance(inner, Same) for found in with_insides(inner)),
    ]


def with_own_blocks(bd: bdsim.BlockDiagram, blocks: Iterable[bdsim.Block]) -> tuple[Any, Twins]:
    """A copy of the diagram whose wiring, and these blocks with their insides, may be changed.

    It shares all other blocks with the original, which makes it far cheaper than a deep copy.
    The second result gives the copy of each block that has one.
    """
    roots = [*blocks, *bd.subsystems.values()]  # those that bdsim has flattened still set their insides
    twins = {inner: shallow(inner) for block in roots for inner in with_insides(block)}
    for twin in twins.values():
        if not isinstance(twin, Component):
            _redirect(twin, twins)
        if twin.blockclass == "subsystem":
            vars(twin)["subsystem"] = _holding(twin.subsystem, twins)
    return _holding(bd, twins), twins


def _moved(value: Any, twins: Twins) -> Any:
    """A block, or a method or a plug of one, as that of its twin."""
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, _moved(value.__self__, twins))
    if isinstance(value, bdsim.Plug) and value.block in twins:
        return bdsim.Plug(twins[value.block], value.port)
    return twins.get(value, value) if isinstance(value, bdsim.Block) else value


def _redirect(block: bdsim.Block, twins: Twins) -> None:
    """bdsim's blocks check a parameter by a bound method, and PID passes its own on to the blocks within."""
    own = vars(block)
    own.update({name: _moved(value, twins) for name, value in own.items()})
    own["_parameters"] = {name: copy.copy(parameter) for name, parameter in own["_parameters"].items()}
    for parameter in own["_parameters"].values():
        parameter.validate = _moved(parameter.validate, twins)
        parameter.forward = parameter.forward and tuple(_moved(end, twins) for end in parameter.forward)
    if isinstance(block, bdsim.SubsystemBlock):
        own["_source_outports"] = [_moved(plug, twins) for plug in block.outports]


def _holding(bd: Any, twins: Twins) -> Any:
    """A copy of one level, in which each twin stands for its original."""
    new = shallow(bd)
    if hasattr(bd, "wiring"):
        new.wiring = Wiring(**{name: entries.copy() for name, entries in vars(bd.wiring).items()})
        new.wiring.parts = {name: twins.get(part, part) for name, part in bd.wiring.parts.items()}
        return new
    new.blocklist = [twins.get(block, block) for block in bd.blocklist]
    new.wirelist = [
        bdsim.Wire(_moved(wire.start, twins), _moved(wire.end, twins))
        if wire.start.block in twins or wire.end.block in twins
        else wire
        for wire in bd.wirelist
    ]
    new.subsystems = {name: twins.get(block, block) for name, block in bd.subsystems.items()}
    return new
