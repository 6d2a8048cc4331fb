"""Patches a diagram's blocks for one run on bdsim's engine, and then restores them.

bdsim flattens a diagram in place, and a few of its blocks mishandle signals that covey's engine takes.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import bdsim
import jax
import numpy as np
from bdsim import blocks

from covey.bdsim_engine.flattening import WiredDiagram
from covey.bdsim_engine.noise import NOISE, seed_of
from covey.hierarchy.elaboration import Elaboration

WATCH_THRESHOLDS = (blocks.Sign, blocks.Abs, blocks.Clip, blocks.Deadband)
LOCK = threading.RLock()
"""Held while blocks are patched, and by whoever reads blocks that another thread may be running."""


class TemporaryPatch:
    """Prepares the elaborated blocks and wires as `diagram`, and restores them on leaving `with`."""

    def __init__(self, elaboration: Elaboration, seed: int) -> None:
        top, *inner = elaboration.levels
        self.diagram = copy.copy(top.part) if isinstance(top.part, WiredDiagram) else WiredDiagram(top.wiring)
        self.diagram.seed = seed
        self.diagram.check = False  # we report NaN ourselves, with the samples so far
        leaves = list(dict.fromkeys(elaboration.blocks.values()))
        clocks = [clock for level in elaboration.levels for clock in level.wiring.stock_clocks]
        subsystems = [level.part for level in inner]
        self._before = {owner: dict(vars(owner)) for owner in (*leaves, *subsystems, *clocks)}
        self._changed: dict[Any, list[str]] = {}
        for block in leaves:
            vars(block).update(_adapted(block))
        for path, block in elaboration.blocks.items():
            if isinstance(block, NOISE):
                vars(block).update(seed=seed_of(block, path, seed))

    def __enter__(self) -> TemporaryPatch:
        return self

    def settle(self) -> None:
        """Note what to restore, once the diagram is ready to run. What a sink stores later is kept."""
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
