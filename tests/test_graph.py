import tracemalloc

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from covey import Graph, ModelError, shapes
from covey.core.labels import aligned
from covey.graph.graph import as_graph

A = np.array([[0, 0, 2], [1, 0, 0], [0, 0.5, 0]])
B = [1, 0, 0]
L = np.diag(A.sum(axis=1)) - A
EDGES = [(3, 1, 2), (1, 2, 1), (2, 3, 0.5)]


@pytest.mark.parametrize(
    "graph",
    [
        lambda: Graph(A.tolist(), B),
        lambda: Graph(A.astype(np.float32), np.array(B, bool)[:, None]),
        lambda: Graph(sparse.csc_matrix(A).todense(), np.diag(B)),
        lambda: Graph(sparse.coo_array(A + np.eye(3)), {1: 1}),
        lambda: Graph(pd.DataFrame(A, [*"abc"], [*"abc"])[[*"cab"]], pd.Series([0, 0, 1], [*"cba"])),
        lambda: Graph.from_edges(EDGES, B),
        lambda: Graph.from_edges(np.array(EDGES), {1: 1}),
        lambda: Graph.from_edges(pd.DataFrame(EDGES), B),
        lambda: Graph.from_laplacian(L, B),
        lambda: Graph.from_laplacian(sparse.csr_matrix(L.astype(np.float32)), B),
        lambda: Graph.from_networkx(nx.DiGraph(A.T), pinning=B),
        lambda: Graph.from_networkx(Graph(A, B, labels="zyx").to_networkx()),
    ],
)
def test_every_form_gives_the_same_graph(graph):
    assert_array_equal(graph().H.toarray(), L + np.diag(B))


def test_a_networkx_edge_points_from_the_sender_to_the_one_that_hears():
    digraph = nx.DiGraph([("speaker", "listener")])
    graph = Graph.from_networkx(digraph, pinning={"speaker": 1})
    assert graph.labels == ("speaker", "listener")
    assert_array_equal(graph.adjacency.toarray(), [[0, 0], [1, 0]])
    assert_array_equal(graph.adjacency.toarray(), nx.to_numpy_array(digraph).T)
    assert not graph.unreached
    assert list(graph.to_networkx().edges) == [("speaker", "listener")]


def test_numbered_nodes_out_of_order_need_labels_or_a_dict():
    digraph = nx.DiGraph([(3, 1), (1, 2)])
    with pytest.raises(ModelError, match=r"order \[3, 1, 2\], so a list of weights is ambiguous"):
        Graph.from_networkx(digraph, pinning=[0, 0, 1])
    assert not Graph.from_networkx(digraph, [0, 0, 1], labels=sorted(digraph)).unreached
    assert not Graph.from_networkx(digraph, {3: 1}).unreached


@pytest.mark.parametrize("n", [1, 2, 5])
def test_standard_graphs_equal_those_of_networkx(n):
    for ours, theirs in [
        (Graph.path(n), nx.path_graph(n)),
        (Graph.path(n, directed=True), nx.path_graph(n, nx.DiGraph)),
        (Graph.ring(n), nx.cycle_graph(n)),
        (Graph.ring(n, directed=True), nx.cycle_graph(n, nx.DiGraph)),
        (Graph.star(n), nx.star_graph(n - 1)),
        (Graph.complete(n), nx.complete_graph(n)),
        (Graph.grid(n, 3), nx.grid_2d_graph(n, 3)),
        (Graph.from_edges(nx.path_graph(n).edges, labels=range(n), directed=False), nx.path_graph(n)),
    ]:
        expected = nx.to_numpy_array(theirs).T
        assert_array_equal(ours.adjacency.toarray(), expected - np.diag(expected.diagonal()))


@pytest.mark.parametrize("directed", [False, True])
def test_random_graphs_have_their_degree_and_a_root(directed):
    graphs = [Graph.random(30, {1: 1}, directed, degree=3, seed=seed) for seed in (0, 0, 1, 2, 3)]
    assert {(graph.adjacency.nnz, graph.unreached) for graph in graphs} == {(90, ())}
    assert len({graph.adjacency.toarray().tobytes() for graph in graphs}) == 4
    assert Graph.random(3, directed=directed).adjacency.nnz == 6


def test_sources_are_the_roots_of_the_condensation():
    for seed in range(20):
        digraph = nx.gnp_random_graph(8, 0.15, seed, directed=True)
        groups = nx.condensation(digraph)
        roots = [min(groups.nodes[g]["members"]) for g, degree in groups.in_degree if not degree]
        assert Graph.from_networkx(digraph).sources == tuple(sorted(roots))


@pytest.mark.parametrize(
    "graph",
    [
        Graph.ring(5, {2: 3}, True),
        Graph.random(40, {1: 2}, True),
        Graph.star(300, {1: 1}),
        Graph.path(300, {1: 1}),
    ],
    ids=["dense", "table", "hub", "long"],
)
def test_links_multiply_by_H(graph):
    H, error = graph.H.toarray(), np.random.default_rng(0).normal(size=(graph.size, 3))
    assert_allclose(graph.links.couple(error), H @ error, atol=1e-12)
    assert_allclose(graph.links.q, np.linalg.solve(H, np.ones((graph.size, 1))), rtol=1e-8)
    assert_allclose(graph.links.degrees[:, 0], H.diagonal())


LAYOUTS = {
    "dense": lambda seed: Graph.random(9, {1: 2}, True, degree=2, seed=seed),
    "one slot": lambda seed: Graph.ring(20, {1: 1 + seed}, True),
    "table": lambda seed: Graph.random(41, {1: 2}, True, seed=seed),
    "many turns": lambda seed: Graph.random(41, {1: 2}, degree=25, seed=seed),
    "hub": lambda seed: Graph.star(300, {1: 1 + seed}),
    "no edges": lambda seed: Graph(np.zeros((20, 20)), np.arange(20) + seed),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_links_sum_in_each_mode_under_vmap_and_backwards(layout):
    rng = np.random.default_rng(0)
    modes = [
        Graph(g.adjacency * rng.random((g.size, g.size)), g.pinning) for g in map(LAYOUTS[layout], (0, 1))
    ]
    links, H = as_graph(modes, "graph").links, np.array([mode.H.toarray() for mode in modes])
    error, by = rng.normal(size=(2, links.size, 3))
    assert_allclose(jax.vmap(lambda mode: links.couple(error, mode))(np.arange(2)), H @ error, atol=1e-12)
    assert_allclose(jax.grad(lambda e: (by * links.couple(e, 1)).sum())(error), H[1].T @ by, atol=1e-12)
    per_edge = error[links.receivers] - error[links.senders]
    assert_allclose(links.weigh(per_edge, error, 1), H[1] @ error, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_far_origin_costs_the_coupling_no_digits(layout):
    graph = Graph(0.3 * LAYOUTS[layout](0).adjacency)
    offsets = np.random.default_rng(0).integers(-99, 99, (graph.size, 2)) / 2**20
    assert_allclose(graph.links.couple(5e6 + offsets), graph.H @ offsets, atol=1e-16)


def test_a_large_sparse_graph_needs_little_memory():
    tracemalloc.start()
    sizes = [graph.links.size for graph in (Graph.ring(20_000, {1: 1}), Graph.random(20_000, {1: 1}))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == [20_000] * 2
    assert peak < 40e6  # a full matrix would take 3,200 MB


def test_values_per_link_come_in_the_order_of_the_receivers_then_the_leaders():
    graph = Graph(A, B)
    assert_array_equal(graph.per_link({(1, 2): 7, ("leader", 1): 8}, default=1), [1, 7, 1, 8, 1, 1])
    assert_array_equal(graph.per_link(sparse.csr_matrix(A + np.diag(B))), [2, 1, 0.5, 1, 0, 0])


@pytest.mark.parametrize(
    ("message", "build"),
    [
        (r"square matrix, got shape \(1, 3\)", lambda: Graph([0, 1, 1])),
        ("agent 1 hears agent 3 with weight -2", lambda: Graph(-A)),
        ("finite numbers", lambda: Graph([[0, np.nan], [1, 0]])),
        ("Graph.from_networkx", lambda: Graph(nx.path_graph(2))),
        ("one weight for each of 3 agents", lambda: Graph(A, [1, 0])),
        ("there is no agent 0", lambda: Graph(A, {0: 1})),
        ("agent 1 sums to 1", lambda: Graph.from_laplacian(L + np.diag(B))),
        ("rows that sum to zero", lambda: Graph.from_laplacian(L.T)),
        ("laplacian: expected no positive entry off", lambda: Graph.from_laplacian(A)),
        ("two weights, 1 and 2", lambda: Graph.from_edges([(1, 2), (2, 1, 2)], directed=False)),
        (r"expected \(sender, receiver\)", lambda: Graph.from_edges([1, 2])),
        ("there is no agent 3", lambda: Graph.from_edges(EDGES, labels=[1, 2])),
        ("expected a NetworkX graph", lambda: Graph.from_networkx(A)),
        ("agents: expected at least 1", lambda: Graph.ring(0)),
        ("columns: expected a whole number", lambda: Graph.grid(2, 2.5)),
        (r"no link \(2, 1\)", lambda: Graph(A).per_link({(2, 1): 1})),
        ("3×3", lambda: Graph(A).per_link(sparse.eye_array(2))),
    ],
)
def test_bad_graphs_are_refused(message, build):
    with pytest.raises(ModelError, match=message):
        build()


def test_shapes():
    assert_allclose(shapes.polygon(4, radius=2), [(0, 2), (-2, 0), (0, -2), (2, 0)], atol=1e-15)
    assert_array_equal(shapes.line(2, 10, axes=1), [[-10], [-20]])
    assert_array_equal(shapes.line(2, (1, -2)), [(-1, 2), (-2, 4)])
    assert_array_equal(shapes.grid(2, 2, 2, axes=3), [(-1, -1, 0), (1, -1, 0), (-1, 1, 0), (1, 1, 0)])


def test_values_per_link_follow_their_links():
    edges = [("a", "b"), ("b", "c")]
    values = Graph.from_edges(edges).per_link({("a", "b"): 1, ("b", "c"): 2, ("leader", "a"): 3})
    reordered = Graph.from_edges(edges, labels=[*"cba"])
    assert aligned(values, reordered, "delay").tolist() == [2, 1, 0, 0, 3]
    with pytest.raises(ModelError, match="another graph"):
        aligned(values, Graph.from_edges([("a", "b"), ("a", "c")]), "delay")


@pytest.mark.parametrize(
    "build",
    [
        lambda: Graph.complete(10**6),
        lambda: Graph.ring(10**12),
        lambda: Graph.path(10**12),
        lambda: Graph.star(10**30),
        lambda: Graph.grid(10**6, 10**6),
        lambda: Graph.random(10**6, degree=10**6),
        lambda: Graph(sparse.coo_array((10**12, 10**12))),
    ],
)
def test_a_graph_too_large_for_memory_is_refused(build):
    with pytest.raises(ModelError, match=r"a graph of [\d,]+ agents.* needs [\d,.]+ GiB"):
        build()


@pytest.mark.parametrize(
    "edges",
    [
        nx.MultiDiGraph([(0, 1), (1, 2)]).edges,
        nx.MultiDiGraph([(0, 1), (0, 1)]).in_edges(),
        nx.MultiGraph([(0, 1)]).edges(keys=True),
        nx.path_graph(3).edges,
        nx.path_graph(3).edges(data="weight", default=2),
        nx.grid_2d_graph(2, 2),
    ],
    ids=lambda edges: type(edges).__name__,
)
def test_a_networkx_edge_view_that_would_be_misread_is_refused(edges):
    with pytest.raises(ModelError, match="from_networkx"):
        Graph.from_edges(edges)


def test_other_networkx_edge_views_are_read():
    one_way = Graph.from_edges(nx.DiGraph([(0, 1)]).edges(data="weight", default=2))
    assert one_way.adjacency.toarray().tolist() == [[0, 0], [2, 0]]
    both_ways = Graph.from_edges(nx.path_graph(2).edges, directed=False)
    assert both_ways.adjacency.toarray().tolist() == [[0, 1], [1, 0]]
