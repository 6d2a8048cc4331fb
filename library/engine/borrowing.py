"""Lends a diagram's blocks to bdsim for one run, and gives them back as they were.

bdsim flattens a diagram in place, and a few of its blocks mishandle signals that covey's engine takes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import bdsim
import jax
import numpy as np
from bdsim import blocks

from covey.diagram import Diagram
from covey.engine.netlist import Netlist
from covey.wiring import Wiring

WATCH_THRESHOLDS = (blocks.Sign, blocks.Abs, blocks.Clip, blocks.Deadband)


class Loan:
    """`diagram` has the blocks and wires of `bd`. Leaving the `with` block undoes what compiling it did."""

    def __init__(self, bd: bdsim.BlockDiagram, netlist: Netlist, seed: int) -> None:
        if isinstance(bd, Diagram):
            self.diagram = copy.copy(bd)
        else:
            self.diagram = Diagram()
            self.diagram.wiring = Wiring.of(bd)
        self.diagram.seed = seed
        self.diagram.check = False  # we report NaN ourselves, with the samples so far
        leaves = list(dict.fromkeys(node.part for node in netlist.nodes.values()))
        clocks = [clock for scope in netlist.scopes for clock in scope.wiring.stock_clocks]
        subsystems = [scope.part for scope in netlist.scopes[1:]]
        self._before = {owner: dict(vars(owner)) for owner in (*leaves, *subsystems, *clocks)}
        self._changed: dict[Any, list[str]] = {}
        for block in leaves:
            vars(block).update(_adapted(block))

    def __enter__(self) -> Loan:
        return self

    def settle(self) -> None:
        """Call this when the diagram is ready to run. What blocks store later, as a sink does, stays."""
        self._changed = self._changed or {
            owner: [name for name, value in vars(owner).items() if before.get(name, self) is not value]
            for owner, before in self._before.items()
        }

    def __exit__(self, *error: Any) -> None:
        self.settle()
        for clock in self.diagram.clocklist:
            if clock not in self._before:  # bdsim keeps every clock for good, and would keep the run with it
                clock.bd, clock.blocklist = None, []
        for owner, names in self._changed.items():
            before = self._before[owner]
            for name in names:
                del vars(owner)[name]
            vars(owner).update({name: before[name] for name in names if name in before})


def _adapted(block: bdsim.Block) -> dict[str, Callable[..., Any]]:
    """Methods to use in place of a block's own."""
    if isinstance(
        block, blocks.Function
    ):  # to bdsim a JAX array is no array: GAIN would not multiply it as one
        output = block.output
        return {"output": lambda *args: [_for_bdsim(value) for value in output(*args)]}
    if isinstance(block, blocks.Mux):  # it drops NumPy's integers and booleans without a word
        output = block.output
        return {"output": lambda t, u, x: output(t, [_as_float(value) for value in u], x)}
    if type(block) is blocks.Sum:  # NumPy adds its booleans as a logical or, unlike Python's
        output = block.output
        return {"output": lambda t, u, x: output(t, [_as_count(value) for value in u], x)}
    if isinstance(block, WATCH_THRESHOLDS):  # their crossing detectors crash on a matrix
        start = block.start
        return {"start": lambda simstate: np.ndim(block.inport_value(0)) > 1 or start(simstate)}
    if isinstance(block, blocks.Integrator):  # as do those of its limits, though it flattens a matrix
        declare = block.declare_crossing

        def flattening(simstate: Any, detector: Callable[..., float], *details: Any) -> None:
            declare(simstate, lambda x, u, first: detector(x, list(map(np.ravel, u)), first), *details)

        return {"declare_crossing": flattening}
    if type(block) is blocks.Watch:  # it crashes bdsim's log, which we do not read
        return {"start": lambda simstate: None}
    return {}


def _for_bdsim(value: Any) -> Any:
    if isinstance(value, jax.Array):
        return np.array(value) if value.ndim else value.item()
    return value


def _as_count(value: Any) -> Any:
    return value * 1.0 if getattr(value, "dtype", None) == np.bool_ else value


def _as_float(value: Any) -> Any:
    return float(value) if isinstance(value, np.integer | np.bool_ | np.floating) else value
