"""Lists of edges, read or drawn at random, as sparse adjacency matrices."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from covey.core.errors import ModelError
from covey.core.memory import require_memory
from covey.core.parameters import numbers, option, parameter

ENTRY_BYTES = 70  # the peak for each agent and each edge while a graph is built


def require_room(agents: int, edges: int) -> None:
    """Refuse a graph that the machine cannot hold, before any of its arrays is made."""
    what = f"a graph of {agents:,} agents" + (f" and {edges:,} edges" if edges else "")
    require_memory(ENTRY_BYTES * (agents + edges), what, "Take fewer agents, or a sparser graph")


def count(value: Any, where: str = "agents") -> int:
    """The value, which must be a whole number of at least one."""
    return int(option(at_least=1).clean(value, where))


def indices(agents: Any, where: str = "agents", degree: int = 0) -> np.ndarray:
    """The numbers 0 to agents − 1. A graph too large for memory at this mean `degree` is refused."""
    size = count(agents, where)
    require_room(size, size * degree)
    return np.arange(size)


def matrix(agents: int, senders: np.ndarray, receivers: np.ndarray, directed: bool) -> sparse.csr_array:
    """An adjacency matrix with unit weights on these edges and, unless `directed`, on their reverses."""
    edges = sparse.csr_array((np.ones(len(senders)), (receivers, senders)), shape=(int(agents),) * 2)
    return (edges if directed else edges + edges.T).sign()


def read(edges: Any, labels: Iterable[Hashable] | None, directed: bool) -> tuple[sparse.coo_array, list[Any]]:
    """The adjacency and the labels of (sender, receiver) pairs or (sender, receiver, weight) triples."""
    weights: dict[tuple[Any, Any], float] = {}
    _require_plain_edges(edges, directed)
    for edge in _rows(edges):
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) not in (2, 3):
            raise ModelError(
                f"edges: expected (sender, receiver) or (sender, receiver, weight), got {edge!r}"
            )
        pair = _label(edge[0]), _label(edge[1])
        weight = float(parameter(ndim=0).clean(edge[2], f"edge {pair}")) if len(edge) == 3 else 1.0
        for way in [pair] if directed else [pair, pair[::-1]]:
            if weights.setdefault(way, weight) != weight:
                raise ModelError(f"edges: {way} has two weights, {weights[way]:g} and {weight:g}")
    named = {label for pair in weights for label in pair}
    labels = list(sorted(named, key=lambda a: (type(a) is str, a)) if labels is None else labels)
    index = {label: position for position, label in enumerate(labels)}
    for label in named - index.keys():
        raise ModelError(f"edges: there is no agent {label!r}")
    senders, receivers = np.array([[index[j], index[i]] for j, i in weights], int).reshape(-1, 2).T
    return sparse.coo_array((list(weights.values()), (receivers, senders)), (len(labels),) * 2), labels


def _require_plain_edges(edges: Any, directed: bool) -> None:
    """Refuse those of NetworkX's objects whose rows do not mean what they would in a list."""
    if "networkx" not in sys.modules:  # then it is none of them, and the import would take long
        return
    import networkx as nx
    from networkx.classes import reportviews as views

    remedy = "read a NetworkX graph with Graph.from_networkx"
    if isinstance(edges, nx.Graph):
        raise ModelError(f"edges: expected a list of edges; {remedy}")
    if isinstance(edges, views.OutMultiEdgeView | views.OutMultiEdgeDataView):
        raise ModelError(f"edges: a multigraph lists keys and parallel edges, not weights; {remedy}")
    if directed and isinstance(edges, views.EdgeView | views.EdgeDataView):
        raise ModelError(f"edges: an undirected graph lists each edge once; pass directed=False, or {remedy}")


def _rows(edges: Any) -> Iterable[Any]:
    if hasattr(edges, "columns"):
        for ends in (["sender", "receiver"], ["source", "target"]):
            if set(ends) <= set(edges.columns):
                edges = edges[[*ends, *edges.columns.drop(ends)]]
        return edges.itertuples(index=False)
    if isinstance(edges, dict):
        return [(*pair, weight) if isinstance(pair, tuple) else pair for pair, weight in edges.items()]
    return edges.tolist() if isinstance(edges, np.ndarray) else edges if np.iterable(edges) else [edges]


def _label(value: Any) -> Any:
    """An agent's label. Whole floats become integers, since an array of weighted edges holds floats."""
    if not isinstance(value, Hashable):
        raise ModelError(f"edges: expected a number, a string or a tuple as an agent's label, got {value!r}")
    return int(value) if isinstance(value, float | np.number) and float(value).is_integer() else value


def random(agents: int, degree: float, directed: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The senders and receivers of a random tree, filled up with random edges to a mean in-degree."""
    rng, later = np.random.default_rng(option(at_least=0).clean(seed, "seed")), indices(agents, degree=1)[1:]
    agents = len(later) + 1
    if numbers(degree, "degree").ndim or degree < 0:
        raise ModelError(f"degree: expected one number of at least 0, got {degree!r}")
    wanted = round(min(degree, agents - 1) * agents / (1 if directed else 2))
    require_room(agents, wanted * (1 if directed else 2))
    edges = set(zip(rng.integers(later).tolist(), later.tolist(), strict=True))
    while len(edges) < wanted:
        pairs = rng.integers(agents, size=(wanted - len(edges), 2))
        edges |= {(j, i) for j, i in (pairs if directed else np.sort(pairs)).tolist() if i != j}
    senders, receivers = np.array(sorted(edges), int).reshape(-1, 2).T
    return senders, receivers
