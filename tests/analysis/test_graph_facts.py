import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import covey
from covey import analysis, diagrams

EXAMPLE = diagrams.formation().graph
COUNTER_EXAMPLE = covey.Graph([[0, 5], [1, 0]], [1, 0])


def least_of_pi(graph, P):
    PH = P[:, None] * graph.H.toarray()
    return np.linalg.eigvalsh(PH + PH.T)[0]


def test_the_examples_bounds():
    found = analysis.rise_conditions(EXAMPLE, 4, 37.5, 380, 2)
    assert found.holds
    assert found.lemma_2
    assert_allclose([found.k2_min, found.k3_min, found.k4_min], [37.16311, 377.59417, 0.422695], rtol=1e-6)
    assert_allclose([found.sigma_max, found.sigma_min], [0.84539, 0.049656], rtol=1e-5)
    assert_allclose(1 / found.P, [3, 4, 4, 5, 5])
    assert least_of_pi(EXAMPLE, found.P) == pytest.approx(0.042706, abs=1e-6)
    assert "k3 > 377.5942 380 holds" in " ".join(str(found).split())


@pytest.mark.parametrize(
    ("gains", "failing"),
    [
        ((0.4, 37.5, 380, 2), "k1"),
        ((4, 37, 380, 2), "k2"),
        ((4, 37.5, 377, 2), "k3"),
        ((4, 37.5, 380, [2, 2, 0.4, 2, 2]), "k4"),
    ],
)
def test_each_bound_can_fail_alone(gains, failing):
    found = analysis.rise_conditions(EXAMPLE, *gains)
    assert not found
    assert [row.name for row in found.conditions if row.verdict == "fails"] == [failing]


def test_a_gain_on_its_bound_is_marginal():
    found = analysis.rise_conditions(EXAMPLE, 0.5, 37.5, 380, 2)
    assert not found.holds
    assert found.conditions[2].verdict == "marginal"


def test_where_lemma_2_fails_the_bounds_rest_on_a_p_that_works():
    found = analysis.rise_conditions(COUNTER_EXAMPLE, 4, 37.5, 380, 2)
    assert not found.lemma_2
    assert "-0.156236" in str(found)
    assert least_of_pi(COUNTER_EXAMPLE, found.P) == pytest.approx(0.305095, abs=1e-6)
    high, low = np.linalg.svd(found.P[:, None] * COUNTER_EXAMPLE.H.toarray())[1]
    assert found.k2_min == pytest.approx((1 + high) / low)


def test_no_gains_serve_an_agent_that_is_cut_off():
    graph = covey.Graph.path(4, {3: 1}, directed=True)
    found, facts = analysis.rise_conditions(graph, 1e9, 1e9, 1e99, 1e9), analysis.graph_facts(graph)
    assert not found.holds
    assert found.k2_min == np.inf
    assert (facts.reached, facts.unreached, facts.P, facts.holds) == ((3, 4), (1, 2), None, False)


def test_the_examples_graph_is_reached_but_not_strongly_connected():
    facts = analysis.graph_facts(EXAMPLE)
    assert (facts.holds, facts.spanning_tree, facts.strongly_connected) == (True, True, False)


@pytest.mark.parametrize("seed", range(12))
def test_facts_of_random_graphs_agree_with_networkx(seed):
    rng = np.random.default_rng(seed)
    size = 250 if seed == 0 else 7
    adjacency = (rng.random((size, size)) < 0.25) * rng.lognormal(0, 1.5, (size, size))
    graph = covey.Graph(adjacency, np.arange(size) == 0)
    facts, other = analysis.graph_facts(graph), graph.to_networkx()
    assert facts.strongly_connected == nx.is_strongly_connected(other)
    assert facts.spanning_tree == any(len(nx.descendants(other, agent)) == size - 1 for agent in other)
    assert set(facts.reached) == {1, *nx.descendants(other, 1)}
    assert_allclose(facts.spectrum.real, np.sort(np.linalg.eigvals(graph.H.toarray()).real), atol=1e-8)
    if not facts.unreached:
        assert facts.conditions[-1].actual == pytest.approx(least_of_pi(graph, facts.P))
        assert facts.conditions[-1].actual > 0
        found, values = (
            analysis.rise_conditions(graph, 1, 1, 1, 1),
            np.linalg.svd(facts.P[:, None] * graph.H.toarray())[1],
        )
        assert_allclose([found.sigma_max, found.sigma_min], values[[0, -1]], rtol=1e-8)


@pytest.mark.parametrize(
    "graph",
    [covey.Graph.random(300, {1: 1}, True), covey.Graph.path(500, {1: 1}), covey.Graph.star(300, {2: 1})],
)
def test_the_bounds_of_large_graphs_agree_with_dense_algebra(graph):
    found = analysis.rise_conditions(graph, 1, 1, 1, 1)
    PH = found.P[:, None] * graph.H.toarray()
    expected = [*np.linalg.svdvals(PH)[[0, -1]], np.linalg.eigvalsh(PH + PH.T)[0]]
    assert [found.sigma_max, found.sigma_min, found.conditions[1].actual] == pytest.approx(expected, 1e-7, 0)


def test_an_unevenly_weighted_path_has_its_closed_form_spectrum():
    size = 400
    graph = covey.Graph(np.eye(size, k=-1) + 0.25 * np.eye(size, k=1), {1: 1, size: 0.25})
    assert_allclose(
        analysis.spectrum(graph), 1.25 - np.cos(np.arange(1, size + 1) * np.pi / (size + 1)), atol=1e-12
    )


def test_bad_graphs_and_gains_are_refused():
    with pytest.raises(analysis.TooLarge, match="5,000 rows"):
        analysis.spectrum(covey.Graph.ring(5000))
    with pytest.raises(covey.ModelError, match="k2: expected one number, or one for each of 5"):
        analysis.rise_conditions(EXAMPLE, 4, [1, 2], 380, 2)
    with pytest.raises(covey.ModelError, match="one fixed graph"):
        analysis.rise_conditions([EXAMPLE, EXAMPLE], 4, 37.5, 380, 2)
