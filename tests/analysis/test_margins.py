import control
import numpy as np
import pytest
from linear_teams import double_integrators, platoon
from numpy.testing import assert_allclose

import covey
from covey import analysis, blocks, diagrams

RING = covey.Graph.ring(5, {1: 1, 3: 0.5}, directed=True)


def single_loop(numerator, denominator, period=None):
    bd = covey.Diagram()
    bd.add("controller", blocks.TeamGain(-1, clock=period), u="plant")
    bd.add("plant", bd.LTI_SISO(numerator, denominator), **{"0": "controller"})
    return bd


@pytest.mark.parametrize("period", [None, 0.05])
@pytest.mark.parametrize("plant", [([4], [1, 3, 3, 1]), ([3], [1, 2, 4, 0]), ([0.1], [1, 1.02, 9.02, 9])])
@pytest.mark.filterwarnings("ignore:stability_margins")
def test_one_loop_agrees_with_python_control(plant, period):
    bd, L = single_loop(*plant, period), control.tf(*plant)
    L = L.sample(period) if period else L
    found, omega = analysis.margins(bd, "controller"), np.geomspace(0.01, 60, 200_000)
    closed = [control.feedback(f * found.gain_margin * L).poles() for f in (0.9999, 1.0001)]
    assert [bool((abs(p) < 1 if period else p.real < 0).all()) for p in closed] == [True, False]
    response = L.frequency_response(omega).complex
    assert found.disk_margin == pytest.approx(1 / np.abs(1 / (1 + response) - 0.5).max(), rel=1e-4)
    _, phases, _, _, crossovers, _ = control.stability_margins(L, returnall=True)
    assert found.phase_margin == pytest.approx(np.abs(phases).min(initial=np.inf), rel=1e-4)
    assert found.delay_margin == pytest.approx(
        (np.radians(phases % 360) / crossovers).min(initial=np.inf), rel=1e-4
    )
    at = 0.5 + 1j
    models = found.loop, found.sensitivity, found.complementary_sensitivity
    assert_allclose([model(at) for model in models], [L(at), 1 / (1 + L(at)), L(at) / (1 + L(at))], rtol=1e-6)


def of_one_agent(L):
    model, states = control.ss(L), len(L.den[0][0]) - 1
    plant, leader = blocks.LinearAgents(model.A, model.B), blocks.LinearLeader(0 * model.A, np.zeros(states))
    return diagrams.formation(
        covey.Graph([[0]], [1]), None, plant, blocks.ConsensusGain(model.C), leader, None
    )


def test_narrow_resonances_and_notches_hide_no_margin():
    rng, s, tried = np.random.default_rng(0), control.tf("s"), 0
    while tried < 40:
        (a, b, c), (za, zb) = rng.lognormal(0, [1, 0.1, 1]), 10 ** rng.uniform(-3, -1, 2)
        notch = (s**2 + 2 * zb * a * b * s + (a * b) ** 2) / (s**2 + 2 * za * a * s + a**2)
        L = rng.lognormal(0, 2) * notch * (s + rng.lognormal()) / (s * (s**2 + 1.6 * c * s + c**2) * (s + 1))
        if (poles := control.feedback(L).poles()).real.max() > -1e-5:
            continue
        found, tried = analysis.margins(of_one_agent(L)), tried + 1
        gains, phases, _, _, crossovers, _ = control.stability_margins(L, returnall=True)
        omega = np.r_[
            np.geomspace(1e-3, 1e3, 9999), *(p.imag + p.real * np.linspace(-9, 9, 999) for p in poles)
        ]
        assert_allclose(
            [found.lower_gain_margin, found.gain_margin, found.phase_margin, found.delay_margin],
            [
                gains[gains < 1].max(initial=0),
                gains[gains > 1].min(initial=np.inf),
                np.abs(phases).min(),
                (np.radians(phases % 360) / crossovers).min(),
            ],
            rtol=1e-5,
        )
        peak = np.abs(1 / (1 + L(1j * omega[omega != 0])) - 0.5).max()
        assert found.disk_margin == pytest.approx(1 / peak, rel=1e-3)


def test_unlike_agents_without_a_leader_have_the_margins_of_their_difference():
    bd = double_integrators(covey.Graph.path(2), kp=[1, 4], leader=False)
    _, phase, _, crossover = control.margin(control.tf([4, 5], [1, 0, 0]))
    assert analysis.margins(bd).delay_margin == pytest.approx(np.radians(phase) / crossover)
    assert analysis.longest_period(bd) == pytest.approx(2 / 4)


def test_the_longest_period_meets_a_resonance_at_half_the_sample_rate():
    L = control.tf([0.3, 0], [1, 0.02, 100])
    periods = np.linspace(0.3, 0.315, 151)
    unstable = [np.abs(control.feedback(control.ss(L).sample(T)).poles()).max() > 1 for T in periods]
    assert analysis.longest_period(of_one_agent(L)) == pytest.approx(periods[unstable][0], abs=1e-4)


def test_splitting_by_complex_eigenvalues_keeps_the_margins():
    bd = double_integrators(RING)
    split = analysis.margins(bd)
    whole = analysis.margins(bd, params={"controller.kp": 1 + 1e-9 * np.arange(5)})
    for name in ("gain_margin", "lower_gain_margin", "phase_margin", "delay_margin", "disk_margin"):
        assert getattr(split, name) == pytest.approx(getattr(whole, name), rel=1e-6)
    values = np.linalg.eigvals(RING.H.toarray())
    assert split.lower_gain_margin == pytest.approx(
        (values.imag**2 / (4 * values.real * abs(values) ** 2)).max()
    )


def test_unlike_agents_have_the_margins_of_the_worse_of_two_conjugate_eigenvalues():
    graph, gains = covey.Graph.ring(5, np.ones(5), directed=True), np.linspace(1, 2, 5)
    for scale in (0.3, 1, 3):
        values = np.linalg.eigvals(scale * gains[:, None] * graph.H.toarray())
        phases = np.array([control.margin(abs(value) * control.tf([2, 1], [1, 0, 0]))[1] for value in values])
        found = analysis.margins(double_integrators(graph, kp=scale * gains, kd=2 * scale * gains))
        assert found.phase_margin == pytest.approx((phases - np.abs(np.angle(values, deg=True))).min())


def test_one_channel_is_broken_with_the_others_closed():
    H, s = RING.H.toarray(), 0.7j
    S = np.linalg.inv(np.eye(5) + H * (1 + 2 * s) / s**2)
    for channel in ((2, 0), [2, 0], np.array([2, 0]), 2):
        found = analysis.margins(double_integrators(RING), channel=channel)
        assert found.sensitivity(s) == pytest.approx(S[2, 2])


def test_the_arms_lose_stability_at_their_gain_margin():
    bd = diagrams.formation()
    k = analysis.margins(bd).lower_gain_margin * 382
    verdicts = [analysis.stability(bd, params={"controller.k3": f * k - 2}).verdict for f in (0.999, 1.001)]
    assert verdicts == ["unstable", "stable"]


def test_an_unstable_loop_has_no_margins():
    found = analysis.margins(double_integrators(RING, kd=0.1))
    assert (found.holds, found.delay_margin, found.gain_margin) == (False, 0, 1)


def test_wires_that_cannot_be_broken_are_refused():
    bd = double_integrators(RING)
    with pytest.raises(covey.ModelError, match="leader lies on no loop"):
        analysis.margins(bd, "leader")
    with pytest.raises(covey.ModelError, match="channel: expected one index"):
        analysis.margins(bd, channel=5)


def test_the_longest_period_has_its_closed_form():
    graph = covey.Graph.path(4, {1: 1})
    expected = 2 / (2 * np.linalg.eigvalsh(graph.H.toarray())[-1])  # kd·λ·T < 2
    assert analysis.longest_period(double_integrators(graph)) == pytest.approx(expected)
    assert analysis.longest_period(double_integrators(graph, period=0.01)) == pytest.approx(expected)
    assert analysis.longest_period(double_integrators(graph, kd=-1)) == 0


def test_the_longest_period_is_where_the_sampled_rise_loop_turns_unstable():
    def team(period=None):
        controller = diagrams.NeuralRise(1, 2, 3, 1, network=None)
        return diagrams.formation(RING, None, blocks.DoubleIntegrator(), controller, period=period)

    period = analysis.longest_period(team())
    assert [analysis.stability(team(f * period)).verdict for f in (0.99, 1.01)] == ["stable", "unstable"]


def test_following_the_predecessor_amplifies_by_the_peak_of_t():
    T = control.feedback(control.tf([1, 2, 1], [0.5, 1, 0, 0]))
    found = analysis.string_stability(platoon(directed=True))
    assert not found.holds
    assert found.peak == pytest.approx(T.frequency_response(np.geomspace(0.1, 10, 50_000)).magnitude.max())
    assert found.response.noutputs == 8


def test_hearing_the_leader_too_makes_the_platoon_string_stable():
    graph = covey.Graph.path(10, np.r_[2, np.ones(9)], directed=True)
    found = analysis.string_stability(platoon(directed=True), params={"graph": graph})
    T = control.feedback(control.tf([2, 4, 2], [0.5, 1, 0, 0])) / 2
    assert found.holds
    assert found.peak == pytest.approx(T.frequency_response(np.geomspace(0.1, 10, 50_000)).magnitude.max())


def test_a_thousand_vehicles_are_split_by_eigenvalue():
    largest = 2 - 2 * np.cos(1999 * np.pi / 2001)
    _, phase, _, crossover = control.margin(largest * control.tf([1, 2, 1], [0.5, 1, 0, 0]))
    assert analysis.margins(platoon(1000)).delay_margin == pytest.approx(np.radians(phase) / crossover)


def test_the_region_holds_the_eigenvalues_exactly_if_the_loop_is_stable():
    for kd, stable in ((2, True), (0.2, False)):
        bd = double_integrators(RING, kd=kd)
        ax = analysis.stable_region(bd)
        crosses = ax.lines[0].get_xydata()
        assert_allclose(np.sort(crosses[:, 0]), np.sort(np.linalg.eigvals(RING.H.toarray()).real))
        assert ax.collections[0].get_paths()[0].contains_points(crosses).all() == stable
        assert analysis.stability(bd).holds == stable
