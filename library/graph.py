"""Who hears whom."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from covey.errors import ModelError
from covey.links import Links
from covey.parameters import numbers


class Graph:
    """A weighted, directed graph of agents, with links to the leader. It never changes.

    `adjacency[i, j] > 0` where agent i hears agent j, and `pinning[i] > 0` where it hears the leader.
    Agents are labelled 1..N unless `labels`, or the index of a DataFrame, says otherwise.
    """

    def __init__(self, adjacency: Any, pinning: Any = None, labels: Iterable[Hashable] | None = None) -> None:
        if hasattr(adjacency, "columns"):
            adjacency, labels = _from_frame(adjacency, labels)
        given = adjacency if sparse.issparse(adjacency) else np.atleast_2d(numbers(adjacency, "adjacency"))
        if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
            raise ModelError(f"adjacency: expected a square matrix, got shape {given.shape}")
        self.size: int = given.shape[0]
        self.labels = tuple(range(1, self.size + 1) if labels is None else labels)
        if len(self.labels) != self.size or len(set(self.labels)) != self.size:
            raise ModelError(f"labels: expected {self.size} different ones, got {self.labels!r:.80}")
        self._adjacency = self._read_edges(given)
        self._pinning = self._read_pinning(pinning)

    def _read_edges(self, matrix: Any) -> sparse.csr_array:
        edges = sparse.coo_array(matrix, dtype=float)
        for index in np.flatnonzero(~np.isfinite(edges.data) | (edges.data < 0)):
            raise ModelError(
                f"adjacency: agent {self.labels[edges.row[index]]!r} hears agent {self.labels[edges.col[index]]!r} "
                f"with weight {edges.data[index]:g}; expected a finite weight of at least 0"
            )
        real = (edges.data > 0) & (edges.row != edges.col)  # hearing oneself cancels in the Laplacian
        return sparse.csr_array((edges.data[real], (edges.row[real], edges.col[real])), shape=edges.shape)

    def _read_pinning(self, pinning: Any) -> np.ndarray:
        if isinstance(pinning, dict):
            for label in pinning.keys() - set(self.labels):
                raise ModelError(f"pinning: there is no agent {label!r}")
            pinning = [pinning.get(label, 0.0) for label in self.labels]
        elif hasattr(pinning, "loc") and set(pinning.index) == set(self.labels):
            pinning = pinning.loc[list(self.labels)]
        weights = numbers(np.zeros(self.size) if pinning is None else pinning, "pinning")
        if weights.shape == (self.size, self.size) and not (weights - np.diag(weights.diagonal())).any():
            weights = weights.diagonal()
        if weights.size != self.size:
            raise ModelError(
                f"pinning: expected one weight for each of {self.size} agents, got shape {weights.shape}"
            )
        for index in np.flatnonzero(weights < 0):
            raise ModelError(
                f"pinning: agent {self.labels[index]!r} hears the leader with weight {weights.flat[index]:g}; "
                "expected at least 0"
            )
        return weights.reshape(-1)

    def __repr__(self) -> str:
        return f"Graph({self.size} agents, {self._adjacency.nnz} edges, {np.count_nonzero(self._pinning)} pinned)"

    @property
    def adjacency(self) -> sparse.csr_array:
        """A copy of the edge weights; row i lists whom agent i hears."""
        return self._adjacency.copy()

    @property
    def pinning(self) -> np.ndarray:
        """The weight with which each agent hears the leader."""
        return self._pinning.copy()

    @property
    def laplacian(self) -> sparse.csr_array:
        """L = diag(row sums) − adjacency."""
        return sparse.csr_array(sparse.diags_array(self._adjacency.sum(axis=1)) - self._adjacency)

    @property
    def H(self) -> sparse.csr_array:
        """H = L + diag(pinning)."""
        return sparse.csr_array(self.laplacian + sparse.diags_array(self._pinning))

    @property
    def modes(self) -> tuple[Graph, ...]:
        """The graphs that are switched between: here, only this one."""
        return (self,)

    @cached_property
    def unreached(self) -> tuple[Hashable, ...]:
        """The agents that no chain of edges joins to the leader."""
        pinned = np.flatnonzero(self._pinning)
        hops = csgraph.dijkstra(self._adjacency.T, indices=pinned, min_only=True, unweighted=True)
        return tuple(self.labels[index] for index in np.flatnonzero(np.isinf(hops)))

    @cached_property
    def links(self) -> Links:
        """The arrays that equations use."""
        return Links.of([mode.adjacency for mode in self.modes], [mode.pinning for mode in self.modes])


class SwitchingGraph(Graph):
    """One graph per mode. As a `Graph` it is their union, which decides whom the leader can reach."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        sizes = [graph.size for graph in graphs]
        if len(set(sizes)) != 1:
            raise ModelError(f"graphs: expected the same number of agents in every mode, got {sizes}")
        if len({graph.labels for graph in graphs}) != 1:
            raise ModelError("graphs: expected the same agent labels, in the same order, in every mode")
        self._modes = tuple(graphs)
        super().__init__(sum(g.adjacency for g in graphs), sum(g.pinning for g in graphs), graphs[0].labels)

    def __repr__(self) -> str:
        return f"SwitchingGraph({self.size} agents, {len(self._modes)} modes)"

    @property
    def modes(self) -> tuple[Graph, ...]:
        return self._modes


def as_graph(value: Any, where: str) -> Graph:
    """Read a graph, or a list with one graph per mode."""
    if isinstance(value, Graph):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(graph, Graph) for graph in value):
        return SwitchingGraph(value)
    raise ModelError(
        f"{where}: expected covey.Graph(adjacency, pinning), or a list of them, got {type(value).__name__}"
    )


def _from_frame(frame: Any, labels: Iterable[Hashable] | None) -> tuple[Any, Iterable[Hashable] | None]:
    names = list(frame.index)
    if names == list(range(len(names))):
        return frame, labels
    if set(frame.columns) == set(names):
        frame = frame[names]
    return frame, names if labels is None else labels
