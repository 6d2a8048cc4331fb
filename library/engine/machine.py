"""A variant of a program as machine code."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from covey.core.component import Array
from covey.engine import cache
from covey.engine.carry import Carry
from covey.engine.identity import shapes_of
from covey.engine.kernel import HOT, ONCE, USUAL, as_one_kernel, compile_at
from covey.engine.packing import Packed, packed, unpacked
from covey.engine.program import Program, Variant
from covey.engine.settings import Settings
from covey.model.netlist import Netlist
from covey.solvers.stepping import Stepper

FIRST_WORK = 2e7  # a first burst's passes times the size of the model, before any has been timed


class Machine:
    """The compiled `start` and `advance`. They take the values and the settings `packed`."""

    def __init__(self, netlist: Netlist, start: Any, advance: Any) -> None:
        self.start, self.advance = start, advance
        (carry, buffers), _ = advance.out_info
        self.shapes = [buffer.shape[1:] for buffer in buffers]
        """Of one sample of each recorded signal."""
        self.size = sum(leaf.size for leaf in jax.tree.leaves(carry))
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), carry.stepper)
        self.stepper = jax.device_put(zeros)
        """What its method starts with."""
        work = (self.size + 200 * len(netlist.nodes)) * (10 if netlist.clocks else 1)
        self.budget = max(1, int(FIRST_WORK / work))
        """How many passes of the loop make one burst. Each run keeps this up to date."""


def machine_for(
    program: Program, key: Hashable, values: Mapping[str, Any], settings: Settings, variant: Variant
) -> Machine:
    """From the cache, or else compiled now for values and settings of these shapes."""

    def first(given: Packed) -> Carry:
        own_values, own_settings = unpacked(given, (values, settings))
        return program.start(own_values, own_settings, variant)

    def stepper(given: Packed, carry: Carry) -> Stepper | None:
        own_values, own_settings = unpacked(given, (values, settings))
        return program.stepping(own_values, own_settings, carry, variant).first_stepper(carry)

    def later(given: Packed, carry: Carry, budget: Array) -> Any:
        own_values, own_settings = unpacked(given, (values, settings))
        return program.advance(own_values, own_settings, carry, budget, variant)

    def build() -> list[Any]:
        start = jax.jit(first).trace(given := packed((values, settings)))
        with ThreadPoolExecutor(1) as pool:  # one compiles while the other is traced
            started = pool.submit(compile_at, start.lower(), ONCE)
            carry = shapes_of(start.out_info)
            carry = carry._replace(stepper=shapes_of(jax.eval_shape(stepper, given, carry)))
            hot = any(node.component.hot for node in program.netlist.nodes.values())
            lowered = jax.jit(partial(as_one_kernel, later)).lower(given, carry, settings.samples)
            loop = compile_at(lowered, HOT if hot else USUAL)
            return [started.result(), loop]

    key = key, variant
    return cache.remembered(key, lambda: Machine(program.netlist, *cache.stored(key, build)))
