import subprocess
import sys

import control
import numpy as np
import pytest
from linear_teams import assert_same_poles, double_integrators
from paper import ring
from small import Decay, diagram
from teams import loop

import covey
from covey import analysis, blocks, diagrams

HEAVY = {"plant.m1": 4, "plant.m2": 8.5}


def test_the_example_passes():
    report = analysis.check(diagrams.formation())
    assert (report.holds, report.verdict, report.theorem.holds) == (True, "stable", True)
    assert report.times.tolist() == list(range(31))
    assert np.ptp(report.growth) > 0.1
    assert "evidence and no proof" in str(report)


def test_heavier_arms_pass_the_theorem_and_fail_the_check():
    report = analysis.check(diagrams.formation(), params=HEAVY)
    assert (report.holds, report.verdict, report.theorem.holds) == (False, "unstable", True)
    assert "0.5620381" in str(report)


def test_an_instability_later_on_the_leaders_path_is_found():
    bd, params = diagrams.formation(), {"plant.m1": 0.8 * 3.25, "plant.m2": 1.7 * 3.25}
    assert analysis.stability(bd, params=params).verdict == "stable"
    assert analysis.check(bd, params=params).verdict == "unstable"


def test_gains_outside_the_theorem_may_be_stable_but_do_not_hold():
    report = analysis.check(diagrams.formation(), params={"controller.k2": 10}, points=3)
    assert (report.holds, report.verdict) == (False, "stable")


def test_of_gains_per_axis_the_theorem_takes_the_least():
    controller = diagrams.NeuralRise(k3=[500, 370], network=None)
    theorem = analysis.check(diagrams.formation(controller=controller), points=2).theorem
    assert [(row.name, row.actual) for row in theorem.conditions if row.verdict == "fails"] == [("k3", 370)]


class FourGains(blocks.ConsensusPD):
    k1, k2, k3, k4 = (covey.parameter(gain) for gain in (0.1, 2.0, 3.0, 4.0))


class DeclaredRise(FourGains):
    is_rise = True


def test_the_theorem_applies_only_to_a_controller_that_declares_it():
    bd = loop(controller=FourGains(kp=4, kd=4))
    report = analysis.check(bd, points=2)
    assert report.holds and report.theorem is None
    with pytest.raises(covey.ModelError, match="is_rise = True"):
        analysis.rise_gains(bd, 1)
    theorem = analysis.check(loop(controller=DeclaredRise(kp=4, kd=4)), points=2).theorem
    assert [row.actual for row in theorem.conditions[-4:]] == [0.1, 2, 3, 4]


def test_the_theorem_reads_a_gain_that_follows_the_diagram():
    bd = loop(controller=diagrams.NeuralRise(k1=covey.outer("rate", 3.0), network=None))
    bd.declare("rate", 5.0)
    assert analysis.check(bd, points=2).theorem.conditions[-4].actual == 5


def test_a_declared_rise_law_without_its_gains_is_refused():
    class Gainless(blocks.ConsensusPD):
        is_rise = True

    with pytest.raises(covey.ModelError, match="declares is_rise, but has no parameter k1"):
        analysis.check(loop(controller=Gainless(4, 4)))


def test_a_loop_without_damping_is_marginal():
    report = analysis.check(double_integrators(covey.Graph.path(4, {1: 1}), kd=0), points=2)
    assert (report.holds, report.verdict) == (False, "marginal")
    assert "stable" not in str(report)


def test_a_team_that_is_cut_off_is_reported_by_name():
    report = analysis.check(double_integrators(covey.Graph.path(4, {3: 1}, directed=True)))
    assert not report
    assert report.conditions[0][2:] == ("not 1, 2", "fails")


def test_many_unlike_agents_are_estimated_and_then_confirmed():
    bd = ring(44)
    report = analysis.check(bd, points=3)
    assert report.verdict == "stable"
    assert report.conditions[-1].name.endswith("exact at the worst estimate")
    assert report.conditions[-3].actual == pytest.approx(analysis.stability(bd).growth, abs=0.1)
    assert analysis.check(bd, params={"plant.m1": 40, "plant.m2": 85}, points=2).verdict == "unstable"


def test_a_free_heading_is_no_instability():
    bd = diagrams.formation(plant=blocks.Unicycle(), controller=blocks.ConsensusPD(10, 5))
    slowest = max(
        np.roots([1, 5 * value, 10 * value]).real.max() for value in np.linalg.eigvals(bd.graph.H.toarray())
    )
    report = analysis.check(bd)
    assert report.verdict == "stable"
    assert report.growth[0] == pytest.approx(slowest)


def test_unlike_agents_without_a_leader_are_judged_by_their_disagreement():
    bd, kp = double_integrators(covey.Graph.path(4), leader=False), np.array([1, 2, 3, 4])
    for kd, verdict in ((2, "stable"), (-1e-5, "unstable")):
        found = analysis.stability(bd, params={"controller.kp": kp, "controller.kd": kd})
        assert (found.verdict, len(found.poles)) == (verdict, 6)


@pytest.mark.parametrize("stiffness", [1, -0.01])
def test_the_common_motion_is_left_out_also_if_it_swings_or_grows(stiffness):
    graph, kp = covey.Graph([[0, 2, 0], [1, 0, 0], [0, 3, 0]]), np.array([1, 2, 3])
    plant = blocks.LinearAgents([[0, 1], [-stiffness, 0]], [0, 1])
    bd = diagrams.formation(graph, None, plant, blocks.ConsensusPD(kp, 2), None, None)
    # The first two agents differ by d̈ = −(k + 2·1 + 1·2)d − 2·3ḋ, and the third follows the second.
    expected = np.r_[np.roots([1, 6, stiffness + 4]), np.roots([1, 6, stiffness + 9])]
    assert_same_poles(analysis.stability(bd).poles, expected, 1e-7)
    assert analysis.check(bd).verdict == "stable"


def test_a_very_fast_actuator_does_not_hide_a_saddle():
    bd = double_integrators(covey.Graph([[0]], [1]), kp=-1, kd=0, actuator=blocks.Actuator(lag=1e-6))
    assert analysis.stability(bd).verdict == "unstable"


def test_a_formation_that_needs_more_than_the_actuators_limit_does_not_pass():
    plant = blocks.AffinePlant(p0=np.zeros((3, 1)), f=lambda p, v: -3 - p - v)
    parts = (
        covey.Graph.path(3, {1: 1}),
        None,
        plant,
        blocks.ConsensusPID(1, 0.1, 2),
        blocks.ConstantLeader(0, 0),
    )
    bd = diagrams.formation(*parts, None, actuator=blocks.Saturation(1))
    report = analysis.check(bd, points=2)
    assert (report.holds, report.verdict) == (False, "unknown")
    assert report.conditions[1][2:] == (pytest.approx(2), "fails")
    assert analysis.check(bd, params={"actuator.limit": 3.1}, points=2).holds
    with pytest.warns(analysis.NoEquilibriumWarning, match="past the limit"):
        analysis.stability(bd)


def test_a_plant_with_a_zero_has_no_free_state():
    parts = covey.Graph([[0]], [1]), None, control.tf([1, 4], [1, 3, 2, 0]), blocks.ConsensusPD(0, 0)
    bd = diagrams.formation(*parts, blocks.ConstantLeader(0, 0), None)
    # s³ + 3s² + (2 + kp)s + 4kp is stable for 0 < kp < 6.
    verdicts = [analysis.check(bd, params={"controller.kp": kp}, points=2).verdict for kp in (0, 5, 7)]
    assert verdicts == ["marginal", "stable", "unstable"]


def test_what_cannot_be_decided_reads_unknown():
    graph = covey.Graph.path(4, {1: 1})
    lossy = double_integrators(graph, coupling=diagrams.Network(loss=0.1, burst=3))
    scheduled = diagrams.switching_consensus(controller=blocks.ConsensusGain([1, 1]), modes=[0, 1])
    large = double_integrators(covey.Graph.ring(2000, {1: 1}))
    for bd, reason in ((lossy, "acts at random"), (scheduled, "given order"), (large, "limit is 1,500")):
        report = analysis.check(bd, points=2)
        assert (report.holds, report.verdict) == (False, "unknown")
        assert reason in str(report)


def test_a_diagram_that_is_no_team_is_checked_at_its_equilibrium():
    verdicts = [analysis.check(diagram(a=Decay()), params={"a.rate": rate}).verdict for rate in (1, 0, -1)]
    assert verdicts == ["stable", "marginal", "unstable"]


def test_a_second_process_compiles_nothing_and_does_not_import_control():
    analysis.check(diagrams.formation())
    script = """
import sys, jax.stages
from covey import analysis, diagrams
del jax.stages.Lowered.compile
assert analysis.check(diagrams.formation()).holds
assert "control" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def verdict_of_run(bd, params, T):
    try:
        error = np.abs(covey.simulate(bd, T, T / 200, params=params, signals=["error"])["error"].values)
    except covey.SimulationError:
        return "unstable"
    return "stable" if error[-20:].max() < 0.01 else "unstable" if error[-20:].max() > 100 else "neither"


@pytest.mark.parametrize("period", [None, 0.1])
def test_verdicts_on_random_graphs_and_gains_agree_with_the_run(period):
    rng, agents, seen = np.random.default_rng(5), np.arange(6), []
    for _ in range(60):
        adjacency = np.zeros((6, 6))  # two edges each, so that one program serves all
        for shift in (-1, rng.integers(1, 5, 6)):
            adjacency[agents, (agents + shift) % 6] = rng.lognormal(0, 0.7, 6)
        graph = covey.Graph(adjacency, rng.uniform(0.2, 2, 6) * (rng.random(6) < 0.4) + (agents == 0))
        bd = double_integrators(graph, period=period)
        params = {
            "controller.kp": rng.lognormal(1, 1, 6),
            "controller.kd": rng.lognormal(-0.3 if period else -1.8, 1),
        }
        report = analysis.check(bd, params=params, points=2)
        if abs(growth := report.growth.max()) > 0.02:
            seen.append(report.verdict)
            assert verdict_of_run(bd, params, max(2, round(12 / abs(growth)))) == report.verdict
    assert min(seen.count("stable"), seen.count("unstable")) >= 10
