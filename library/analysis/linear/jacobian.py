"""Values and exact, sparse Jacobians of a diagram at a point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from covey.analysis.graph.splitting import probe
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.vector_field import SEEDS, TIME, Entry
from covey.analysis.refusals import Undecided
from covey.graph.graph import Graph
from covey.model.roles import ROLES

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

    @property
    def graph(self) -> Graph | None:
        """The graph that is in force."""
        graph, mode = self.loop.graph, self.loop.mode
        return graph.modes[int(self.fixed[mode])] if graph and mode and mode in self.fixed else graph

    def fixing(self, signals: Values) -> Point:
        return replace(self, fixed={**self.fixed, **signals})

    def cut(self, signals: Iterable[Entry]) -> Point:
        """The same point, with these signals no longer following what feeds them."""
        loose = [entry for entry in signals if entry not in self.fixed]
        return self.fixing({entry: self.result[entry] + self.added.get(entry, 0.0) for entry in loose})

    @cached_property
    def arguments(self) -> tuple[Any, np.ndarray, np.ndarray, float]:
        vector_field = self.loop.vector_field
        vector, replaced = np.zeros(vector_field.size), np.zeros(vector_field.size, bool)
        for entry, value in {**self.states, **self.added, **self.fixed, TIME: np.array(self.time)}.items():
            if entry in vector_field.slices:
                vector[vector_field.slices[entry]] = np.ravel(value)
                replaced[vector_field.slices[entry]] = entry in self.fixed
        return [np.asarray(self.states[entry]) for entry in vector_field.frozen], vector, replaced, self.later

    @cached_property
    def result(self) -> dict[Entry, np.ndarray]:
        """Each state's rate or next value, and each signal as its block gives it."""
        return self.loop.vector_field.unpack(self.loop.vector_field.value(*self.arguments))

    def rate(self, state: Entry) -> np.ndarray:
        """A state's derivative or, if it is sampled, its change per second."""
        clock = self.loop.nodes[state.path].clock
        return (self.result[state] - self.states[state]) / clock.period if clock else self.result[state]

    def along(self, directions: Any, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The derivatives of some `rows` of the result, one for each direction in the vector's `columns`."""
        found = np.empty((directions.shape[0], len(rows)))
        for first in range(0, len(found), SEEDS):
            batch, seeds = directions[first : first + SEEDS], np.zeros((SEEDS, self.loop.vector_field.size))
            seeds[: batch.shape[0], columns] = batch.toarray() if sparse.issparse(batch) else batch
            derivatives = self.loop.vector_field.derivatives(*self.arguments, seeds)
            found[first : first + SEEDS] = derivatives[: batch.shape[0], rows]
        return found


def flat(values: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, values)])


def _confirmed(matrix: sparse.csr_array, derivatives: np.ndarray) -> sparse.csr_array | None:
    """The matrix, if it gives these true derivatives along the probe."""
    x = probe(matrix.shape[1])
    allowed = 1e-10 * (abs(matrix) @ x) + 1e-13 * np.abs(derivatives).max()
    return None if (np.abs(matrix @ x - derivatives) > allowed).any() else matrix


def _agent_by_agent(point: Point, rows: Sequence[Entry], columns: Sequence[Entry]) -> sparse.csr_array | None:
    """All agents are differentiated at once. None unless each depends on itself alone."""
    loop = point.loop
    assert loop.graph
    row_owners, owners = loop.owners(rows), loop.owners(columns)
    own, shared, mine = map(np.flatnonzero, (owners >= 0, owners < 0, row_owners >= 0))
    places = own[np.argsort(owners[own], kind="stable")].reshape(loop.graph.size, -1)
    seed = np.empty(len(owners), int)
    seed[shared], seed[places] = np.arange(len(shared)), len(shared) + np.arange(places.shape[1])
    at = np.r_[seed, np.full_like(seed, seed.max() + 1)], np.tile(np.arange(len(seed)), 2)
    directions = sparse.csr_array((np.r_[np.ones(len(seed)), probe(len(seed))], at))
    derivatives = point.along(directions, loop.vector_field.indices(columns), loop.vector_field.indices(rows))
    # A row reads its own agent's columns, and the shared ones.
    i = np.r_[np.repeat(mine, places.shape[1]), np.repeat(np.arange(len(row_owners)), len(shared))]
    j = np.r_[places[row_owners[mine]].ravel(), np.tile(shared, len(row_owners))]
    matrix = sparse.csr_array((derivatives[seed[j], i], (i, j)), shape=(len(row_owners), len(owners)))
    matrix.eliminate_zeros()
    return _confirmed(matrix, derivatives[-1])


def _through_graph(point: Point, rows: Sequence[Entry], columns: Sequence[Entry]) -> sparse.csr_array | None:
    """By the chain rule from each agent's Jacobian. None unless they meet only in coupled = H·error."""
    loop, indices = point.loop, point.loop.vector_field.indices
    coupled, error = loop.signal(ROLES.coupled), loop.sent
    if not (point.graph and coupled and error) or loop.shape(coupled) != loop.shape(error):
        return None
    stand_ins, wider = [error if e == coupled else e for e in rows], list(dict.fromkeys([*columns, coupled]))
    if (
        not loop.is_per_agent(error)
        or (own := _agent_by_agent(point.cut([coupled]), [*stand_ins, error], wider)) is None
    ):
        return None
    down, across = indices(rows), indices(columns)
    H = sparse.kron(point.graph.H, sparse.eye_array(len(indices([error])) // point.graph.size), "csr")
    matrix = own[: len(down), : len(across)]
    if coupled not in point.fixed:
        fed = own[: len(down), np.isin(indices(wider), indices([coupled]))]
        matrix = matrix + fed @ (H @ own[len(down) :, : len(across)])
    if coupled in rows:
        parts = [H if e == coupled else sparse.eye_array(len(indices([e]))) for e in rows]
        matrix = sparse.block_diag(parts, "csr") @ matrix
    return _confirmed(matrix, point.along(probe(len(across))[None], across, down)[0])


def jacobian(
    point: Point, rows: Sequence[Entry], columns: Sequence[Entry], coupled: bool = True
) -> sparse.csr_array:
    """How the results `rows` change with the states and signals `columns`.

    Where agents meet only through H, the number of directions does not grow with the team. With
    `coupled=False` it first tries whether they do not meet at all.
    """
    loop, matrix = point.loop, None
    down, across = loop.vector_field.indices(rows), loop.vector_field.indices(columns)
    if loop.graph and len(across) > FEW_COLUMNS and len(down):
        matrix = None if coupled else _agent_by_agent(point, rows, columns)
        matrix = _through_graph(point, rows, columns) if matrix is None else matrix
    if matrix is None and len(across) <= FEW_COLUMNS:
        matrix = sparse.csr_array(point.along(np.eye(len(across)), across, down).T)
    elif matrix is None:
        seeds = sparse.eye_array(len(across), format="csr")
        batches = (seeds[first : first + FEW_COLUMNS] for first in range(0, len(across), FEW_COLUMNS))
        matrix = sparse.hstack([sparse.csr_array(point.along(b, across, down).T) for b in batches], "csr")
    for row in np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data))[:1], "right") - 1:
        entry = loop.vector_field.entry_at(down[row])
        raise Undecided(f"{loop.nodes[entry.path].title}: {entry.name} has no finite slope at this point")
    return matrix
