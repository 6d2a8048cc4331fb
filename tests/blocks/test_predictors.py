import itertools

import numpy as np
import pytest
from chaubey import REFERENCE, STARTS, TRANSITION, A, B, H
from numpy.testing import assert_allclose

import covey
from covey import blocks, diagrams
from covey.blocks.mpc_predictors import OVERFLOW


class Given(covey.SourceBlock):
    outputs = {"y": "the value"}
    value = covey.parameter(description="the value")

    def observe(self):
        return self.value


def predicted(predictor, gains, bd=None, spread=0.0, **options):
    """The run of a predictor that watches a loop; by default the example without its small terms."""
    if bd is None:
        bd = diagrams.switching_consensus(
            plant=blocks.LinearAgents(A, B, STARTS), controller=blocks.ConsensusGain([2, 1]), **options
        )
    bd.add("gains", Given(gains))
    bd.add("spread", Given(spread))
    bd.add("forecast", blocks.Forecast(horizon=predictor.horizon))
    bd.add("predictor", predictor, candidates="gains", spread="spread", motion="forecast.motion")
    return covey.simulate(bd, T=0.01, signals=[f"predictor.{port}" for port in predictor.outputs]).isel(
        time=0
    )


def over_all_paths(K, horizon, reference):
    """The default cost, summed over every sequence of modes. K has one row per agent."""
    total = 0
    for later in itertools.product((0, 1), repeat=horizon - 1):
        modes, x, cost = (0, *later), STARTS, 0
        for k, mode in enumerate(modes):
            u = -(K * (H[mode] @ (x - reference(k)))).sum(axis=1, keepdims=True)
            cost += 0.01 * (((x - reference(k)) ** 2).sum() + 0.3 * (u**2).sum())
            x = x + 0.01 * (x @ A.T + u @ B.T)
        chance = TRANSITION[modes[:-1], modes[1:]].prod()
        total += chance * (cost + 30 * ((x - reference(horizon)) ** 2).sum())
    return total


def test_the_published_cost_matches_the_reference():
    cases = REFERENCE["expected_cost"]["cases"]
    gains, expected = [[case["K"]] for case in cases], [case["J"] for case in cases]
    settings = {"horizon": 100, "r": 0, "f": 0, "weighting": "graph"}
    assert_allclose(predicted(blocks.ExpectedCost(**settings), gains)["predictor.J"], expected, rtol=1e-9)
    rolled = predicted(blocks.RolloutCost(paths=2000, **settings), gains)
    assert (abs(rolled["predictor.J"] - expected) < 3 * rolled["predictor.standard_error"]).all()
    assert (rolled["predictor.standard_error"] < 0.01 * rolled["predictor.J"]).all()


def test_a_gain_per_agent_and_a_moving_leader_match_the_sum_over_all_paths():
    gains = np.random.default_rng(0).uniform(0, 20, (2, 4, 1, 2))
    leader = blocks.ConstantLeader(p0=1, v=5)
    expected = [over_all_paths(K[:, 0], 7, lambda k: np.array([1 + 0.05 * k, 5])) for K in gains]
    assert_allclose(
        predicted(blocks.ExpectedCost(horizon=7), gains, leader=leader)["predictor.J"], expected, rtol=1e-12
    )


def test_rollouts_agree_with_the_exact_cost_for_a_continuous_plant_and_scattered_starts():
    loop = {"leader": blocks.VanDerPolLeader(0.5, 2), "continuous": True, "spread": 0.5}
    gains = [[[2, 1]], [[0, 0]], [[6, 3]]]
    exact = predicted(blocks.ExpectedCost(horizon=150), gains, **loop)["predictor.J"]
    rolled = predicted(blocks.RolloutCost(horizon=150, paths=2000), gains, **loop)
    assert (abs(rolled["predictor.J"] - exact) < 3 * rolled["predictor.standard_error"]).all()
    assert (rolled["predictor.standard_error"] < 0.02 * exact).all()


def test_a_rollout_foretells_the_run_of_nonlinear_arms_behind_a_moving_leader():
    def loop():
        return diagrams.formation(controller=blocks.ConsensusGain([30, 5]), disturbance=None, period=0.01)

    run = covey.simulate(loop(), T=0.5, record=["error"], rtol=1e-9)
    squares = (run["error"] ** 2).sum(["agent", "state"]).values
    expected = 0.01 * squares[:-1].sum() + 0.3 * covey.metrics.input_energy(run) + 30 * squares[-1]
    J = predicted(blocks.RolloutCost(horizon=50, paths=1), [np.kron([30, 5], np.eye(2))], loop())[
        "predictor.J"
    ]
    assert_allclose(J, expected, rtol=1e-4)


@pytest.mark.parametrize("predictor", [blocks.ExpectedCost, blocks.RolloutCost])
def test_a_cost_that_overflows_is_marked_and_spoils_no_other(predictor):
    J = predicted(predictor(horizon=200), [[[1e6, 1e6]], [[2, 1]]])["predictor.J"]
    assert J[0] == OVERFLOW
    assert 1 < J[1] < 1000
