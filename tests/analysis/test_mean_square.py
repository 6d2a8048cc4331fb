import json
from pathlib import Path

import numpy as np
import pytest
from linear_teams import double_integrators
from numpy.testing import assert_allclose

import covey
from covey import analysis, blocks, diagrams

CASES = json.loads((Path(__file__).parents[1] / "reference" / "nn-mpc.json").read_text())[
    "mean_square_radius"
]
A, B = np.array([[0, 1], [0, -0.5]]), np.array([[0.8], [1.2]])
TRANSITION = np.array([[0.95, 0.05], [0.02, 0.98]])


def linear_example(gains=((1, 1), (1, 1)), **others):
    plant = blocks.LinearAgents(A, B, [1, -1])
    return diagrams.switching_consensus(
        plant=plant, controller=blocks.ConsensusGain(per_mode=gains), **others
    )


def by_definition(F, transition):
    rows = [[p * np.kron(one, one) for p, one in zip(column, F, strict=True)] for column in transition.T]
    return np.abs(np.linalg.eigvals(np.block(rows))).max()


@pytest.mark.parametrize("case", CASES["cases"])
def test_the_reference_radii(case):
    bd = linear_example([case["K_mode_0"], case["K_mode_1"]])
    found = analysis.mean_square(bd)
    assert found.radius == pytest.approx(case["radius"], abs=1e-9)
    expected = {-1: "stable", 0: "marginal", 1: "unstable"}[np.sign(case["radius"] - 1)]
    assert found.verdict == analysis.check(bd).verdict == expected


def test_the_examples_nonlinearity_counts_by_its_slope():
    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain([1, 1]))
    own = np.kron(np.eye(4), A + 0.01 * np.eye(2))
    F = [np.eye(8) + 0.01 * (own - np.kron(graph.H.toarray(), B @ [[1, 1]])) for graph in bd.graph.modes]
    assert analysis.mean_square(bd).radius == pytest.approx(by_definition(F, TRANSITION), abs=1e-9)
    assert_allclose(analysis.linearize(bd, hold={"mode": 1}).A, F[1], atol=1e-14)
    with pytest.raises(analysis.NotTimeInvariant, match="mode changes as it runs"):
        analysis.linearize(bd)


def test_the_matrix_free_radius_is_the_one_by_definition():
    rng = np.random.default_rng(1)
    F, transition = np.eye(16) + 0.02 * rng.normal(size=(3, 16, 16)), rng.dirichlet(np.ones(3), 3)
    assert analysis.mean_square_radius(F, transition) == pytest.approx(
        by_definition(F, transition), abs=1e-10
    )


def test_a_larger_team_on_one_graph_has_the_square_of_its_largest_pole():
    graph = covey.Graph.ring(40, np.arange(40) % 3 == 0, directed=True)
    poles = [
        np.linalg.eigvals(np.eye(2) + 0.01 * (A - value * B @ [[1, 1]]))
        for value in np.linalg.eigvals(graph.H.toarray())
    ]
    found = analysis.mean_square(linear_example(graph=[graph, graph]))
    assert found.radius == pytest.approx(np.abs(poles).max() ** 2, abs=1e-9)


def test_switching_can_destabilise_stable_modes():
    F = [[[0, 2], [0, 0]], [[0, 0], [2, 0]]]
    assert analysis.mean_square_radius(F, [[0, 1], [1, 0]]) == pytest.approx(4)
    assert analysis.mean_square_radius(F, np.eye(2)) == pytest.approx(0)
    with pytest.raises(covey.ModelError, match="transition: expected 2 rows"):
        analysis.mean_square_radius(F, [[0.5, 0.6], [1, 0]])


def test_a_mode_that_never_occurs_does_not_count():
    bd = linear_example([(1, 1), (-1, -1)], transition=np.eye(2))
    assert analysis.mean_square(bd).verdict == "stable"
    assert analysis.mean_square(bd, params={"switching.mode0": 1}).verdict == "unstable"


def test_without_a_leader_the_radius_is_that_of_the_disagreement():
    graph = covey.Graph.ring(4)
    bd = double_integrators(graph, leader=False, period=0.1)
    switched = diagrams.formation(
        [graph, graph],
        None,
        bd["plant"],
        bd["controller"],
        None,
        None,
        period=0.1,
        switching=blocks.MarkovChain(TRANSITION),
        allow_unreached=True,
    )
    assert analysis.mean_square(switched).radius == pytest.approx(
        np.abs(analysis.stability(bd).poles[0]) ** 2
    )


def test_a_planning_controller_has_no_verdict_but_its_gains_do():
    bd = diagrams.switching_consensus(controller=diagrams.NeuralMpc())
    report = analysis.check(bd)
    assert (report.verdict, report.conditions[1].verdict) == ("unknown", "holds")
    with pytest.raises(analysis.NotTimeInvariant, match="K changes as it runs"):
        analysis.mean_square(bd)
    fixed = diagrams.switching_consensus(controller=blocks.ConsensusGain([1, 1]))
    assert analysis.mean_square(bd, hold={"K": [1, 1]}).radius == pytest.approx(
        analysis.mean_square(fixed).radius
    )

    run = covey.simulate(bd, 3)
    ax = analysis.stable_gains(bd, run)
    assert_allclose(ax.lines[0].get_xydata(), run["K"].values.reshape(-1, 2))
    inside = ax.collections[0].get_paths()[0].contains_points([(1, 1), (2, 3), (-0.5, -0.5), (1, -1.3)])
    assert inside.tolist() == [True, True, False, False]
