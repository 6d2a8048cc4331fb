"""The continuous part of a model, in the form that integration methods take."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, row_sums
from covey.model.model import Arrays, Memory
from covey.model.netlist import AGENT, EDGE
from covey.solvers.layers import LayeredModel
from covey.solvers.method import State

SMALL = 64  # states up to which each entry has a tolerance of its own, also in a team
OUTLIER = 30.0  # how far one agent's error may exceed the tolerance of a large team

T = TypeVar("T")
Shape = tuple[int, ...]


class Rates(NamedTuple):
    """One evaluation of the model."""

    dy: State
    slow_outputs: Arrays
    switching: dict[str, Array]
    """The input of each sign that has a boundary layer."""
    watched: list[Array]
    """The signals that the model wants from each stage."""


def _between_events(function: Callable[..., T]) -> Callable[..., T]:
    """The function of (t, ..., memory), with t kept between the events of that memory."""
    return lambda t, *rest: function(rest[-1].within(t), *rest[:-1], rest[-1]._replace(until=None))


class Slot(NamedTuple):
    """One state of one block."""

    path: str
    number: int
    shape: Shape
    quantities: int
    """How many tolerances it has. Its rows share them if there are fewer than entries."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Ode:
    """Lays the states out for a method, and gives their rates.

    The states of `slow` blocks stay out of the vector, and so out of an implicit method's matrix. So do
    those of a large team if the method has no matrix, which spares it their copying.
    """

    def __init__(self, model: LayeredModel, x: Arrays, implicit: bool) -> None:
        self.model, self.paths = model, [path for path in model.nodes if path in x]
        self.slow = [path for path in self.paths if model.blocks[path].slow]
        self.stiff = [path for path in self.paths if path not in self.slow]
        graph, size = model.netlist.graph, sum(state.size for path in self.stiff for state in x[path])
        self.agents = graph.size if graph and size > SMALL else None
        slots = [self._slot(path, i, state.shape) for path in self.paths for i, state in enumerate(x[path])]
        team = [s for s in slots if s.path in self.stiff and s.quantities < s.size]
        self.rest = [s for s in slots if s.path in self.stiff and s not in team]
        slow = [s for s in slots if s.path in self.slow]
        self.slots = team + self.rest + slow
        """In the order of their tolerances, which is the same for every method."""
        self.team, self.apart = (team, slow) if implicit else ([], team + slow)
        """The team's states lead the vector, as one matrix with a column for each agent."""
        self.team_size = sum(slot.size for slot in self.team)
        self.size = self.team_size + sum(slot.size for slot in self.rest)
        # Jitted, so that all their uses share one trace.
        self.rates = _between_events(jax.jit(self._rates))
        self.stiff_rates = _between_events(jax.jit(self._stiff_rates))

    def _slot(self, path: str, number: int, shape: Shape) -> Slot:
        if path in self.slow and len(shape) > 2:  # a learned matrix for each agent
            return Slot(path, number, shape, 1)
        name = list(self.model.blocks[path].states)[number]
        rows = self.model.netlist.axes(path, name, shape)[:1]
        is_shared = (
            rows in ((AGENT,), (EDGE,)) and shape[0] > SMALL
            if path in self.slow
            else rows == (AGENT,) and bool(self.agents)
        )
        return Slot(path, number, shape, math.prod(shape[is_shared:]))

    def pack(self, x: Arrays) -> State:
        return [self._vector(x), *(x[slot.path][slot.number] for slot in self.apart)]

    def _vector(self, x: Arrays) -> Array:
        team = [jnp.reshape(x[s.path][s.number], (-1, s.quantities)).T for s in self.team]
        rest = [x[slot.path][slot.number] for slot in self.rest]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, team + rest)])

    def unpack(self, y: State) -> Arrays:
        """The states by block. Given only the vector, those that it holds."""
        states, start = dict(zip(self.apart, y[1:], strict=False)), 0
        for slot in self.team + self.rest:
            piece = y[0][start : (start := start + slot.size)]
            states[slot] = (piece.reshape(slot.quantities, -1).T if slot in self.team else piece).reshape(
                slot.shape
            )
        x: Arrays = {}
        for slot in sorted(states):
            x[slot.path] = (*x.get(slot.path, ()), states[slot])
        return x

    def measure(self, y: State, outliers: bool = False) -> Array:
        """The size of each quantity that has a tolerance: an entry, or the RMS of one across a large team.

        With a tolerance for each agent, every switch of any of them would shorten the step of all. An
        error is measured with `outliers`, so that no single agent is lost in the RMS.
        """

        def across(rows: Array) -> Array:
            if rows.shape[1] == 1 or not rows.size:
                return jnp.abs(rows).sum(axis=1)
            rms = jnp.sqrt(row_sums(rows**2) / rows.shape[1])
            is_many = outliers and rows.shape[1] > OUTLIER**2
            return jnp.maximum(rms, jnp.abs(rows).max(axis=1) / OUTLIER) if is_many else rms

        vector, *parts = jax.lax.stop_gradient(y)
        team, slow = [across(vector[: self.team_size].reshape(-1, self.agents or 1))], list[Array]()
        for slot, part in zip(self.apart, parts, strict=True):
            if slot.path in self.slow and part.ndim > 2:
                part = jnp.sqrt(row_sums(part**2) * len(part) / part.size)
            rows = part.reshape(part.size // max(1, slot.quantities), slot.quantities).T
            (slow if slot.path in self.slow else team).append(across(rows))
        return jnp.concatenate([*team, jnp.abs(vector[self.team_size :]), *slow])

    def spread(self, sizes: Array) -> State:
        """For each entry of the states, the one of the `measure`d sizes that covers it."""
        x, start = {path: dict[int, Array]() for path in self.paths}, 0
        for slot in self.slots:
            own = sizes[start : (start := start + slot.quantities)]
            rows = slot.size // max(1, slot.quantities)
            x[slot.path][slot.number] = jnp.broadcast_to(own, (rows, len(own))).reshape(slot.shape)
        return self.pack({path: tuple(own[i] for i in sorted(own)) for path, own in x.items()})

    def largest_alike(self, sizes: Array) -> Array:
        """For each of the `measure`d sizes of a state with many, such as a field, their largest, or zero."""
        if all(slot.quantities <= SMALL for slot in self.slots):
            return jnp.zeros(())
        parts = jnp.split(sizes, np.cumsum([slot.quantities for slot in self.slots])[:-1])
        return jnp.concatenate(
            [jnp.full(len(part), part.max() if len(part) > SMALL else 0.0) for part in parts]
        )

    def owner(self, quantity: Array) -> Array:
        """The number of the block behind one of the `measure`d sizes."""
        number = {path: index for index, path in enumerate(self.model.nodes)}
        spans = [
            (number[member], slot.quantities // len(members))
            for slot in self.slots
            for members in [self.model.nodes[slot.path].stands_for or [slot.path]]
            for member in members
        ]
        owners, sizes = zip(*spans, strict=True)
        return jnp.array(owners)[(quantity >= np.cumsum(sizes)[:-1]).sum()]

    def _rates(self, t: Array, y: State, memory: Memory) -> Rates:
        x = self.unpack(y)
        self.model.switching = {}
        rates, outputs = self.model.flow(t, x, memory)
        slow_outputs = {path: outputs[path] for path in self.slow if path in outputs}
        switching, sources = dict(self.model.switching), self.model.watched
        outputs = self.model.signals(t, x, memory, [path for path, _ in sources], outputs)
        watched: list[Array] = [jnp.asarray(self.model.read(source, outputs), float) for source in sources]
        return Rates(self.pack(rates), slow_outputs, switching, watched)

    def _stiff_rates(self, t: Array, vector: Array, slow_outputs: Arrays, memory: Memory) -> Array:
        """The rate of the vector alone, with the outputs of the slow blocks held."""
        return self._vector(self.model.flow(t, self.unpack([vector]), memory, self.stiff, slow_outputs)[0])
