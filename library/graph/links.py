"""A graph as arrays, and the sums over its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from covey.core.component import Array

DENSE_AGENTS = 12  # up to here a product with H beats gathering the neighbours
PADDING = 4  # how many times the edges a padded neighbour table may hold


class Links(NamedTuple):
    """One edge set with a row of weights per mode. Edge e carries senders[e] to receivers[e]."""

    receivers: Array
    senders: Array
    weights: Array
    pinning: Array
    incoming: Array | None
    """Each agent's edges, padded with −1. None where a hub would make the table large."""
    dense: Array | None
    """H per mode, for small teams."""
    degrees: Array
    """The diagonal of H as a column. Like q, it is that of the mean H over the modes."""
    q: Array
    """H⁻¹1 as a column, or ones where the leader does not reach everyone."""

    @classmethod
    def of(
        cls, adjacencies: Sequence[sparse.csr_array], pinnings: Sequence[np.ndarray], q: np.ndarray
    ) -> Links:
        union: Any = sum(adjacencies)
        union.sort_indices()
        agents, degrees = union.shape[0], np.diff(union.indptr)
        receivers, senders = np.repeat(np.arange(agents), degrees), union.indices
        weights = np.array([mode[receivers, senders] if union.nnz else [] for mode in adjacencies], float)
        incoming = dense = None
        if agents * degrees.max() <= PADDING * max(union.nnz, DENSE_AGENTS**2):
            slots = np.arange(degrees.max())
            incoming = np.where(slots < degrees[:, None], union.indptr[:-1, None] + slots, -1).astype(
                np.int32
            )
        if agents <= DENSE_AGENTS:
            pairs = zip(adjacencies, pinnings, strict=True)
            dense = np.array([np.diag(a.sum(axis=1) + b) - a.toarray() for a, b in pairs])
        diagonal = (union.sum(axis=1) + sum(pinnings)) / len(pinnings)
        edges = receivers.astype(np.int32), senders.astype(np.int32)
        return cls(*edges, weights, np.array(pinnings), incoming, dense, diagonal[:, None], q[:, None])

    @property
    def size(self) -> int:
        return int(self.pinning.shape[1])

    @property
    def mode_count(self) -> int:
        return int(self.pinning.shape[0])

    def in_mode(self, per_mode: Array, mode: Array) -> Array:
        """The row of `per_mode` that is in force."""
        return per_mode[0] if self.mode_count == 1 else jnp.asarray(per_mode)[jnp.asarray(mode, int)]

    def collect(self, per_edge: Array) -> Array:
        """Each agent's sum over its incoming edges: (edges, n) to (agents, n)."""
        if self.incoming is None:
            return jax.ops.segment_sum(per_edge, self.receivers, self.size, indices_are_sorted=True)
        return jnp.where(self.incoming[..., None] >= 0, jnp.asarray(per_edge)[self.incoming], 0.0).sum(axis=1)

    def couple(self, error: Array, mode: Array = 0) -> Array:
        """H·error, for an error of shape (agents, n)."""
        if self.dense is not None:
            return (self.in_mode(self.dense, mode)[:, :, None] * error).sum(axis=1)
        error = jnp.asarray(error)
        return self.weigh(error[self.receivers] - error[self.senders], error, mode)

    def weigh(self, per_edge: Array, to_leader: Array, mode: Array = 0) -> Array:
        """Σ_j a_ij·per_edge_ij + b_i·to_leader_i, from differences of shape (edges, n) and (agents, n)."""
        heard = self.collect(self.in_mode(self.weights, mode)[:, None] * per_edge)
        return heard + self.in_mode(self.pinning, mode)[:, None] * to_leader
