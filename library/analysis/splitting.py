"""A team's matrix as many small ones that have its eigenvalues between them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from covey.analysis.graphs import components, require_size, spectrum
from covey.graph import Graph

ALIKE = 1e-12  # agents whose slopes differ by less than this, relative to their size, are identical


class Stack(NamedTuple):
    """Matrices of one shape, and the rows and columns of the whole that the first of them stands for."""

    matrices: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    eigenvalues: np.ndarray | None = None
    """Of H, one for each matrix, if the split is by them."""


@lru_cache(maxsize=8)
def eigenvalues_of(graph: Graph) -> np.ndarray:
    values = spectrum(graph)
    return values if values.imag.any() else values.real


@lru_cache(maxsize=8)
def _coupling(graph: Graph) -> sparse.coo_array:
    return graph.H.tocoo()


def by_agent(owners: np.ndarray, agents: int) -> np.ndarray:
    """The indices that each agent owns, one row per agent."""
    return np.argsort(owners, kind="stable").reshape(agents, -1)


def _places(indices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each index below `size`, the row of `indices` that holds it, or −1, and its place in that row."""
    found = np.full((2, size), -1)
    found[:, indices] = np.indices(indices.shape)
    return found[0], found[1]


def blocks(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The dense submatrix for each row of `rows` and of `columns`."""
    entries = matrix.tocoo()
    group, i = (part[entries.row] for part in _places(rows, matrix.shape[0]))
    other, j = (part[entries.col] for part in _places(columns, matrix.shape[1]))
    found, inside = np.zeros((len(rows), rows.shape[1], columns.shape[1])), (group == other) & (group >= 0)
    found[group[inside], i[inside], j[inside]] = entries.data[inside]
    return found


def _by_eigenvalue(matrix: Any, rows: np.ndarray, columns: np.ndarray, graph: Graph) -> Stack | None:
    """own + λ·shared for each eigenvalue of H, if the matrix is I ⊗ own + H ⊗ shared."""
    H, entries = _coupling(graph), matrix.tocoo()
    if not (H.data < 0).any():
        return None
    i, j = H.row[H.data.argmin()], H.col[H.data.argmin()]
    shared = blocks(entries, rows[[i]], columns[[j]])[0] / H.data.min()
    coupled = H.diagonal()[i] * shared
    own = blocks(entries, rows[[i]], columns[[i]])[0] - coupled
    own[np.abs(own) <= ALIKE * np.abs(coupled)] = 0  # what is left of a cancellation
    probe = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    expected = probe[columns] @ own.T + H @ probe[columns] @ shared.T
    if (np.abs((matrix @ probe)[rows] - expected) > ALIKE * (abs(matrix) @ probe)[rows]).any():
        return None
    values = eigenvalues_of(graph)
    return Stack(own + values[:, None, None] * shared, rows[0], columns[0], values)


def agent_groups(matrix: Any, row_owners: np.ndarray, owners: np.ndarray, agents: int) -> list[np.ndarray]:
    """The groups of agents that all act on each other."""
    i, j = matrix.nonzero()
    return components(sparse.csr_array((np.ones(len(i)), (row_owners[i], owners[j])), shape=(agents, agents)))


def split(
    matrix: Any, row_owners: np.ndarray, owners: np.ndarray, graph: Graph | None, limit: int
) -> list[Stack]:
    """By the graph's eigenvalues where the agents are identical, and else by groups of agents."""
    if graph is None or not matrix.nnz or (row_owners < 0).any() or (owners < 0).any():
        require_size(max(matrix.shape), "this loop", limit)
        return [Stack(matrix.toarray()[None], np.arange(len(row_owners)), np.arange(len(owners)))]
    rows, columns = by_agent(row_owners, graph.size), by_agent(owners, graph.size)
    if modal := _by_eigenvalue(matrix, rows, columns, graph):
        return [modal]
    stacks = []
    for groups in agent_groups(matrix, row_owners, owners, graph.size):
        down, across = (np.sort(indices[groups].reshape(len(groups), -1)) for indices in (rows, columns))
        require_size(
            across.shape[1], f"a group of {groups.shape[1]:,} unlike agents that all hear each other", limit
        )
        stacks.append(Stack(blocks(matrix, down, across), down[0], across[0]))
    return stacks
