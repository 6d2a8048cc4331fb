"""A graph as arrays, and the sums over its edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from covey.core.component import Array, Scalar

DENSE_AGENTS = 12  # up to this size, a sum over all pairs is faster than gathering the neighbours
PADDING = 6  # how many times the edges a padded neighbour table may hold
SLOTS = 10  # the most neighbours of each agent that one turn of a loop adds up


def _rows(array: Array, indices: Array) -> Array:
    return jnp.asarray(array).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add_slots(total: Array, term: Callable[..., Array], *tables: Array) -> Array:
    """`total` plus `term` of each slot of the tables.

    The loop makes XLA compute what `term` gathers from just once. Without it, XLA computes that anew
    for each neighbour, which takes five times as long.
    """

    def turn(total: Array, slots: tuple[Array, ...]) -> tuple[Array, None]:
        return sum(map(term, *slots), total), None

    return jax.lax.scan(turn, total, tables)[0]


class Neighbours(NamedTuple):
    """Each agent's incoming edges, one in each slot. The tables have the shape (turns, slots, agents)."""

    edges: Array
    """The number of each edge, and −1 in a spare slot."""
    senders: Array
    """The sender of each edge, and the agent itself in a spare slot."""
    weights: Array
    """The weight of each edge, in one table for each mode."""

    @classmethod
    def of(cls, union: sparse.csr_array, weights: np.ndarray) -> Neighbours:
        """Build the tables from the union of the modes' edges, and each mode's weights on those."""
        degrees = np.diff(union.indptr)
        turns = max(-(-degrees.max() // SLOTS), min(2, degrees.max()))  # XLA unrolls a single turn
        slots = np.arange(-(-degrees.max() // turns) * turns).reshape(turns, -1, 1)
        edges = np.where(slots < degrees, union.indptr[:-1] + slots, -1)
        senders = np.where(edges < 0, np.arange(len(degrees)), union.indices[edges])
        table = (edges >= 0) * weights.take(edges, axis=1)
        return cls(edges.astype(np.int32), senders.astype(np.int32), table)


class Links(NamedTuple):
    """One edge set with a row of weights per mode. Edge e carries senders[e] to receivers[e]."""

    receivers: Array
    senders: Array
    weights: Array
    pinning: Array
    neighbours: Neighbours | None
    """It is None if there are no edges, or if a hub would make the tables large."""
    dense: Array | None
    """The adjacency per mode, for small teams."""
    degrees: Array
    """The diagonal of H as a column. Like q, it is that of the mean H over the modes."""
    q: Array
    """H⁻¹1 as a column, or ones where the leader does not reach everyone."""

    @classmethod
    def of(
        cls, adjacencies: Sequence[sparse.csr_array], pinnings: Sequence[np.ndarray], q: np.ndarray
    ) -> Links:
        """Build the arrays from the adjacency and the pinning of each mode."""
        union: Any = sum(adjacencies)
        union.sort_indices()
        agents, degrees = union.shape[0], np.diff(union.indptr)
        receivers, senders = np.repeat(np.arange(agents), degrees), union.indices
        weights = np.array([mode[receivers, senders] if union.nnz else [] for mode in adjacencies], float)
        fits = 0 < agents * degrees.max() <= PADDING * max(union.nnz, DENSE_AGENTS**2)
        neighbours = Neighbours.of(union, weights) if fits else None
        dense = np.array([mode.toarray() for mode in adjacencies]) if agents <= DENSE_AGENTS else None
        diagonal = (union.sum(axis=1) + sum(pinnings)) / len(pinnings)
        edges = receivers.astype(np.int32), senders.astype(np.int32)
        return cls(*edges, weights, np.array(pinnings), neighbours, dense, diagonal[:, None], q[:, None])

    @property
    def size(self) -> int:
        """The number of agents."""
        return int(self.pinning.shape[1])

    @property
    def mode_count(self) -> int:
        """The number of graphs that are switched between."""
        return int(self.pinning.shape[0])

    def in_mode(self, per_mode: Array, mode: Scalar) -> Array:
        """The row of `per_mode` that is in force."""
        return per_mode[0] if self.mode_count == 1 else jnp.asarray(per_mode)[jnp.asarray(mode, int)]

    @jax.jit
    def collect(self, per_edge: Array) -> Array:
        """Each agent's sum over its incoming edges: (edges, n) to (agents, n)."""
        zeros = jnp.zeros((self.size, *jnp.shape(per_edge)[1:]))
        if not len(self.receivers):
            return zeros
        if self.neighbours is None:
            return zeros.at[self.receivers].add(per_edge, indices_are_sorted=True)

        def term(edges: Array) -> Array:
            is_spare = jnp.expand_dims(edges < 0, range(1, zeros.ndim))
            return jnp.where(is_spare, 0.0, _rows(per_edge, jnp.maximum(edges, 0)))

        return _add_slots(zeros, term, self.neighbours.edges)

    @jax.jit
    def couple(self, error: Array, mode: Scalar = 0) -> Array:
        """H·error, for an error of shape (agents, n). Differences come first, as the origin may be far."""
        error = jnp.asarray(error)
        pinned = self.in_mode(self.pinning, mode)[:, None] * error
        if self.dense is not None:
            return pinned + (self.in_mode(self.dense, mode)[:, :, None] * (error[:, None] - error)).sum(
                axis=1
            )
        if self.neighbours is None:
            return self.weigh(_rows(error, self.receivers) - _rows(error, self.senders), error, mode)

        def term(senders: Array, weights: Array) -> Array:
            return weights[:, None] * (error - _rows(error, senders))

        return _add_slots(pinned, term, self.neighbours.senders, self.in_mode(self.neighbours.weights, mode))

    def weigh(self, per_edge: Array, to_leader: Array, mode: Scalar = 0) -> Array:
        """Σ_j a_ij·per_edge_ij + b_i·to_leader_i, from differences of shape (edges, n) and (agents, n)."""
        heard = self.collect(self.in_mode(self.weights, mode)[:, None] * per_edge)
        return heard + self.in_mode(self.pinning, mode)[:, None] * to_leader
