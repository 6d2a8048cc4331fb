"""The continuous part of a model, in the form that solvers take."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from covey.component import Array, row_sums
from covey.engine.model import Arrays, Memory, Model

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
        self.stiff = [path for path in self.shapes if path not in self.slow]
        self.size = sum(math.prod(shape) for path in self.stiff for shape in self.shapes[path])
        # Jitted, so that the stages of a step share one trace.
        self.rates = jax.jit(self._rates)
        self.stiff_rates = jax.jit(self._stiff_rates)

    def pack(self, x: Arrays) -> State:
        return [self._vector(x), *(state for path in self.slow for state in x[path])]

    def _vector(self, x: Arrays) -> Array:
        return jnp.concatenate(
            [jnp.zeros(0), *(jnp.ravel(state) for path in self.stiff for state in x[path])]
        )

    def unpack(self, y: State) -> Arrays:
        slow = iter(y[1:])
        return self.split(y[0]) | {path: tuple(next(slow) for _ in self.shapes[path]) for path in self.slow}

    def split(self, vector: Array) -> Arrays:
        """The stiff states in their own shapes."""
        x, start = {}, 0
        for path in self.stiff:
            states = []
            for shape in self.shapes[path]:
                states.append(vector[start : start + math.prod(shape)].reshape(shape))
                start += math.prod(shape)
            x[path] = tuple(states)
        return x

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of the block that owns each entry of the stiff vector, and each slow state."""
        number = {path: index for index, path in enumerate(self.model.nodes)}
        sizes = [sum(map(math.prod, self.shapes[path])) for path in self.stiff]
        slow = [number[path] for path in self.slow for _ in self.shapes[path]]
        return np.repeat(np.array([number[path] for path in self.stiff], int), sizes), np.array(slow, int)

    def slow_outputs(self, t: Array, y: State, memory: Memory) -> Arrays:
        return self.rates(t, y, memory)[1]

    def _rates(self, t: Array, y: State, memory: Memory) -> tuple[State, Arrays]:
        """dy/dt, and the outputs of the slow blocks."""
        rates, outputs = self.model.flow(t, self.unpack(y), memory)
        return self.pack(rates), {path: outputs[path] for path in self.slow if path in outputs}

    def _stiff_rates(self, t: Array, stiff: Array, slow_outputs: Arrays, memory: Memory) -> Array:
        """The rate of the stiff vector alone, with the outputs of the slow blocks held."""
        return self._vector(self.model.flow(t, self.split(stiff), memory, self.stiff, slow_outputs)[0])


def scaled_errors(error: State, tolerance: State) -> Array:
    """The error in tolerances: of each stiff entry, then of each slow state for its worst agent.

    One RMS over everything would let thousands of quiet weights, or agents, hide the error of the rest.
    """
    ratios = [(e / scale) ** 2 for e, scale in zip(error, tolerance, strict=True)]
    slow = [row_sums(jnp.atleast_1d(r)).max() * (len(r) / r.size if r.ndim else 1) for r in ratios[1:]]
    return jnp.sqrt(jnp.concatenate([ratios[0], jnp.array(slow, float)]))


class Attempt(NamedTuple):
    """One step, before it is accepted or rejected."""

    y: State
    error: State
    at: Callable[[Array], State]
    """The state at a time within the step."""
    workspace: Any


class Solver(Protocol):
    order: float
    """The error estimate goes as the step to this power."""

    def workspace(self, y: State, memory: Memory) -> Any: ...

    def attempt(
        self, t: Array, t1: Array, y: State, memory: Memory, workspace: Any, tolerance: State, fresh: Array
    ) -> Attempt:
        """Step from t to t1. `fresh` says that the last step was rejected, or that an event came since."""
        ...
