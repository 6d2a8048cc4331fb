import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm, null_space
from teams import at_start, chain, loop, refused

import covey
from covey import Graph, blocks, diagrams

FIRST_ORDER = {"plant": blocks.SingleIntegrator([1, 2, 6]), "controller": blocks.ConsensusPD(1, 0)}
HALVES = [Graph([[0, 0, 0], [1, 0, 0], [0, 0, 0]], [1, 0, 0]), Graph([[0, 0, 0], [0, 0, 0], [0, 2, 0]])]


@pytest.mark.parametrize("coupling", [blocks.GraphCoupling(), diagrams.Network(), diagrams.Network(delay=0)])
def test_the_coupled_error_is_H_times_the_error(coupling):
    graph, (p, v, d) = (
        Graph.random(14, {1: 2, 5: 1}, directed=True),
        np.random.default_rng(0).random((3, 14, 2)),
    )
    leader = blocks.ConstantLeader([1, 2], [3, 4])
    bd = loop(graph=graph, offsets=d, plant=blocks.DoubleIntegrator(p, v), leader=leader, coupling=coupling)
    assert_allclose(
        at_start(bd, "e", "delta")[1:], [graph.H @ (p - d - [1, 2]), graph.H @ (v - [3, 4])], atol=1e-13
    )


def test_without_a_leader_the_team_meets_at_the_weighted_mean_of_its_starts():
    graph, offsets = Graph([[0, 0, 2], [1, 0, 0], [0, 3, 0]]), np.array([0, 1, -1])
    run = covey.simulate(loop(graph=graph, offsets=offsets, leader=None, **FIRST_ORDER), 10)
    weights = null_space(graph.laplacian.toarray().T)[:, 0]
    assert_allclose(run["p"][-1, :, 0], np.average([1, 2, 6] - offsets, weights=weights) + offsets, atol=1e-6)
    assert set(run) == {"p", "e", "u", "u_energy", "u_peak"}


def test_a_schedule_switches_exactly_at_its_times():
    schedule = blocks.ModeSchedule([0, 0.137], repeat=0.5)
    run = covey.simulate(loop(graph=HALVES, switching=schedule, **FIRST_ORDER), 1.5, 0.1, rtol=1e-9)
    first, second = (graph.H.toarray() for graph in HALVES)
    cycle = expm(-second * 0.363) @ expm(-first * 0.137)
    assert_allclose(run["p"][-1, :, 0], np.linalg.matrix_power(cycle, 3) @ [1, 2, 6], atol=1e-7)
    assert_array_equal(run["mode"], [0, 0, 1, 1, 1] * 3 + [0])


def test_an_agent_that_is_cut_off_can_be_studied():
    run = covey.simulate(loop(graph=HALVES[0], allow_unreached=True, **FIRST_ORDER), 1)
    assert_array_equal(run["p"][:, 2], 6)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("cannot reach agent 3. Expected a chain", {"graph": HALVES[0]}),
        ("cannot reach agent 3", {"graph": HALVES[0], "coupling": diagrams.Network(delay=0.1)}),
        ("no leader, but the graph pins agent 1", {"graph": chain(3), "leader": None}),
        ("agents 1, 2 have no source in common", {"graph": HALVES[1], "leader": None}),
        ("2 graphs need switching=", {"graph": HALVES}),
        (r"only the modes \[0\] occur", {"graph": HALVES, "switching": blocks.ModeSchedule([0, 1], [0, 0])}),
        (
            "count from 0 to 1 in whole numbers, got 2",
            {"graph": HALVES, "switching": blocks.ModeSchedule([0, 1], [1, 2])},
        ),
        ("index must be below", {"graph": HALVES, "switching": blocks.FixedMode(2)}),
        ("one mode for each of 2 times", {"graph": HALVES, "switching": blocks.ModeSchedule([0, 1], [0])}),
        ("start at 0 and increase", {"graph": HALVES, "switching": blocks.ModeSchedule([1, 2])}),
        ("later than the last time", {"graph": HALVES, "switching": blocks.ModeSchedule([0, 1], repeat=1)}),
    ],
)
def test_graphs_and_schedules_that_cannot_work_are_refused(message, changes):
    refused(message, lambda: loop(**FIRST_ORDER | changes))
