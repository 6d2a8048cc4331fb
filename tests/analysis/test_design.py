import control
import numpy as np
import pytest
from linear_teams import double_integrators, platoon
from numpy.testing import assert_allclose

import covey
from covey import analysis, blocks, diagrams

RING = covey.Graph.ring(5, {1: 1, 3: 0.5}, directed=True)


def test_rise_gains_rescue_the_heavy_arms():
    bd, heavy = diagrams.formation(), {"plant.m1": 4, "plant.m2": 8.5}
    design = analysis.rise_gains(bd, decay=2, params=heavy)
    assert analysis.rise_conditions(bd.graph, design.k1, design.k2, design.k3, design.k4).holds
    assert analysis.poles(bd, params=heavy | design.params).real.max() < -2
    assert np.abs(covey.simulate(bd, 8, params=heavy | design.params)["e"][-100:]).max() < 0.01


def test_rise_gains_that_a_slow_sampler_cannot_bear_are_infeasible():
    controller = diagrams.NeuralRise(network=None)
    bd = diagrams.formation(
        RING, None, blocks.DoubleIntegrator(), controller, blocks.ConstantLeader(0, 0), period=0.1
    )
    with pytest.raises(analysis.Infeasible, match="which the theorem needs"):
        analysis.rise_gains(bd, decay=1)


def test_cooperative_lqr_is_one_agents_lqr_gain_made_strong_enough():
    bd = platoon()
    design = analysis.cooperative_lqr(bd, Q=[3, 2, 1], R=0.5)
    assert_allclose(
        design.K, control.lqr([[0, 1, 0], [0, 0, 1], [0, 0, -2]], [[0], [0], [2]], np.diag([3, 2, 1]), 0.5)[0]
    )
    assert design.coupling >= 1 / (2 * np.linalg.eigvalsh(bd.graph.H.toarray())[0])
    found = analysis.stability(bd, params={"controller.K": design.gain})
    assert found.growth == pytest.approx(design.conditions[0].actual)
    assert found.holds


@pytest.mark.parametrize("others", [{"period": 0.1}, {"leader": False}])
def test_cooperative_lqr_serves_sampled_and_leaderless_teams(others):
    bd = double_integrators(RING if "period" in others else covey.Graph.ring(5, directed=True), **others)
    kp, kd = analysis.cooperative_lqr(bd).gain[0]
    assert analysis.stability(bd, params={"controller.kp": kp, "controller.kd": kd}).holds


def test_gains_per_mode_reach_the_decay_rate_within_the_limit():
    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain([0, 0]))
    design = analysis.mean_square_gains(bd, decay=1.5, limit=6)
    assert np.abs(design.per_mode).max() <= 6
    found = analysis.mean_square(bd.replace("controller", blocks.ConsensusGain(per_mode=design.per_mode)))
    assert found.radius == pytest.approx(design.radius)
    assert found.radius < np.exp(-2 * 1.5 * 0.01)


def test_infeasible_designs_say_so():
    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain([0, 0]))
    with pytest.raises(analysis.Infeasible, match="best gains decay at"):
        analysis.mean_square_gains(bd, decay=5, limit=3)
    with pytest.raises(analysis.Infeasible, match="no gain stabilises one agent"):
        analysis.mean_square_gains(bd, params={"plant.B": [0, 0]})
    with pytest.raises(analysis.Infeasible, match="the leader reaches every agent"):
        analysis.cooperative_lqr(
            double_integrators(covey.Graph.path(4, {3: 1}, directed=True), allow_unreached=True)
        )
    with pytest.raises(analysis.Undecided, match="designed for ideal links"):
        analysis.cooperative_lqr(double_integrators(RING, coupling=diagrams.Network(delay=1)))
    with pytest.raises(covey.ModelError, match="Q: expected a number, 3 of them"):
        analysis.cooperative_lqr(platoon(), Q=[1, 2])
    with pytest.raises(covey.ModelError, match="needs a controller with the gains"):
        analysis.rise_gains(platoon(), decay=1)
