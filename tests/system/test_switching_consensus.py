import numpy as np
import pytest
import scipy.linalg
from chaubey import REPLAY, REPLAY_MODES, STARTS, TRANSITION, A, B, H
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey import blocks, diagrams, metrics


def constant(K=(2, 1), **arguments):
    return diagrams.switching_consensus(controller=blocks.ConsensusGain(K), **arguments)


def test_the_replay_matches_the_reference():
    run = covey.simulate(constant(REPLAY["K"], modes=REPLAY_MODES), T=25)
    for k, expected in REPLAY["x"].items():
        assert_allclose(run["x"][int(k)].values.ravel(), expected, rtol=0, atol=1e-10)
    assert_array_equal(run["mode"][:2500], REPLAY_MODES)
    assert_allclose(metrics.consensus_time(run), REPLAY["Tp_Tv"])
    assert_allclose(
        metrics.mse(run.isel(time=slice(2500)), "final").values.ravel(), REPLAY["mse"], rtol=1e-10
    )
    assert metrics.input_energy(run) == pytest.approx(REPLAY["energy"], rel=1e-10)
    assert metrics.peak_input(run) == REPLAY["peak_u"]


def test_both_engines_draw_the_same_modes_and_give_the_same_run():
    ours, theirs = (covey.simulate(constant(), T=2, seed=3, engine=name) for name in ("compiled", "bdsim"))
    assert len(np.unique(ours["mode"])) == 2
    assert_array_equal(ours["mode"], theirs["mode"])
    assert_allclose(ours["x"], theirs["x"], rtol=0, atol=1e-13)
    assert_allclose(ours["u"], theirs["u"], rtol=0, atol=1e-13)


def test_the_chain_switches_as_often_as_its_matrix_says():
    transition = np.array([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.25, 0, 0.75]])
    bd = covey.Diagram(period=1)
    bd.add("chain", blocks.MarkovChain(transition, mode0=2))
    modes = covey.simulate(bd, T=30_000, dt=1)["chain"].values
    counts = np.zeros((3, 3))
    np.add.at(counts, (modes[:-1], modes[1:]), 1)
    assert modes[0] == 2
    assert_array_equal(counts == 0, transition == 0)
    assert_allclose(counts / counts.sum(axis=1, keepdims=True), transition, atol=0.02)


def test_gaos_gains_give_the_papers_column_of_table_3():
    printed = [[0.3395, 0.0781], [0.0588, 0.0194], [0.0824, 0.1029], [0.4142, 0.1823]]
    gains = [(0.8955, 1.719), (1.7479, 3.2955)]
    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain(per_mode=gains))
    runs = covey.sweep(bd, T=25, seeds=range(100), params={"plant.Bd": np.eye(2)})
    mse = metrics.mse(runs, "final")
    assert (mse.min("seed") < printed).all()
    assert (mse.max("seed") > printed).all()
    run = runs.isel(seed=0)
    K = np.array(gains)[run["mode"]]
    assert_allclose(run["u"][..., 0], -np.einsum("tij,tjs,ts->ti", H[run["mode"]], run["x"], K), atol=1e-12)


def test_sampled_control_of_a_continuous_plant_follows_the_exact_discretisation():
    leader, modes = np.array([1.0, 0.5]), [0, 1, 1, 0, 1] * 2
    bd = constant(
        plant=blocks.LinearAgents(A, B, STARTS),
        leader=blocks.LinearLeader(A, leader),
        actuator=blocks.Saturation(2, lower=-1),
        modes=modes,
        period=0.1,
        continuous=True,
    )
    run, x = covey.simulate(bd, T=1, dt=0.1, rtol=1e-9), STARTS
    step = scipy.linalg.expm(0.1 * np.block([[A, B], [np.zeros((1, 3))]]))[:2]
    for mode in modes:
        u = np.clip(-H[mode] @ (x - leader) @ [2, 1], -1, 2)
        x, leader = np.column_stack([x, u]) @ step.T, step[:, :2] @ leader
    assert_allclose(run["x"][-1], x, atol=1e-6)
    assert_allclose(run["error"][-1], x - leader, atol=1e-6)


def test_controllers_swap_between_the_two_loops():
    expected = covey.simulate(constant(), T=1)
    swapped = covey.simulate(constant().replace("controller", blocks.ConsensusPD(2, 1)), T=1)
    assert_allclose(swapped["x"], expected["x"], atol=1e-13)
    controllers = blocks.ConsensusPD(30, 10), blocks.ConsensusGain([30, 10])
    pd, gain = (covey.simulate(diagrams.formation(controller=each), T=0.5) for each in controllers)
    assert_allclose(gain["p"], pd["p"], atol=1e-5)


def test_neural_rise_brings_the_linear_agents_to_the_leader():
    rise = diagrams.NeuralRise(k1=1, k2=1, k3=5, k4=0)
    run = covey.simulate(diagrams.switching_consensus(controller=rise, period=0.001), T=15)
    assert metrics.consensus_time(run).max() < 12


@pytest.mark.parametrize("K", [(2, 1), [[2], [1]], np.float32([[2, 1]])])
def test_a_gain_may_be_a_row_or_a_column(K):
    assert_allclose(covey.simulate(constant(K), T=0.01)["u"][0, :, 0], -H[0] @ STARTS @ [2, 1])


def test_one_scalar_agent():
    bd = constant(3, graph=covey.Graph([[0]], [1]), plant=blocks.LinearAgents(1, 1, 2))
    assert_allclose(covey.simulate(bd, T=0.1)["x"][:, 0, 0], 2 * 0.98 ** np.arange(11))


def test_a_hold_keeps_its_last_sample():
    bd = covey.Diagram()
    bd.add("wave", blocks.SinusoidalDisturbance(phase=1))
    bd.add("hold", blocks.ZeroOrderHold(clock=0.3), u="wave")
    assert_allclose(covey.simulate(bd, T=1, dt=0.1)["hold"], np.sin(1 + np.arange(11) // 3 * 0.3))


ALONE = [covey.Graph(np.zeros((2, 2)), pinning) for pinning in ([1, 0], [0, 1])]
BAD = {
    "square matrix, got shape": lambda: constant(transition=[[0.5, 0.5]]),
    "row 1 sums to 0.9": lambda: constant(transition=[[1, 0], [0.4, 0.5]]),
    "so transpose it": lambda: constant(transition=TRANSITION.T),
    "expected probabilities": lambda: constant(transition=[[1.5, -0.5], [0, 1]]),
    "each of the 2 graphs, but has 3": lambda: constant(transition=np.eye(3)),
    "transition is required": lambda: constant(graph=[*ALONE, ALONE[0]]),
    "same number of agents": lambda: constant(graph=[ALONE[0], covey.Graph([[0]], [1])]),
    "from 0 to 1 in whole numbers, got 2 at index 99": lambda: constant(modes=[1] * 99 + [2]),
    "got 0.5": lambda: constant(modes=[0.5] * 100),
    "too short: 1 s take 100 samples": lambda: constant(modes=[0] * 99),
    r"K must have shape \(1, 2\)": lambda: constant([1, 2, 3]),
    r"but has shape \(2, 2\)": lambda: constant(np.eye(2)),
    "either K or per_mode": lambda: constant(None),
    "each of the 2 modes, but has 3": lambda: constant(None).set({"controller.per_mode": np.ones((3, 2))}),
    "cannot reach agent 2.*not even over time": lambda: constant(graph=[ALONE[0]] * 2),
    r"only the modes \[0\] occur": lambda: constant(graph=ALONE, transition=np.eye(2)),
    r"only the modes \[1\] occur": lambda: constant(graph=ALONE, modes=[1] * 100),
    "B must have 2 rows": lambda: constant(plant=blocks.LinearAgents(A, [1, 2, 3])),
    "x0 must have shape": lambda: constant().set({"plant.x0": np.ones((3, 2))}),
    "limit must not lie below": lambda: constant(actuator=blocks.Saturation(-1)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_before_the_run(message):
    with pytest.raises(covey.ModelError, match=message):
        covey.simulate(BAD[message](), T=1)


def test_agents_that_the_leader_reaches_only_in_turn_still_settle():
    assert metrics.consensus_time(covey.simulate(constant(graph=ALONE), T=25)).max() < 20
