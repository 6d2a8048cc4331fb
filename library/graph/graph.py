"""Who hears whom."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from covey.core.errors import ModelError
from covey.core.labels import Labels, with_labels
from covey.core.parameters import numbers
from covey.graph import edge_lists
from covey.graph.inverse import Inverse
from covey.graph.links import Links
from covey.graph.parsing import (
    node_order,
    read_labels,
    read_laplacian,
    read_pinning,
    read_square,
    read_weights,
)


class Graph:
    """A weighted, directed graph of agents, with links to the leader. It never changes.

    `adjacency[i, j] > 0` where agent i hears agent j, and `pinning[i] > 0` where it hears the leader.
    Agents are labelled 1..N unless `labels`, or the index of a DataFrame, says otherwise.
    """

    def __init__(self, adjacency: Any, pinning: Any = None, labels: Iterable[Hashable] | None = None) -> None:
        given, labels = read_square(adjacency, labels, "adjacency")
        self.size: int = given.shape[0]
        edge_lists.require_room(self.size, 0)  # a sparse matrix of any shape may take no memory itself
        self.labels = read_labels(labels, self.size)
        self._adjacency = read_weights(given, self.labels)
        self._pinning = read_pinning(pinning, self.labels)

    @classmethod
    def from_edges(
        cls, edges: Any, pinning: Any = None, labels: Iterable[Hashable] | None = None, directed: bool = True
    ) -> Graph:
        """From pairs (j, i), or triples (j, i, weight), each meaning that i hears j.

        A dict {(j, i): weight} serves too, and a DataFrame with such columns.
        The agents are those named, in sorted order, unless `labels` lists them.
        """
        adjacency, labels = edge_lists.read(edges, labels, directed)
        return cls(adjacency, pinning, labels)

    @classmethod
    def from_networkx(
        cls, graph: Any, pinning: Any = None, labels: Iterable[Hashable] | None = None
    ) -> Graph:
        """From a NetworkX graph, whose edge j → i means that i hears j. Parallel edges add up.

        The agents come in the order of `graph.nodes`, unless `labels` lists them.
        """
        import networkx as nx

        if not isinstance(graph, nx.Graph) or not len(graph):
            raise ModelError(f"expected a NetworkX graph with at least one node, got {graph!r:.60}")
        nodes = node_order(graph, labels, pinning)
        if pinning is None:
            pinning = nx.get_node_attributes(graph, "pinning")
        return cls(nx.to_scipy_sparse_array(graph, nodes, dtype=float).T, pinning, nodes)

    @classmethod
    def from_laplacian(
        cls, laplacian: Any, pinning: Any = None, labels: Iterable[Hashable] | None = None
    ) -> Graph:
        """From L = diag(row sums) − adjacency, whose rows sum to zero."""
        matrix, labels = read_square(laplacian, labels, "laplacian")
        labels = read_labels(labels, matrix.shape[0])
        return cls(read_laplacian(matrix, labels), pinning, labels)

    @classmethod
    def path(cls, agents: int, pinning: Any = None, directed: bool = False) -> Graph:
        """Each agent hears the one before it and, unless `directed`, the one after."""
        i = edge_lists.indices(agents, degree=1 if directed else 2)
        return cls(edge_lists.matrix(agents, i[:-1], i[1:], directed), pinning)

    @classmethod
    def ring(cls, agents: int, pinning: Any = None, directed: bool = False) -> Graph:
        """A path whose first agent hears the last."""
        i = edge_lists.indices(agents, degree=1 if directed else 2)
        return cls(edge_lists.matrix(agents, np.roll(i, 1), i, directed), pinning)

    @classmethod
    def star(cls, agents: int, pinning: Any = None, directed: bool = False) -> Graph:
        """All hear the first agent and, unless `directed`, it hears all."""
        i = edge_lists.indices(agents, degree=1 if directed else 2)
        return cls(edge_lists.matrix(agents, 0 * i, i, directed), pinning)

    @classmethod
    def grid(cls, rows: int, columns: int, pinning: Any = None) -> Graph:
        """Agents numbered row by row, each hearing those beside, above and below it."""
        rows, columns = edge_lists.count(rows, "rows"), edge_lists.count(columns, "columns")
        at = edge_lists.indices(rows * columns, degree=4).reshape(rows, columns)
        senders, receivers = np.append(at[:, :-1], at[:-1]), np.append(at[:, 1:], at[1:])
        return cls(edge_lists.matrix(at.size, senders, receivers, False), pinning)

    @classmethod
    def complete(cls, agents: int, pinning: Any = None) -> Graph:
        """Each agent hears all others."""
        i = edge_lists.indices(agents, degree=edge_lists.count(agents) - 1)
        return cls(i[:, None] != i, pinning)

    @classmethod
    def random(
        cls, agents: int, pinning: Any = None, directed: bool = False, *, degree: float = 4, seed: int = 0
    ) -> Graph:
        """A random graph in which each agent hears `degree` others on average, or all if there are fewer.

        It holds a random tree rooted at the first agent, so that agent reaches all others.
        """
        return cls(
            edge_lists.matrix(agents, *edge_lists.random(agents, degree, directed, seed), directed), pinning
        )

    def to_networkx(self) -> Any:
        """A DiGraph with an edge j → i where i hears j, and the node attribute "pinning"."""
        import networkx as nx

        graph = nx.from_scipy_sparse_array(self._adjacency.T, create_using=nx.DiGraph)
        nx.set_node_attributes(graph, dict(enumerate(self._pinning.tolist())), "pinning")
        return nx.relabel_nodes(graph, dict(enumerate(self.labels)))

    def per_link(self, values: Any, default: float = 0.0) -> np.ndarray:
        """A number for each edge, then one for each agent's link from the leader, as a network takes them.

        `values` is a sparse matrix laid out as H, or a dict {(sender, receiver): value} in which the
        sender may be "leader". The links that it leaves out get `default`.
        """
        links = self.link_labels
        if not isinstance(values, dict):
            matrix = read_square(values, self.labels, "per_link")[0]
            if matrix.shape[0] != self.size:
                raise ModelError(
                    f"per_link: expected a {self.size}×{self.size} matrix, got shape {matrix.shape}"
                )
            entries = sparse.dok_array(matrix).items()
            values = {("leader" if i == j else self.labels[j], self.labels[i]): a for (i, j), a in entries}
        for link in values.keys() - set(links):
            raise ModelError(f"per_link: the graph has no link {link!r}, as (sender, receiver)")
        return with_labels(numbers([values.get(link, default) for link in links], "per_link"), (links,))

    @cached_property
    def link_labels(self) -> Labels:
        """(sender, receiver) of each edge, and then of each agent's link from the leader."""
        pairs = zip(self.links.senders, self.links.receivers, strict=True)
        return (*((self.labels[j], self.labels[i]) for j, i in pairs), *(("leader", i) for i in self.labels))

    def __repr__(self) -> str:
        pinned = np.count_nonzero(self._pinning)
        return f"Graph({self.size} agents, {self._adjacency.nnz} edges, {pinned} pinned)"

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
    def sources(self) -> tuple[Hashable, ...]:
        """One agent of each group that hears nobody outside itself. Leaderless agreement needs just one."""
        _, group = csgraph.connected_components(self._adjacency, connection="strong")
        receivers, senders = (group[agents] for agents in self._adjacency.nonzero())
        groups, firsts = np.unique(group, return_index=True)
        deaf = ~np.isin(groups, receivers[receivers != senders])
        return tuple(self.labels[index] for index in np.sort(firsts[deaf]))

    @cached_property
    def links(self) -> Links:
        """The arrays that equations use."""
        ones = np.ones(self.size)
        q = ones if self.unreached else Inverse(self.H / len(self.modes))(ones)
        return Links.of([mode.adjacency for mode in self.modes], [mode.pinning for mode in self.modes], q)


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
    got = (
        "a NetworkX graph; read it with Graph.from_networkx"
        if hasattr(value, "nodes")
        else type(value).__name__
    )
    raise ModelError(f"{where}: expected covey.Graph(adjacency, pinning), or a list of them, got {got}")
