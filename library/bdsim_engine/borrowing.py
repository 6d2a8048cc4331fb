"""Lends a diagram's blocks to bdsim for one run, and gives them back as they were.

bdsim flattens a diagram in place, and a few of its blocks mishandle signals that covey's engine takes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import bdsim
import jax
import numpy as np
from bdsim import blocks

from covey.bdsim_engine.noise import NOISE, seed_of
from covey.hierarchy.wiring import Wiring
from covey.model.netlist import Netlist
from covey.modeling.diagram import Diagram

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
        for node in netlist.nodes.values():
            if isinstance(node.part, NOISE):
                vars(node.part).update(seed=seed_of(node.part, node.path, seed))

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
    """Methods to use in place of a block's own. As partials, they follow the block into a deep copy."""
    if isinstance(block, blocks.Function):
        return {"output": partial(_without_jax_arrays, block.output)}
    if type(block) in (blocks.Mux, blocks.Sum):
        return {"output": partial(_on_plain_numbers, block.output)}
    if isinstance(block, WATCH_THRESHOLDS):
        return {"start": partial(_unless_matrix, block, block.start)}
    if isinstance(block, blocks.Integrator):
        return {"declare_crossing": partial(_on_flat_inputs, block.declare_crossing)}
    if type(block) is blocks.Watch:  # it crashes bdsim's log, which we do not read
        return {"start": lambda simstate: None}
    return {}


def _without_jax_arrays(output: Callable[..., Any], *args: Any) -> list[Any]:
    """To bdsim a JAX array is no array: GAIN would multiply it entry by entry, and MUX would drop it."""
    return [
        (np.array(value) if value.ndim else value.item()) if isinstance(value, jax.Array) else value
        for value in output(*args)
    ]


def _on_plain_numbers(output: Callable[..., Any], t: float, inputs: list[Any], x: Any) -> Any:
    """MUX drops NumPy's integers and booleans without a word, and SUM adds the booleans as a logical or."""
    return output(t, [_plain(value) for value in inputs], x)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.astype(int) if value.dtype == bool else value
    return value.item() if isinstance(value, np.generic) and not isinstance(value, float) else value


def _unless_matrix(block: bdsim.Block, start: Callable[[Any], None], simstate: Any) -> None:
    """Crossing detectors crash on a matrix. Without them, the solver's error control finds the corners."""
    if np.ndim(block.inport_value(0)) < 2:
        start(simstate)


def _on_flat_inputs(declare: Callable[..., None], simstate: Any, detector: Any, *details: Any) -> None:
    """INTEGRATOR flattens a matrix, but the detectors of its limits do not."""
    declare(simstate, lambda x, inputs, first: detector(x, list(map(np.ravel, inputs)), first), *details)
