"""A graph's matrices and labels, read from the forms in which users hold them."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from covey.core.errors import ModelError
from covey.core.labels import Labels, order_of, split_labels
from covey.core.parameters import numbers


def read_square(matrix: Any, labels: Iterable[Hashable] | None, where: str) -> tuple[Any, Any]:
    """A checked square matrix and its labels, which a DataFrame's index may give."""
    if hasattr(matrix, "nodes"):
        raise ModelError(f"{where}: expected a matrix; read a NetworkX graph with Graph.from_networkx")
    if hasattr(matrix, "columns"):
        matrix, labels = _from_frame(matrix, labels)
    given = matrix if sparse.issparse(matrix) else np.atleast_2d(numbers(matrix, where))
    if given.dtype.kind == "c":
        raise ModelError(f"{where}: expected real numbers, got complex ones")
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
        raise ModelError(f"{where}: expected a square matrix, got shape {given.shape}")
    return given, labels


def _from_frame(frame: Any, labels: Iterable[Hashable] | None) -> tuple[Any, Iterable[Hashable] | None]:
    names, columns = tuple(frame.index), tuple(frame.columns)
    if set(map(str, columns)) == set(map(str, names)):  # a CSV file's header is text, whatever its index is
        frame = frame.iloc[:, order_of(columns, names, "columns")]
    if labels is None:
        return frame, None if names == tuple(range(len(names))) else names
    labels = tuple(labels)
    if set(labels) == set(names) and frame.shape == (len(names), len(names)):
        order = order_of(names, labels, "labels")
        frame = frame.iloc[order, order]
    return frame, labels


def read_labels(labels: Any, size: int) -> Labels:
    """The agents' labels, which are 1..size by default."""
    given = (
        range(1, size + 1)
        if labels is None
        else np.asarray(labels).ravel().tolist()
        if isinstance(labels, np.ndarray)
        else labels
    )
    names = tuple(given) if np.iterable(given) and not isinstance(given, set) else ()
    if not all(isinstance(name, Hashable) for name in names) or not len(names) == len(set(names)) == size:
        raise ModelError(f"labels: expected a list of {size} different ones, got {labels!r:.80}")
    return names


def read_weights(matrix: Any, labels: Labels) -> sparse.csr_array:
    """The adjacency as a sparse matrix, with checked weights and without self-loops."""
    edges = sparse.coo_array(matrix, dtype=float)
    for index in np.flatnonzero(~np.isfinite(edges.data) | (edges.data < 0)):
        raise ModelError(
            f"adjacency: agent {labels[edges.row[index]]!r} hears agent {labels[edges.col[index]]!r} "
            f"with weight {edges.data[index]:g}; expected a finite weight of at least 0"
        )
    real = (edges.data > 0) & (edges.row != edges.col)  # hearing oneself cancels in the Laplacian
    return sparse.csr_array((edges.data[real], (edges.row[real], edges.col[real])), shape=edges.shape)


def read_laplacian(matrix: Any, labels: Labels) -> sparse.csr_array:
    """The adjacency of a Laplacian."""
    L = sparse.csr_array(matrix, dtype=float)
    adjacency, sums = sparse.diags_array(L.diagonal()) - L, L.sum(axis=1)
    if adjacency.min() < 0:
        raise ModelError(f"laplacian: expected no positive entry off the diagonal, got {-adjacency.min():g}")
    for row in np.flatnonzero(np.abs(sums) > 1e-6 * abs(L).sum(axis=1)):
        raise ModelError(
            f"laplacian: expected rows that sum to zero, but that of agent {labels[row]!r} sums to "
            f"{sums[row]:g}. For H = L + diag(b), pass H − diag(b) and pinning=b"
        )
    return adjacency


def read_pinning(pinning: Any, labels: Labels) -> np.ndarray:
    """The weight with which each agent hears the leader, from a dict, a vector or a diagonal matrix."""
    if isinstance(pinning, dict):
        for label in pinning.keys() - set(labels):
            raise ModelError(f"pinning: there is no agent {label!r}")
        pinning = [pinning.get(label, 0.0) for label in labels]
    weights = numbers(np.zeros(len(labels)) if pinning is None else pinning, "pinning")
    if weights.shape == (len(labels), len(labels)) and not (weights - np.diag(weights.diagonal())).any():
        weights = weights.diagonal()
    if weights.size != len(labels):
        raise ModelError(
            f"pinning: expected one weight for each of {len(labels)} agents, got shape {weights.shape}"
        )
    if named := split_labels(pinning)[1]:
        weights = weights.ravel()[order_of(max(named, key=len), labels, "pinning")]
    for index in np.flatnonzero(weights < 0):
        raise ModelError(
            f"pinning: agent {labels[index]!r} hears the leader with weight {weights.flat[index]:g}; "
            "expected at least 0"
        )
    return weights.reshape(-1)


def node_order(graph: Any, labels: Iterable[Hashable] | None, pinning: Any) -> list[Any]:
    """The nodes of a NetworkX graph, in the order that the agents will have."""
    nodes: list[Any] = list(graph if labels is None else labels)
    if len(nodes) != len(graph) or set(nodes) != set(graph):
        raise ModelError(f"labels: expected each node of the graph once, got {nodes!r:.80}")
    shuffled = all(isinstance(node, int | np.integer) for node in nodes) and nodes != sorted(nodes)
    by_position = not isinstance(pinning, dict) and not hasattr(pinning, "loc")
    if labels is None and shuffled and by_position and np.unique(pinning).size > 1:
        raise ModelError(
            f"pinning: the nodes are in the order {nodes!r:.60}, so a list of weights is ambiguous. "
            "Pass labels=sorted(graph) or labels=list(graph), or a dict {node: weight}"
        )
    return nodes
