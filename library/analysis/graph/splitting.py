"""A team's matrix as many small ones that have its eigenvalues between them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from covey.analysis.graph.facts import components, spectrum
from covey.analysis.refusals import require_size
from covey.graph.graph import Graph

ALIKE = 1e-12  # agents whose Jacobians differ by less than this, relative to their size, are identical


class Stack(NamedTuple):
    """Matrices of one shape, and the rows of the whole that the first of them stands for."""

    matrices: np.ndarray
    rows: np.ndarray
    is_modal: bool = False
    """There is one matrix for each eigenvalue of H, in their order."""


@lru_cache(maxsize=8)
def eigenvalues_of(graph: Graph) -> np.ndarray:
    values = spectrum(graph)
    return values if values.imag.any() else values.real


def deciding_eigenvalues(graph: Graph, is_leaderless: bool) -> np.ndarray:
    """The eigenvalues of H, without the zero of a leaderless team's common motion."""
    return eigenvalues_of(graph)[int(is_leaderless) :]


def probe(size: int) -> np.ndarray:
    """A fixed random direction. A linear identity that holds along it holds everywhere."""
    return np.random.default_rng(0).uniform(1, 2, size)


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


def distinct(stack: np.ndarray, most: int | None = None) -> np.ndarray:
    """The different matrices of a stack, or `most` of them, evenly from the smallest to the largest."""
    sizes = np.abs(stack).max(axis=0, initial=0)
    scaled = np.round(stack / np.where(sizes > 1e-13 * sizes.max(), sizes, np.inf), 11) + 0.0
    found = stack[np.sort(np.unique(scaled.reshape(len(stack), -1), axis=0, return_index=True)[1])]
    if most is None or len(found) <= most:
        return found
    order = np.argsort(np.linalg.norm(found.reshape(len(found), -1), axis=1))
    return found[order[np.linspace(0, len(found) - 1, most).astype(int)]]


def _by_eigenvalue(matrix: Any, rows: np.ndarray, graph: Graph) -> Stack | None:
    """own + λ·shared for each eigenvalue of H, if the matrix is I ⊗ own + H ⊗ shared."""
    H, entries = graph.H.tocoo(), matrix.tocoo()
    if not (H.data < 0).any():
        return None
    i, j = H.row[H.data.argmin()], H.col[H.data.argmin()]
    shared = blocks(entries, rows[[i]], rows[[j]])[0] / H.data.min()
    coupled = H.diagonal()[i] * shared
    own = blocks(entries, rows[[i]], rows[[i]])[0] - coupled
    own[np.abs(own) <= ALIKE * np.abs(coupled)] = 0  # what is left of a cancellation
    x = probe(matrix.shape[1])
    expected = x[rows] @ own.T + H @ x[rows] @ shared.T
    if (np.abs((matrix @ x)[rows] - expected) > ALIKE * (abs(matrix) @ x)[rows]).any():
        return None
    return Stack(own + eigenvalues_of(graph)[:, None, None] * shared, rows[0], True)


def split(matrix: Any, owners: np.ndarray, graph: Graph | None, limit: int, first: int = -1) -> list[Stack]:
    """By the graph's eigenvalues where the agents are identical, and else by groups that act on each other.

    The group of the agent `first` comes first, in a stack of its own.
    """
    if graph is None or not matrix.nnz or (owners < 0).any():
        require_size(len(owners), "this loop", limit)
        return [Stack(matrix.toarray()[None], np.arange(len(owners)))]
    places = by_agent(owners, graph.size)
    if modal := _by_eigenvalue(matrix, places, graph):
        return [modal]
    i, j = matrix.nonzero()
    sizes = components(sparse.csr_array((np.ones(len(i)), (owners[i], owners[j])), shape=(graph.size,) * 2))
    stacks = []
    for groups in (g[(g == first).any(axis=1) == leads] for leads in (True, False) for g in sizes):
        if len(groups):
            rows = np.sort(places[groups].reshape(len(groups), -1))
            what = f"a group of {groups.shape[1]:,} unlike agents that all hear each other"
            require_size(rows.shape[1], what, limit)
            stacks.append(Stack(blocks(matrix, rows, rows), rows[0]))
    return stacks
