"""What must hold for any team. Graphs are relabellings of one shape, so they share one compiled program."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

import covey
from covey import blocks, diagrams, metrics
from covey.diagrams.formation_defaults import STARTS
from covey.diagrams.formation_loop import ADJACENCY, PINNING

seeded = settings(max_examples=5, derandomize=True, deadline=None, database=None)
generators = st.integers(0, 2**31).map(np.random.default_rng)


def random_team(rng):
    return np.array(ADJACENCY) * rng.uniform(0.5, 2, (5, 5)), rng.normal(size=(5, 2)), rng.normal(size=(5, 2))


@seeded
@given(generators)
def test_relabelling_the_agents_permutes_the_result(rng):
    (adjacency, offsets, starts), masses = random_team(rng), rng.uniform(1, 2, 5)

    def run(order):
        graph = covey.Graph(adjacency[np.ix_(order, order)], np.array(PINNING)[order], labels=order)
        plant = blocks.TwoLinkArm(p0=starts[order], m2=masses[order])
        return covey.simulate(diagrams.formation(graph, offsets[order], plant), 1)[["p", "weight_norms"]]

    xr.testing.assert_allclose(
        run(rng.permutation(5)).sortby("agent"), run(np.arange(5)), rtol=1e-3, atol=2e-5
    )


@seeded
@given(generators)
def test_moving_the_leader_and_the_starts_moves_the_result(rng):
    (adjacency, offsets, starts), shift = random_team(rng), 10 * rng.normal(size=2)

    def positions(shift):
        plant, leader = blocks.DoubleIntegrator(p0=starts + shift), blocks.ConstantLeader(shift + 0.5)
        bd = diagrams.formation(
            covey.Graph(adjacency, PINNING), offsets, plant, blocks.ConsensusPD(9, 6), leader
        )
        return covey.simulate(bd, 3)["p"]

    assert_allclose(positions(shift) - shift, positions(0 * shift), atol=1e-4)


@seeded
@given(generators)
def test_no_input_depends_on_an_agent_that_nobody_hears(rng):
    bd, starts = diagrams.formation(), STARTS.copy()
    starts[3] += rng.normal(size=2)
    usual, moved = (covey.simulate(bd, 0.5, params={"starts": s}, rtol=1e-8)["u"] for s in (STARTS, starts))
    assert_allclose(moved.drop_sel(agent=4), usual.drop_sel(agent=4), atol=0.01)
    assert abs(moved - usual).sel(agent=4).max() > 1


def linear_team(rng):
    """A loop of point masses, and its exact positions at given times."""
    (adjacency, offsets, starts), (kp, kd) = random_team(rng), rng.uniform(4, 30, 2)
    graph, plant = covey.Graph(adjacency, PINNING), blocks.DoubleIntegrator(p0=starts)
    bd = diagrams.formation(graph, offsets, plant, blocks.ConsensusPD(kp, kd), blocks.ConstantLeader(), None)
    H = np.diag(adjacency.sum(axis=1) + PINNING) - adjacency
    A = np.block([[0 * H, np.eye(5)], [-kp * H, -kd * H]])
    return bd, lambda times: np.array([offsets + expm(A * t)[:5, :5] @ (starts - offsets) for t in times])


@seeded
@given(generators)
def test_any_dt_samples_the_same_solution(rng):
    bd, exact = linear_team(rng)
    for dt in (rng.uniform(0.002, 0.02), rng.uniform(0.3, 1.4)):
        run = covey.simulate(bd, 3, dt)
        assert 3 - dt < run.time[-1] <= 3
        assert_allclose(run["p"], exact(run.time.values), atol=3e-5)


@seeded
@given(generators)
def test_a_tighter_tolerance_is_never_worse(rng):
    (bd, exact), rtols = linear_team(rng), np.array([1e-3, 1e-5, 1e-7, 1e-9])
    runs = [covey.simulate(bd, 3, 0.1, rtol=rtol, atol=rtol / 1e3, max_step=3) for rtol in rtols]
    errors = np.array([abs(run["p"] - exact(run.time.values)).max() for run in runs])
    assert (np.diff(errors) < 0).all()
    assert (errors < 30 * rtols).all()


MASSES = [1, 2, 3, 2, 1]


@pytest.mark.parametrize(
    "params",
    [
        {"plant.m2": tuple(MASSES), "controller.k3": np.int32(380), "plant.p0": STARTS.tolist()},
        {"plant.m2": np.float32(MASSES), "controller.k3": [380], "leader.p0": [[1], [-1]]},
        {"plant.m2": np.array(MASSES)[:, None], "plant.v0": 0},
        {"plant.m2": np.asmatrix(MASSES), "plant.p0": np.asmatrix(STARTS)},
        {"plant.m2": pd.Series(MASSES), "plant.p0": pd.DataFrame(STARTS, columns=["q1", "q2"])},
    ],
)
def test_values_as_users_type_them_give_the_clean_result(params):
    bd = diagrams.formation(plant=blocks.TwoLinkArm(p0=STARTS, m2=np.array(MASSES, float)))
    xr.testing.assert_equal(covey.simulate(bd, 0.1, params=params), covey.simulate(bd, 0.1))


def test_a_later_change_to_a_given_array_does_not_reach_the_diagram():
    starts = STARTS.copy()
    bd = diagrams.formation(plant=blocks.TwoLinkArm(p0=starts))
    starts[:] = 0
    assert_allclose(bd["plant"].p0, STARTS)


@pytest.mark.parametrize(
    ("scenario", "peaks"),  # of the tuned preset and of the paper's, from samples 20 µs apart
    [
        ({}, [1508.2, 1486.1]),
        ({"plant.m1": 0.96, "plant.m2": 2.04}, [1771.9, 1724.6]),
        ({"plant.m1": 0.64, "plant.m2": 1.36}, [1235.9, 1235.3]),
        ({"starts": -1.3 * STARTS[::-1]}, [2619.4, 2361.2]),
    ],
    ids=["paper", "heavier", "lighter", "other starts"],
)
def test_the_tuned_preset_beats_the_paper_at_its_effort(scenario, peaks):
    def figures(preset):
        run = covey.simulate(
            diagrams.formation(controller=diagrams.NeuralRise(preset=preset)), 30, params=scenario
        )
        error, effort = metrics.afe(run).sel(time=slice(20, 30)), metrics.aci(run).sel(time=slice(5, 30))
        return np.array([error.mean(), effort.mean(), metrics.peak_input(run)])

    tuned, published = figures("tuned"), figures("paper")
    assert (tuned[:2] / published[:2] < [0.01, 1.05]).all()
    assert_allclose([tuned[2], published[2]], peaks, rtol=1e-3)


def test_the_table_lists_parameters_their_owners_and_states():
    rows = diagrams.formation().table().rows
    assert (rows["controller.k3"]["kind"], rows["controller.k3"]["value"]) == ("parameter", "380")
    assert (rows["controller.network.k2"]["kind"], rows["controller.network.k2"]["value"]) == (
        "follows controller.k2",
        "37.5",
    )
    assert (rows["leader.p"]["kind"], rows["leader.p"]["value"]) == ("state", "[1, -1]")
    assert (rows["controller.network.Z"]["value"], rows["plant.m1"]["unit"]) == ("5×11×22 array", "kg")
