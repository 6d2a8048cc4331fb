"""Values and exact, sparse Jacobians of a diagram at a point."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from covey.analysis.instant import SEEDS, TIME, Entry
from covey.analysis.loop import Loop
from covey.errors import ModelError
from covey.graph import Graph

Values = Mapping[Entry, np.ndarray]
FEW_COLUMNS = 4 * SEEDS


@dataclass(frozen=True, eq=False)
class Point:
    """The states at a time, the signals that are `fixed` at a value, and what is `added` to others."""

    loop: Loop
    time: float
    states: Values
    fixed: Values
    added: Values = field(default_factory=dict)
    later: float = 0.0

    def fixing(self, signals: Values) -> Point:
        return replace(self, fixed={**self.fixed, **signals})

    def cut(self, signals: Iterable[Entry]) -> Point:
        """The same point, with these signals no longer following what feeds them."""
        loose = [entry for entry in signals if entry not in self.fixed]
        return self.fixing({entry: self.result[entry] + self.added.get(entry, 0.0) for entry in loose})

    @cached_property
    def arguments(self) -> tuple[Any, np.ndarray, np.ndarray, float]:
        instant = self.loop.instant
        vector, replaced = np.zeros(instant.size), np.zeros(instant.size, bool)
        for entry, value in {**self.states, **self.added, **self.fixed, TIME: np.array(self.time)}.items():
            if entry in instant.slices:
                vector[instant.slices[entry]] = np.ravel(value)
                replaced[instant.slices[entry]] = entry in self.fixed
        return [np.asarray(self.states[entry]) for entry in instant.frozen], vector, replaced, self.later

    @cached_property
    def result(self) -> dict[Entry, np.ndarray]:
        """Each state's rate or next value, and each signal as its block gives it."""
        return self.loop.instant.unpack(self.loop.instant.value(*self.arguments))

    def rate(self, state: Entry) -> np.ndarray:
        """Of a sampled state, its change per second."""
        clock = self.loop.nodes[state.path].clock
        return (self.result[state] - self.states[state]) / clock.period if clock else self.result[state]

    def along(self, directions: Any, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The derivatives of some `rows` of the result, one for each direction in the vector's `columns`."""
        found = np.empty((directions.shape[0], len(rows)))
        for first in range(0, len(found), SEEDS):
            batch, seeds = directions[first : first + SEEDS], np.zeros((SEEDS, self.loop.instant.size))
            seeds[: batch.shape[0], columns] = batch.toarray() if sparse.issparse(batch) else batch
            slopes = self.loop.instant.slopes(*self.arguments, seeds)
            found[first : first + SEEDS] = slopes[: batch.shape[0], rows]
        return found


def flat(values: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, values)])


@lru_cache(maxsize=8)
def _colours(graph: Graph) -> np.ndarray:
    """A colour per agent, such that no agent has one twice among itself and those it hears."""
    pattern = sparse.eye_array(graph.size) + graph.adjacency
    rivals = sparse.csr_array(pattern.T @ pattern)
    colours = np.full(pattern.shape[0], -1)
    for agent, near in enumerate(np.split(rivals.indices, rivals.indptr[1:-1])):
        taken = set(colours[near].tolist())
        colours[agent] = next(colour for colour in range(len(colours)) if colour not in taken)
    return colours


def _guesses(graph: Graph, coupled: bool) -> Iterator[tuple[sparse.csr_array, np.ndarray]]:
    """Whom each agent's equations may depend on, with colours for that: nobody else, or those it hears."""
    alone = sparse.eye_array(graph.size, format="csr")
    if not coupled:
        yield alone, np.zeros(graph.size, int)
    heard = sparse.csr_array(alone + graph.adjacency)
    if np.diff(heard.indptr).max() < graph.size:
        yield heard, _colours(graph)


def _compressed(
    point: Point, rows: Sequence[Entry], columns: Sequence[Entry], pattern: Any, colours: np.ndarray
) -> sparse.csr_array | None:
    """Agents of one colour are differentiated at once. None if a random direction disproves the pattern."""
    loop = point.loop
    row_owners, owners = loop.owners(rows), loop.owners(columns)
    own, shared = np.flatnonzero(owners >= 0), np.flatnonzero(owners < 0)
    width = len(own) // len(colours)
    places, seed = own[np.argsort(owners[own], kind="stable")], np.empty(len(owners), int)
    seed[shared] = np.arange(len(shared))
    seed[places] = len(shared) + (colours[:, None] * width + np.arange(width)).ravel()
    probe = np.random.default_rng(0).uniform(1, 2, len(seed))
    at = np.r_[seed, np.full_like(seed, seed.max() + 1)], np.tile(np.arange(len(seed)), 2)
    down, across = loop.instant.indices(rows), loop.instant.indices(columns)
    slopes = point.along(sparse.csr_array((np.r_[np.ones(len(seed)), probe], at)), across, down)
    # A row reads the shared columns, and those of each agent that its own agent may depend on.
    mine = np.flatnonzero(row_owners >= 0)
    reader, agent = pattern[row_owners[mine]].nonzero()
    i = np.r_[np.repeat(mine[reader], width), np.repeat(np.arange(len(down)), len(shared))]
    j = np.r_[places.reshape(len(colours), width)[agent].ravel(), np.tile(shared, len(down))]
    matrix = sparse.csr_array((slopes[seed[j], i], (i, j)), shape=(len(down), len(across)))
    matrix.eliminate_zeros()
    wrong = np.abs(matrix @ probe - slopes[-1]) > 1e-10 * (abs(matrix) @ probe) + 1e-13 * abs(slopes).max()
    return None if wrong.any() else matrix


def jacobian(
    point: Point, rows: Sequence[Entry], columns: Sequence[Entry], coupled: bool = True
) -> sparse.csr_array:
    """How the results `rows` change with the states and signals `columns`.

    For a team on a sparse graph the number of directions does not grow with the team. With
    `coupled=False` it first tries whether each agent depends on itself alone.
    """
    loop, matrix = point.loop, None
    down, across = loop.instant.indices(rows), loop.instant.indices(columns)
    if loop.graph and len(across) > FEW_COLUMNS and len(down):
        attempts = (_compressed(point, rows, columns, *guess) for guess in _guesses(loop.graph, coupled))
        matrix = next((found for found in attempts if found is not None), None)
    if matrix is None and len(across) <= FEW_COLUMNS:
        matrix = sparse.csr_array(point.along(np.eye(len(across)), across, down).T)
    elif matrix is None:
        seeds = sparse.eye_array(len(across), format="csr")
        batches = (seeds[first : first + FEW_COLUMNS] for first in range(0, len(across), FEW_COLUMNS))
        matrix = sparse.hstack([sparse.csr_array(point.along(b, across, down).T) for b in batches], "csr")
    for row in np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data))[:1], "right") - 1:
        entry = next(
            e for e in rows if loop.instant.slices[e].start <= down[row] < loop.instant.slices[e].stop
        )
        raise ModelError(f"{loop.nodes[entry.path].title}: {entry.name} has no finite slope at this point")
    return matrix
