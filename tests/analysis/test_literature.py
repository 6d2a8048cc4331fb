"""Published results, each analysed and then run on both sides of its boundary."""

import numpy as np
import pytest
from linear_teams import double_integrators, platoon
from numpy.testing import assert_allclose
from small import Decay, Sine, diagram

import covey
from covey import analysis, blocks, diagrams

YU = covey.Graph.from_laplacian([[1, 0, -1, 0], [-1, 1, 0, 0], [0, -1, 1, 0], [-1, 0, 0, 1]])


def growth_of_spread(bd, T, params):
    """How many times wider the team is in the last tenth of a run than in the second."""
    spread = np.ptp(
        covey.simulate(bd, T, T / 2000, params=params, signals=["error"])["error"].values[:, :, 0], axis=1
    )
    return spread[-200:].max() / spread[200:400].max()


def test_the_delay_bound_of_olfati_saber_and_murray():
    graph = covey.Graph(np.abs(np.subtract.outer(range(10), range(10))) <= 2)
    facts = analysis.graph_facts(graph)
    assert_allclose([facts.algebraic_connectivity, facts.spectrum[-1]], [0.473485, 5.906424], atol=1e-6)
    parts = graph, None, blocks.SingleIntegrator(p0=np.arange(10) ** 2), blocks.ConsensusPD(1, 0), None, None
    assert analysis.margins(diagrams.formation(*parts), "coupled").delay_margin == pytest.approx(
        0.265947, abs=1e-6
    )

    bd = diagrams.formation(*parts, coupling=diagrams.Network(delay=0.27))
    assert analysis.check(bd, params={"coupling.delay": 0.26}).verdict == "stable"
    assert_allclose(covey.simulate(bd, 200, 1, params={"coupling.delay": 0.26})["p"][-1], 28.5, atol=1e-3)
    assert analysis.check(bd).verdict == "unstable"
    assert growth_of_spread(bd, 200, {}) > 10


def test_second_order_consensus_of_yu_chen_and_cao():
    bd = double_integrators(YU, kd=1, leader=False)
    for beta, growth in ((0.4, 0.007598), (0.415, -0.006243)):
        params = {"controller.kd": beta}
        assert analysis.stability(bd, params=params).growth == pytest.approx(growth, abs=1e-6)
        assert np.log(growth_of_spread(bd, 1000, params)) / 800 == pytest.approx(growth, rel=0.1)
    boundary = (0.408247, 6**-0.5, 0.408249)
    verdicts = [analysis.stability(bd, params={"controller.kd": beta}).verdict for beta in boundary]
    assert verdicts == ["unstable", "marginal", "stable"]
    assert np.count_nonzero(analysis.poles(bd) == 0) == 2


def test_the_delay_margin_of_second_order_consensus():
    margin = analysis.margins(double_integrators(YU, kd=1, leader=False), "coupled").delay_margin
    assert margin == pytest.approx(0.294150, abs=1e-6)
    bd = double_integrators(YU, kd=1, leader=False, coupling=diagrams.Network(delay=0.3))
    assert growth_of_spread(bd, 300, {"coupling.delay": 0.285}) < 0.1
    assert growth_of_spread(bd, 300, {}) > 10


@pytest.mark.parametrize(("gains", "growth"), [((1, 2, 1), -0.016691), ((1, 0.2, 1), 0.020877)])
def test_the_platoon_of_zheng(gains, growth):
    bd = platoon(gains=gains)
    assert analysis.stability(bd).growth == pytest.approx(growth, abs=1e-6)
    assert np.log(growth_of_spread(bd, 500, {})) / 400 == pytest.approx(growth, rel=0.25)


def test_a_sliding_mode_is_followed_and_its_sign_gives_no_false_pole():
    bd = diagram(
        x=(Decay(rate=0), {"u": "sum"}),
        sign=(blocks.TeamSign(), {"u": "x"}),
        wave=Sine(0.3),
        sum=(blocks.TeamSum("+-"), {"u1": "wave", "u2": "sign"}),
    )
    run = covey.simulate(bd, 5)
    assert_allclose(run["x"], np.maximum(0, 1.3 - run.time - 0.3 * np.cos(run.time)), atol=1e-5)
    assert_allclose(analysis.poles(bd, at={"x": 0}), 0)
    assert_allclose(analysis.poles(bd, at={"x": 0}, slopes={"sign": 50}), -50)
