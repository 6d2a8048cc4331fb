import control
import numpy as np
import pytest
from linear_teams import double_integrators
from scipy.special import lambertw

import covey
from covey import analysis, blocks, diagrams

ONE = covey.Graph([[0]], [1])
RING = covey.Graph.ring(3, {1: 1, 3: 0.5}, directed=True)


def integrators(graph, kp, **others):
    plant = blocks.SingleIntegrator(p0=np.ones((graph.size, 1)))
    parts = graph, None, plant, blocks.ConsensusPD(kp, 0), blocks.ConstantLeader(0, 0), None
    return diagrams.formation(*parts, **others)


@pytest.mark.parametrize(("slot", "block"), [("actuator", diagrams.Delay), ("coupling", diagrams.Network)])
def test_a_delay_gives_the_poles_of_lamberts_function(slot, block):
    bd, values = integrators(RING, 2, **{slot: block(delay=0.1)}), np.linalg.eigvals(RING.H.toarray())
    for delay, verdict in ((0.2, "stable"), (0.6, "unstable")):
        report = analysis.check(bd, params={f"{slot}.delay": delay}, points=2)
        assert report.verdict == verdict
        assert report.growth[0] == pytest.approx(lambertw(-2 * values * delay).real.max() / delay, rel=1e-9)


def test_each_agent_may_have_its_own_delay():
    bd = integrators(covey.Graph.path(3, {1: 1}, directed=True), 1, actuator=diagrams.Delay([0.5, 0, 1.2]))
    assert analysis.stability(bd).growth == pytest.approx(lambertw(-1.2).real / 1.2)
    assert analysis.margins(bd).delay_margin == pytest.approx(np.pi / 2 - 1.2)


def test_each_link_may_have_its_own_delay():
    graph = covey.Graph.path(2, {1: 1}, directed=True)
    delays = graph.per_link({("leader", 1): 1.2, (1, 2): 1.7})
    report = analysis.check(integrators(graph, 1, coupling=diagrams.Network(delay=delays)), points=2)
    assert (report.verdict, report.growth[0]) == ("unstable", pytest.approx(lambertw(-1.7).real / 1.7))
    # An agent that compares with its current state has no delay in its own loop.
    current = integrators(graph, 0.5, coupling=diagrams.Network(delay=delays, own="current"))
    assert analysis.stability(current).growth == pytest.approx(-0.5)


def test_a_delay_of_a_whole_swing_is_stable_again():
    plant = blocks.LinearAgents([[0, 1], [-1, -0.05]], [0, 1], [[1, 0]])
    parts = ONE, None, plant, blocks.ConsensusPD(0, 0.15), blocks.ConstantLeader(0, 0), None
    bd = diagrams.formation(*parts, coupling=diagrams.Network(delay=6.2))
    assert analysis.check(bd, params={"coupling.delay": 3.1}, points=2).verdict == "unstable"
    found = analysis.stability(bd)
    s = found.poles[0]
    assert found.holds
    assert abs(s**2 + 0.05 * s + 1 + 0.15 * s * np.exp(-6.2 * s)) < 1e-5
    assert "rings at" in str(
        analysis.check(bd, params={"coupling.delay": 25, "controller.kd": 0.01}, points=2)
    )


@pytest.mark.parametrize(("interval", "tolerance"), [(0.1, 1e-9), (None, 0.01)])
def test_a_sampled_loop_may_gain_from_part_of_a_sample(interval, tolerance):
    bd = integrators(ONE, 22, period=0.1, actuator=diagrams.Delay(0.025, interval=interval))
    assert analysis.stability(bd, params={"actuator.delay": 0}).verdict == "unstable"
    largest = np.abs(np.roots([1, 22 * 0.075 - 1, 22 * 0.025])).max()
    assert analysis.stability(bd).growth == pytest.approx(np.log(largest) / 0.1, rel=tolerance)


def test_sampled_messages_are_delayed_exactly_and_their_noise_is_left_out():
    network = diagrams.Network(delay=0.23, interval=0.1, noise=0.1, quantum=0.1, threshold=0.1)
    report = analysis.check(integrators(ONE, 3, coupling=network), points=2)
    largest = np.abs(np.roots([1, -1, 0, 3 * 0.07, 3 * 0.03])).max()
    assert report.growth[0] == pytest.approx(np.log(largest) / 0.1)
    assert "bounded error" in str(report)


def test_a_delay_in_a_loop_that_only_ticks_takes_whole_samples():
    plant = blocks.LinearAgents([[0]], [1], [[1]])
    parts = {"controller": blocks.ConsensusGain([30]), "actuator": diagrams.Delay(0.02), "disturbance": None}
    bd = diagrams.switching_consensus(ONE, plant=plant, **parts)
    assert analysis.mean_square(bd).radius == pytest.approx(np.abs(np.roots([1, -1, 0, 0.3])).max() ** 2)
    with pytest.raises(analysis.NotTimeInvariant, match="no whole number of samples"):
        analysis.stability(bd, params={"actuator.delay": 0.025})


def test_a_delay_makes_a_platoon_amplify_more():
    bd = double_integrators(covey.Graph.path(4, {1: 1}, directed=True), actuator=diagrams.Delay(0.2))
    s = 1j * np.geomspace(0.1, 10, 50_000)
    L = control.tf([2, 1], [1, 0, 0])(s) * np.exp(-0.2 * s)
    assert analysis.string_stability(bd).peak == pytest.approx(np.abs(L / (1 + L)).max())


@pytest.mark.parametrize("on_loss", ["hold", "drop"])
def test_independent_losses_have_the_radius_of_all_their_patterns(on_loss):
    graph = covey.Graph.path(2, {1: 1}, directed=True)
    loss = graph.per_link({("leader", 1): 0.2, (1, 2): 0.4})
    bd = integrators(graph, 12, coupling=diagrams.Network(loss=loss, interval=0.1, on_loss=on_loss))
    moments = 0
    for a, b, chance in ((1, 1, 0.48), (1, 0, 0.32), (0, 1, 0.12), (0, 0, 0.08)):
        # The states are p1, p2, and what the second agent last heard. The leader rests at 0.
        heard = [b, 0, 1 - b]
        first, second = (1.2, 1.2) if on_loss == "hold" else (1.2 * a, 1.2 * b)
        F = np.array([[1 - first, 0, 0], np.array([0, 1 - second, 0]) + second * np.array(heard), heard])
        moments += chance * np.kron(F, F)
    radius = np.abs(np.linalg.eigvals(moments)).max()
    assert analysis.mean_square(bd).radius == pytest.approx(radius)
    assert analysis.check(bd, points=2).verdict == "stable"
    with pytest.raises(analysis.NotTimeInvariant, match="mean_square"):
        analysis.linearize(bd)


def test_losses_can_unsettle_a_loop_that_is_stable_on_average():
    plant = blocks.LinearAgents([[0]], [1], [[1]])
    network = diagrams.Network(loss=0.5, interval=0.1, on_loss="drop")
    parts = ONE, None, plant, blocks.ConsensusGain([25]), blocks.LinearLeader([[0]], [0]), None
    found = analysis.mean_square(diagrams.formation(*parts, coupling=network))
    assert (found.verdict, found.radius) == ("unstable", pytest.approx(0.5 + 0.5 * (1 - 2.5) ** 2))
