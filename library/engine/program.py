"""A diagram's compiled start and loop, made once for each structure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.core.errors import NotCompilable
from covey.engine import cache
from covey.engine.banks import banked
from covey.engine.driver import Carry, Driver
from covey.engine.fingerprint import checked_fingerprint
from covey.engine.identity import jaxprs, shapes_of, structure
from covey.engine.kernel import HOT, ONCE, USUAL, as_one_kernel, compile_at
from covey.engine.packing import Packed, packed, unpacked
from covey.engine.settings import Settings
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Source
from covey.model.timing import CLOCKS

BUFFER_VALUES = 2**18
BUFFER_SAMPLES = 4096
FIRST_WORK = 2e7  # a first burst's passes times the size of the model, before any has been timed


class Machine:
    """A program as machine code. It takes the values and the settings `packed`."""

    def __init__(self, netlist: Netlist, start: Any, advance: Any) -> None:
        self.start, self.advance = start, advance
        (carry, buffers), _ = advance.out_info
        self.shapes = [buffer.shape[1:] for buffer in buffers]
        """Of one sample of each recorded signal."""
        self.size = sum(leaf.size for leaf in jax.tree.leaves(carry))
        self.budget = max(
            1, int(FIRST_WORK / (self.size + 200 * len(netlist.nodes)) / (10 if netlist.clocks else 1))
        )
        """How many passes of the loop make one burst. Each run keeps this up to date."""


class Program:
    """`start` and `advance` are pure functions of the parameter values and the run's settings."""

    def __init__(self, netlist: Netlist, recorded: Sequence[Source], solver: str) -> None:
        for node in netlist.nodes.values():
            if node.component.opaque:
                raise NotCompilable(f"{node.title} cannot be compiled: {node.component.opaque}")
        self.netlist, self.recorded, self.solver = netlist, tuple(recorded), solver
        self._banked: Netlist | None = None

    def model(self, values: Mapping[str, Any], *args: Any) -> Model:
        self._banked = self._banked or banked(self.netlist, shapes_of(values), self.recorded)
        return Model(self._banked, values, *args)

    def driver(self, values: Mapping[str, Any], settings: Settings) -> Driver:
        model = self.model(values, settings.seed)
        return Driver(model, settings, self.recorded, self.solver)

    def start(self, values: Mapping[str, Any], settings: Settings) -> Carry:
        return self.driver(values, settings).start()

    def advance(
        self, values: Mapping[str, Any], settings: Settings, carry: Carry, budget: Array
    ) -> tuple[Carry, list[Array]]:
        """The run a while later, and a buffer per recorded signal that starts with the new samples."""
        driver = self.driver(values, settings)
        driver.resume(carry)
        return driver.advance(carry, empty_buffers(driver, carry), budget)

    def key(self, values: Mapping[str, Any]) -> Hashable:
        """Equal for programs that compute the same. Users' code is traced anew, as it may have changed."""
        described, foreign = structure(self.netlist, any_period=CLOCKS in values)
        leaves, layout = jax.tree.flatten(values)
        key: Any = described, str(layout), tuple(leaf.shape for leaf in leaves), self.recorded, self.solver
        key += (type(self).__name__,)
        return (key, checked_fingerprint(key, self.netlist, foreign, values)) if foreign else key

    def operations(self, values: Mapping[str, Any]) -> set[str]:
        """The names of the JAX primitives that the blocks' equations use."""
        traced = jax.make_jaxpr(lambda values: Model(self.netlist, values).exercise(0.0))(values)
        return {eqn.primitive.name for jaxpr in jaxprs(traced) for eqn in jaxpr.eqns}

    def compiled(self, key: Hashable, values: Mapping[str, Any], settings: Settings) -> Machine:
        def first(given: Packed) -> Carry:
            return self.start(*unpacked(given, (values, settings)))

        def later(given: Packed, carry: Carry, budget: Array) -> Any:
            traced_values, traced_settings = unpacked(given, (values, settings))
            return self.advance(traced_values, traced_settings, carry, budget)

        def build() -> list[Any]:
            start = jax.jit(first).trace(given := packed((values, settings)))
            with ThreadPoolExecutor(1) as pool:  # one compiles while the other is traced
                started = pool.submit(compile_at, start.lower(), ONCE)
                arguments = given, shapes_of(start.out_info), settings.samples
                hot = any(node.component.hot for node in self.netlist.nodes.values())
                loop = compile_at(
                    jax.jit(partial(as_one_kernel, later)).lower(*arguments), HOT if hot else USUAL
                )
                return [started.result(), loop]

        return cache.remembered(key, lambda: Machine(self.netlist, *cache.stored(key, build)))


def empty_buffers(driver: Driver, carry: Carry) -> list[Array]:
    shapes = [value.shape for value in jax.eval_shape(driver.sample, carry.event, carry.y, carry.memory)]
    fitting = BUFFER_VALUES / max(1, sum(map(math.prod, shapes)))
    # A large team gets a larger buffer, or a full one would end each burst early.
    length = int(min(BUFFER_SAMPLES, max(fitting, min(32, 32 * fitting), 2)))
    return [jnp.zeros((length, *shape)) for shape in shapes]
