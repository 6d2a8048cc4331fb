"""What the graph alone decides: who is reached, the spectrum, and a diagonal Lyapunov matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from covey.analysis.graph.extremes import extreme_eigenvalue
from covey.analysis.refusals import require_size
from covey.analysis.report import Condition, Report, bound, demand, fact, listed
from covey.graph.graph import Graph, as_graph
from covey.graph.inverse import Inverse


def components(pattern: Any) -> list[np.ndarray]:
    """The strongly connected components: for each size, an array with one component a row."""
    _, labels = csgraph.connected_components(pattern, connection="strong")
    sizes = np.bincount(labels)[labels]
    order = np.argsort(labels, kind="stable")
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]


def _spectrum(matrix: sparse.csr_array) -> np.ndarray:
    """Component by component, as rounding would scatter the repeated eigenvalue of a chain far and wide."""
    found = []
    for groups in components(matrix):
        require_size(groups.shape[1], "the spectrum of this graph")
        if groups.shape[1] == 1:
            found.append(matrix.diagonal()[groups[:, 0]])
            continue
        for group in groups:
            block = matrix[group][:, group]
            if np.abs(np.subtract(*block.nonzero())).max() == 1:
                # An unevenly weighted path is similar to a symmetric one, and far worse conditioned.
                beside = np.sqrt(block.diagonal(1) * block.diagonal(-1))
                found.append(linalg.eigvalsh_tridiagonal(block.diagonal(), beside))
            else:
                found.append((linalg.eigvals if (block != block.T).nnz else linalg.eigvalsh)(block.toarray()))
    values = np.concatenate(found).astype(complex)
    values[np.abs(values) < 1e-13 * np.abs(values).max()] = 0
    return np.sort(values)


def spectrum(graph: Any) -> np.ndarray:
    """The eigenvalues of H = L + diag(b), by rising real part. Without a leader they are the Laplacian's."""
    return _spectrum(as_graph(graph, "graph").H)


class Scaling(NamedTuple):
    """The diagonal of P, and the least eigenvalue of Π = PH + HᵀP."""

    P: np.ndarray
    least: float
    paper_least: float
    """The same for P = diag(1/q) with q = H⁻¹1, which Lemma 2 of Aryankia and Selmic claims is positive."""

    @property
    def is_papers(self) -> bool:
        return self.least == self.paper_least


def scaling(graph: Graph) -> Scaling:
    """P = diag(1/q) where that makes Π positive definite, and else diag(r/q) with r = H⁻ᵀ1."""
    q, r = (Inverse(H)(np.ones(graph.size)) for H in (graph.H, graph.H.T))

    def least(P: np.ndarray) -> float:
        PH = sparse.diags_array(P) @ graph.H
        Pi = PH + PH.T
        floor = (Pi @ q / q).min()  # Collatz–Wielandt, as no entry off the diagonal is positive
        value = extreme_eigenvalue(Pi, True, floor)
        return 0.0 if abs(value) < 1e-14 * Pi.diagonal().max() else value

    papers = least(1 / q)
    return Scaling(1 / q, papers, papers) if papers > 0 else Scaling(r / q, least(r / q), papers)


@dataclass(frozen=True, repr=False, eq=False)
class GraphFacts(Report):
    """`holds` if the leader reaches everyone or, without a leader, some agent does."""

    reached: tuple[Any, ...]
    unreached: tuple[Any, ...]
    spanning_tree: bool
    """Some agent reaches all others."""
    strongly_connected: bool
    spectrum: np.ndarray
    """Of H, by rising real part."""
    algebraic_connectivity: float
    """The second least real part among the Laplacian's eigenvalues."""
    P: np.ndarray | None
    """The diagonal of a P that makes PH + HᵀP positive definite. None unless the leader reaches everyone."""


def reach_condition(graph: Graph) -> Condition:
    """What a team needs of its graph in order to agree."""
    if not graph.pinning.any():
        return demand("some agent reaches all others", len(graph.sources) == 1)
    name = "the leader reaches every agent" + " over time" * (len(graph.modes) > 1)
    row = demand(name, not graph.unreached)
    return row._replace(actual=f"not {listed(graph.unreached)}") if graph.unreached else row


def graph_facts(graph: Any) -> GraphFacts:
    """Reach, connectivity, spectrum and P of a graph. For a list of graphs they are those of their union."""
    graph = as_graph(graph, "graph")
    values, lost = spectrum(graph), set(graph.unreached)
    laplacian = _spectrum(graph.laplacian) if graph.pinning.any() else values
    connectivity = float(laplacian[min(1, graph.size - 1)].real)
    tree, strong = len(graph.sources) == 1, components(graph.adjacency)[0].shape[1] == graph.size
    found = None if lost else scaling(graph)
    rows = [
        reach_condition(graph),
        fact("spanning tree among the agents", tree),
        fact("strongly connected", strong),
        fact("algebraic connectivity", connectivity),
        fact("leftmost eigenvalue of H", complex(values[0])),
        fact("rightmost eigenvalue of H", complex(values[-1])),
        *([bound("least eigenvalue of PH + HᵀP", found.least, ">", 0)] if found else []),
    ]
    reached = tuple(label for label in graph.labels if label not in lost)
    P = found.P if found and found.least > 0 else None
    notes = ("These are the facts of the union of all modes.",) * (len(graph.modes) > 1)
    return GraphFacts(
        repr(graph), tuple(rows), notes, reached, graph.unreached, tree, strong, values, connectivity, P
    )
