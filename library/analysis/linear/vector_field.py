"""A diagram at one instant, compiled as one function of a flat vector, with its exact derivatives.

The vector holds the states, a number to add to every signal, and the time. The result has the same
layout: the rates or next values of the states, and every signal before anything is added to it. So one
program serves every choice of inputs, outputs and broken loops.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.engine import cache
from covey.engine.kernel import ONCE, USUAL, compile_at
from covey.engine.program import Program
from covey.engine.settings import Settings
from covey.model.binding import as_arrays
from covey.model.model import Memory, Model
from covey.model.netlist import Netlist
from covey.model.nodes import Node
from covey.solvers.choice import solver_name

Vector = TypeVar("Vector", np.ndarray, jax.Array)
SEEDS = 12  # directions differentiated in one call
SMALL = 2000  # for a shorter vector, optimising the programs costs more time than it saves
THIN = 1e-6  # a sign's input counts as zero well below this, so that rounding cannot flip it


class Entry(NamedTuple):
    """A block's "state" or output "signal", or the "time"."""

    kind: str
    path: str
    name: str


TIME = Entry("time", "", "")


class Plan(NamedTuple):
    """What shapes the program, as block paths."""

    evaluated: tuple[str, ...]
    """The blocks that run. The outputs of all others are zero until they are replaced."""
    varying: tuple[str, ...]
    """The blocks whose states are in the vector."""
    outer: tuple[str, ...]
    """The blocks that act on the loop from outside, on a time of their own."""
    sloped: tuple[str, ...]
    """The blocks that have a stated slope."""


def _with_slope(value: Array, like: Array) -> Array:
    return jax.lax.stop_gradient(value - like) + like


class Smoothed(Model):
    """A sign has no slope, and a block named in `slopes` has the stated one."""

    slopes: Mapping[str, Array] = {}

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> tuple[Array, ...]:
        result = super().run(node, equation, given)
        if "layer" in given:
            thin = super().run(node, equation, given | {"layer": jnp.asarray(THIN)})
            result = tuple(map(_with_slope, thin, result))
        if equation == "observe" and node.path in self.slopes:
            first = given["inputs"][0] if "inputs" in given else given[next(iter(node.sources))]
            result = (_with_slope(result[0], self.slopes[node.path] * first), *result[1:])
        return result


class VectorField:
    """The function and its derivatives. They compile on the first use of a structure, and are cached."""

    def __init__(self, netlist: Netlist, settings: Settings, plan: Plan, slopes: Mapping[str, float]) -> None:
        self.netlist, self.plan = netlist, plan
        values = as_arrays(netlist.values)
        self.constants = values, settings.seed, {path: np.float64(slopes[path]) for path in plan.sloped}
        key = "vector field", plan, Program(netlist, (), solver_name(None)).key(values)
        start, self._value, self._derivatives = cache.remembered(
            key, lambda: cache.stored(key, self._compile)
        )
        self.constants = jax.device_put(self.constants)
        self.start: dict[Entry, np.ndarray] = self._named(*jax.tree.map(np.asarray, start(self.constants)))
        self._lay_out(self.start)

    def _start(self, constants: Any) -> Any:
        x, memory, outputs = Model(self.netlist, *constants[:2]).start()
        skipped = {path: values for path, values in outputs.items() if path not in self.plan.evaluated}
        states = {path: values for path, values in (x | memory.states).items() if path not in skipped}
        return jax.tree.map(jnp.asarray, (states, outputs | jax.tree.map(jnp.zeros_like, skipped)))

    def _named(self, states: Any, outputs: Any) -> dict[Entry, Any]:
        return {
            Entry(kind, path, name): value
            for kind, arrays in (("state", states), ("signal", outputs))
            for path, node in self.netlist.nodes.items()
            if arrays.get(path)
            for name, value in zip(
                node.component.states if kind == "state" else node.component.outputs,
                arrays[path],
                strict=True,
            )
        }

    def _lay_out(self, start: Mapping[Entry, Any]) -> None:
        self.frozen = [e for e in start if e.kind == "state" and e.path not in self.plan.varying]
        self.shapes = {e: value.shape for e, value in start.items() if e not in self.frozen} | {TIME: ()}
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        self.slices = dict(zip(self.shapes, map(slice, ends, ends[1:]), strict=False))
        self.size, self._all = ends[-1], np.arange(ends[-1])

    def _compile(self) -> list[Any]:
        start = jax.jit(self._start).trace(self.constants)
        shapes = self._named(*start.out_info)
        self._lay_out(shapes)
        frozen = [np.zeros(shapes[entry].shape) for entry in self.frozen]
        seeds = np.zeros((SEEDS, self.size))
        point = self.constants, frozen, seeds[0], np.zeros(self.size, bool), seeds[0, 0]
        value, along = jax.jit(self._evaluate).lower(*point), jax.jit(self._along).lower(*point, seeds)
        level = USUAL if self.size > SMALL else ONCE
        return [compile_at(start.lower(), ONCE), compile_at(value, level), compile_at(along, level)]

    def _along(
        self,
        constants: Any,
        frozen: list[Array],
        vector: jax.Array,
        replaced: jax.Array,
        later: Array,
        seeds: Array,
    ) -> Array:
        def evaluate(vector: jax.Array) -> Array:
            return self._evaluate(constants, frozen, vector, replaced, later)

        return jax.vmap(lambda seed: jax.jvp(evaluate, (vector,), (seed,))[1])(seeds)

    def _evaluate(
        self, constants: Any, frozen: list[Array], vector: jax.Array, replaced: jax.Array, later: Array
    ) -> Array:
        model = Smoothed(self.netlist, *constants[:2])
        model.slopes = constants[2]
        given = self.unpack(vector) | dict(zip(self.frozen, frozen, strict=True))
        cut, now = self.unpack(replaced), given[TIME]
        results: dict[Entry, Array] = {entry: jnp.zeros(shape) for entry, shape in self.shapes.items()}

        def tap(entry: Entry) -> Any:
            def add(value: Array) -> Array:
                results[entry] = value
                return jnp.where(cut[entry], 0.0, value) + given[entry]

            return add

        def situation(path: str) -> tuple[Node, Array, tuple[Array, ...], Memory]:
            node, t = model.nodes[path], now if path in self.plan.outer else now + later
            ticks = tuple(jnp.floor(t / clock.period + 1e-9).astype(int) for clock in self.netlist.clocks)
            state = tuple(given[Entry("state", path, name)] for name in node.component.states)
            return node, t, state, Memory({}, {}, ticks, now + 1e-12 * (1 + now), {})

        model.taps = {(e.path, e.name): tap(e) for e in self.shapes if e.kind == "signal"}
        outputs = {
            path: tuple(given[Entry("signal", path, name)] for name in node.component.outputs)
            for path, node in model.nodes.items()
        }
        following = {}
        for _, node in model.steps(set(self.plan.evaluated)):
            _, t, state, memory = situation(node.path)
            outputs[node.path], following[node.path] = model.observe(node, t, state, outputs, memory)
        for path in self.plan.varying:
            node, t, state, memory = situation(path)
            if not node.component.has("sample"):
                equation = "derivative" if node.flows else "update"
                following[path] = model.call(node, equation, t, state, outputs, memory)
            entries = [Entry("state", path, name) for name in node.component.states]
            results |= dict(zip(entries, following[path], strict=True))
        return jnp.concatenate([jnp.ravel(value) for value in results.values()])

    def unpack(self, vector: Vector) -> dict[Entry, Vector]:
        """Each entry's part of a vector, in its own shape."""
        return {entry: vector[part].reshape(self.shapes[entry]) for entry, part in self.slices.items()}

    def indices(self, entries: Collection[Entry]) -> np.ndarray:
        """Where these entries lie in the vector."""
        return np.concatenate([self._all[:0], *(self._all[self.slices[entry]] for entry in entries)])

    def entry_at(self, index: int) -> Entry:
        return next(entry for entry, part in self.slices.items() if part.start <= index < part.stop)

    def value(self, frozen: Any, vector: np.ndarray, replaced: np.ndarray, later: float) -> np.ndarray:
        """The result, where `replaced` signals take the vector's value and the loop's own time is `later`."""
        return np.asarray(self._value(self.constants, frozen, vector, replaced, np.float64(later)))

    def derivatives(
        self, frozen: Any, vector: np.ndarray, replaced: np.ndarray, later: float, seeds: np.ndarray
    ) -> np.ndarray:
        """The result's derivative along each of `SEEDS` rows."""
        return np.asarray(
            self._derivatives(self.constants, frozen, vector, replaced, np.float64(later), seeds)
        )
