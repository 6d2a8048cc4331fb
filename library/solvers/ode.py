"""The continuous part of a model, in the form that solvers take."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, row_sums
from covey.engine.slices import Pending, in_slices, suits_slices
from covey.model.model import Arrays, Memory, Model

SMALL = 64  # stiff states for which an explicit inverse is the fastest solve

State = list[Array]
"""All stiff states as one vector, then each slow state as it is."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """The shapes of each block's continuous states."""

    shapes: tuple[tuple[str, tuple[tuple[int, ...], ...]], ...]


class Ode:
    """Splits the states into stiff and slow ones, and gives their rates."""

    def __init__(self, model: Model, layout: Layout) -> None:
        self.model = model
        self.shapes = dict(layout.shapes)
        self.slow = [path for path in self.shapes if model.blocks[path].slow]
        self.slow_owners = [path for path in self.slow for _ in self.shapes[path]]
        self.stiff = [path for path in self.shapes if path not in self.slow]
        self.sliced = [
            node.path
            for node in model.netlist.order
            if node.path in self.slow and suits_slices(node, sum(map(math.prod, self.shapes[node.path])))
        ]
        """Blocks whose states `rates` also takes as `Pending`."""
        self.size = sum(math.prod(shape) for path in self.stiff for shape in self.shapes[path])
        graph = model.netlist.graph
        self.agents = graph.size if graph and self.size > SMALL else None
        # A large team's states lead the vector, as one matrix with a column for each agent.
        states = [
            (path, index, shape) for path in self.stiff for index, shape in enumerate(self.shapes[path])
        ]
        self.order = sorted(states, key=lambda state: not self._per_agent(state[2]))
        self.team_size = sum(math.prod(shape) for _, _, shape in states if self._per_agent(shape))
        # Jitted, so that the stages of a step share one trace.
        self.rates = jax.jit(self._rates)
        self.stiff_rates = jax.jit(self._stiff_rates)

    def pack(self, x: Arrays) -> State:
        return [self._vector(x), *(state for path in self.slow for state in x[path])]

    def _per_agent(self, shape: tuple[int, ...]) -> bool:
        return shape[:1] == (self.agents,)

    def _vector(self, x: Arrays) -> Array:
        states = [
            x[path][index].T if self._per_agent(shape) else x[path][index]
            for path, index, shape in self.order
        ]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, states)])

    def unpack(self, y: State) -> Arrays:
        slow = iter(y[1:])
        return self.split(y[0]) | {path: tuple(next(slow) for _ in self.shapes[path]) for path in self.slow}

    def split(self, vector: Array) -> Arrays:
        """The stiff states in their own shapes."""
        states, start = {}, 0
        for path, index, shape in self.order:
            piece = vector[start : (start := start + math.prod(shape))]
            states[path, index] = (
                piece.reshape(shape[::-1]).T if self._per_agent(shape) else piece.reshape(shape)
            )
        return {path: tuple(states[path, i] for i in range(len(self.shapes[path]))) for path in self.stiff}

    def sizes(self, y: State) -> State:
        """The size of each stiff entry, and the RMS of each agent's part of each slow state."""
        slow = [
            jnp.sqrt(row_sums(part**2) * len(part) / part.size) if part.ndim > 1 else jnp.abs(part)
            for part in y[1:]
        ]
        return jax.lax.stop_gradient([jnp.abs(y[0]), *slow])

    def worst(self, ratios: State, credit: Array) -> Array:
        """Errors, given as `sizes` in tolerances, as one figure for each stiff entry and each slow state.

        One RMS over everything would let thousands of quiet weights hide the error of the rest. Only
        across a large team is an RMS taken, or each agent's every switch would shorten the step of all.
        There each entry must also stay within its `credit`.
        """
        stiff, team = ratios[0], []
        if self.agents:
            rows, stiff = stiff[: self.team_size].reshape(-1, self.agents), stiff[self.team_size :]
            own = (rows / credit.reshape(rows.shape)).max(axis=1)
            team = [jnp.maximum(jnp.sqrt(row_sums(rows**2) / self.agents), own)]
        return jnp.concatenate([*team, stiff, *(ratio.max(initial=0.0)[None] for ratio in ratios[1:])])

    def owner(self, entry: Array) -> Array:
        """The number of the block behind one of the `worst` errors."""
        number = {path: index for index, path in enumerate(self.model.nodes)}
        spans = [
            (member, math.prod(shape[self._per_agent(shape) :]) // len(members))
            for path, _, shape in self.order
            for members in [self.model.nodes[path].stands_for or [path]]
            for member in members
        ]
        spans += [(path, 1) for path in self.slow_owners]
        ends = np.cumsum([size for _, size in spans])
        return jnp.array([number[path] for path, _ in spans])[(entry >= ends[:-1]).sum()]

    def _rates(self, t: Array, y: State, memory: Memory) -> tuple[State, Arrays]:
        """dy/dt, and the outputs of the slow blocks."""
        x, rates, known = self.unpack(y), dict[str, Any](), dict[str, Any]()
        for path in self.sliced:
            if isinstance(x[path][0], Pending):
                node = self.model.nodes[path]
                known = self.model.signals(t, x, memory, node.upstream(), known)
                known[path], rates[path] = in_slices(self.model, node, t, x[path], known, memory)
        others, outputs = self.model.flow(t, x, memory, [path for path in x if path not in rates], known)
        return self.pack(rates | others), {path: outputs[path] for path in self.slow if path in outputs}

    def _stiff_rates(self, t: Array, stiff: Array, slow_outputs: Arrays, memory: Memory) -> Array:
        """The rate of the stiff vector alone, with the outputs of the slow blocks held."""
        return self._vector(self.model.flow(t, self.split(stiff), memory, self.stiff, slow_outputs)[0])


class Derived(NamedTuple):
    """A large part of a workspace, which a step keeps or makes anew. One taken again does the same."""

    value: Any


class Task(NamedTuple):
    """A step from y at t to t1."""

    t: Array
    t1: Array
    y: State
    memory: Memory
    workspace: Any
    tolerance: Array
    """Of each stiff entry."""
    rejected: Array
    """The last step was."""
    jumped: Array
    """An event has come since the last step."""


class Attempt(NamedTuple):
    """One step, before it is accepted or rejected."""

    y: State
    error: State
    at: Callable[[Array], State]
    """The state at a time within the step."""
    workspace: Any
    """What the solver keeps for its next step."""


class Solver(Protocol):
    order: float
    """The error estimate goes as the step to this power."""

    def workspace(self, y: State, memory: Memory) -> Any: ...

    def attempt(self, task: Task) -> Attempt: ...
