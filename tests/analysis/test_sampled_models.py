import bdsim
import control
import numpy as np
import pytest
from linear_teams import assert_same_poles, double_integrators, pd_matrix
from numpy.testing import assert_allclose
from small import Accumulate, Decay, diagram

import covey
from covey import analysis, blocks


def loop(first, second):
    """A reference, a sampled sum, a sampled gain and a continuous lag, in a loop."""
    bd = covey.Diagram()
    bd.add("reference", bd.CONSTANT(0.0))
    bd.add("miss", blocks.TeamSum("+-"), u1="reference", u2="plant")
    bd.add("total", Accumulate(clock=first), u="miss")
    bd.add("gain", blocks.TeamGain(0.2, clock=second), u="total")
    bd.add("plant", Decay(y0=0), u="gain")
    return bd


@pytest.mark.parametrize(
    ("first", "second", "period"),
    [(0.1, 0.1, 0.1), (0.2, 0.3, 0.6), (0.1, (0.1, 0.04), 0.1), ((0.2, 0.05), 0.1, 0.2)],
)
def test_any_mix_of_clocks_steps_as_the_run_does(first, second, period):
    bd = loop(first, second)
    system = analysis.linearize(bd, "reference", ["plant", "gain"])
    assert system.dt == period
    run = covey.simulate(
        bd, 12 * period, period, params={"reference.value": 1.0}, signals=["plant", "gain"], rtol=1e-10
    )
    found = np.array([run["plant"], run["gain"]])
    response = control.step_response(system, run.time.values).outputs[:, 0]
    assert_allclose(response, found, atol=1e-7)


def test_bdsims_own_sampled_blocks_keep_their_delay():
    sim = bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)
    bd = sim.blockdiagram()
    reference, miss = bd.CONSTANT(1.0, name="reference"), bd.SUM("+-")
    total, hold = bd.INTEGRATOR_S(clock := bd.clock(0.1), x0=0.0), bd.ZOH(clock, x0=0.0)
    plant = bd.LTI_SISO(1, [1, 2, 1], name="plant")
    for start, end in ((reference, miss[0]), (plant, miss[1]), (miss, total), (total, hold), (hold, plant)):
        bd.connect(start, end)
    bd.compile(verbose=False)
    run = covey.simulate(bd, 3, 0.1, signals=["plant"], engine="bdsim", rtol=1e-10, atol=1e-12)
    response = control.step_response(analysis.linearize(bd, outputs="plant"), run.time.values)
    assert_allclose(response.outputs, run["plant"], atol=1e-7)


def test_a_sampled_team_is_the_zero_order_hold_of_its_plant():
    graph = covey.Graph.ring(5, {1: 1}, directed=True)
    H = graph.H.toarray()
    plant = control.ss(pd_matrix(H, 0, 0), np.r_[0 * H, np.eye(5)], np.eye(10), 0).sample(0.1)
    bd = double_integrators(graph, period=0.1)
    system = analysis.linearize(bd)
    assert_allclose(system.A, plant.A - plant.B @ np.c_[H, 2 * H], atol=1e-14)
    assert_allclose(system.B, plant.B, atol=1e-14)
    assert_same_poles(analysis.poles(bd), np.linalg.eigvals(system.A))


def test_clocks_without_a_common_period_are_refused():
    with pytest.raises(analysis.NotTimeInvariant, match="no common multiple"):
        analysis.linearize(loop(0.1, np.pi / 10))


def test_only_the_slowest_sampled_signal_has_margins():
    assert analysis.margins(loop(0.2, 0.1), "total").holds
    with pytest.raises(analysis.NotTimeInvariant, match="slowest sampled signal"):
        analysis.margins(loop(0.1, 0.2), "miss")


def test_a_sampled_block_alone_passes_its_input_at_once():
    system = analysis.linearize(
        diagram(a=Decay(y0=0, clock=0.1), b=(blocks.TeamGain(3, clock=0.1), {"u": "a"})), "a", "b"
    )
    assert_allclose([system.A.item(), system.B.item(), system.C.item(), system.D.item()], [0.9, 0, 3, 3])
