"""A diagram's start and loop as pure functions, and the key under which their machine code is kept."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.core.errors import NotCompilable
from covey.engine.banks import banked
from covey.engine.carry import Carry
from covey.engine.delays import with_exact_delays
from covey.engine.driver import Driver
from covey.engine.fingerprint import checked_fingerprint
from covey.engine.identity import foreign_code, jaxprs, shapes_of, structure
from covey.engine.settings import Settings
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Source
from covey.model.timing import CLOCKS
from covey.solvers.banded import Band
from covey.solvers.choice import AUTO, GENTLE, STIFF, Diffrax
from covey.solvers.layers import LayeredModel
from covey.solvers.method import Method
from covey.solvers.ode import Ode
from covey.solvers.rosenbrock import Rosenbrock
from covey.solvers.tsit5 import Tsit5

BUFFER_VALUES = 2**18
BUFFER_SAMPLES = 4096


class Variant(NamedTuple):
    """What a run may find that it needs, beyond its diagram's structure. Each one is compiled apart."""

    method: str
    growth: int = 1
    """The room in the histories of delays, as a multiple of the usual."""
    band: Band | None = None


class Program:
    """`start` and `advance` are pure functions of the parameter values and the run's settings."""

    def __init__(self, netlist: Netlist, recorded: Sequence[Source], solver: str) -> None:
        for node in netlist.nodes.values():
            if node.component.opaque:
                raise NotCompilable(f"{node.title} cannot be compiled: {node.component.opaque}")
        self.netlist = with_exact_delays(netlist, recorded)
        self.recorded, self.solver = tuple(recorded), solver
        self._banked: Netlist | None = None

    @property
    def first_method(self) -> str:
        """A loop that slides, and that keeps its learned states out of the matrix, is built to be stiff."""
        if self.solver != AUTO:
            return self.solver
        has_slow = any(
            node.component.slow and node.component.adaptive for node in self.netlist.nodes.values()
        )
        return STIFF if has_slow and self.netlist.layered else GENTLE

    def model(self, values: Mapping[str, Any], *args: Any) -> LayeredModel:
        netlist = self._banked = self._banked or banked(self.netlist, shapes_of(values), self.recorded)
        model = LayeredModel(netlist, values, *args)
        searched = {path for path, node in self.netlist.nodes.items() if self._may_slide(node)}
        model.searched = {
            p for p, node in netlist.nodes.items() if searched.intersection(node.stands_for or [p])
        }
        return model

    def _may_slide(self, node: Node) -> bool:
        """Whether it runs a user's code on a continuous loop."""

        def continuous(node: Node) -> list[str]:
            return [] if node.clock else node.upstream()

        if node.clock or not foreign_code(node.component):
            return False
        return node.flows or node.path in self.netlist.ancestors(continuous(node), continuous)

    def driver(self, values: Mapping[str, Any], settings: Settings) -> Driver:
        return Driver(self.model(values, settings.seed), settings, self.recorded)

    def stepping(
        self, values: Mapping[str, Any], settings: Settings, carry: Carry, variant: Variant
    ) -> Driver:
        """A driver that can go on from `carry`."""
        driver = self.driver(values, settings)
        if carry.x:
            ode = Ode(driver.model, carry.x, variant.method == STIFF)
            driver.use(ode, _method(variant, ode, settings, carry), carry)
        return driver

    def start(self, values: Mapping[str, Any], settings: Settings, variant: Variant) -> Carry:
        return self.driver(values, settings).start(variant.growth)

    def advance(
        self, values: Mapping[str, Any], settings: Settings, carry: Carry, budget: Array, variant: Variant
    ) -> tuple[Carry, list[Array]]:
        """The run a while later, and a buffer per recorded signal that starts with the new samples."""
        driver = self.stepping(values, settings, carry, variant)
        return driver.advance(carry, empty_buffers(driver, carry), budget)

    def key(self, values: Mapping[str, Any]) -> Hashable:
        """Equal for programs that compute the same. Users' code is traced anew, as it may have changed."""
        described, foreign = structure(self.netlist, any_period=CLOCKS in values)
        leaves, layout = jax.tree.flatten(values)
        key: Any = described, str(layout), tuple(leaf.shape for leaf in leaves), self.recorded
        key += (type(self).__name__,)
        return (key, checked_fingerprint(key, self.netlist, foreign, values)) if foreign else key

    def operations(self, values: Mapping[str, Any]) -> set[str]:
        """The names of the JAX primitives that the blocks' equations use."""
        traced = jax.make_jaxpr(lambda values: Model(self.netlist, values).exercise(0.0))(values)
        return {eqn.primitive.name for jaxpr in jaxprs(traced) for eqn in jaxpr.eqns}


def _method(variant: Variant, ode: Ode, settings: Settings, carry: Carry) -> Method:
    if variant.method == STIFF:
        return Rosenbrock(ode, variant.band, ode.model.twists(carry.memory))
    if variant.method == GENTLE:
        return Tsit5(ode)
    return Diffrax(variant.method, ode, settings.rtol, settings.atol)


def empty_buffers(driver: Driver, carry: Carry) -> list[Array]:
    shapes = [
        value.shape for value in jax.eval_shape(driver.sample, carry.event, carry.x, driver.memory_of(carry))
    ]
    fitting = BUFFER_VALUES / max(1, sum(map(math.prod, shapes)))
    # A large team gets a larger buffer, or a full one would end each burst early.
    length = int(min(BUFFER_SAMPLES, max(fitting, min(32, 32 * fitting), 2)))
    return [jnp.zeros((length, *shape)) for shape in shapes]
