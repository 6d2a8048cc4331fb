import math

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from small import Counter, Sine, diagram
from teams import chain, driven, loop, refused

import covey
from covey import Graph, blocks, diagrams
from covey.diagrams import Network


def integrators(starts, network, **changes):
    parts = {"plant": blocks.SingleIntegrator(starts), "controller": blocks.ConsensusPD(1, 0)}
    return loop(len(starts), coupling=network, **parts | changes)


def ramps(network):
    """A chain and its leader, all at p = t, so that the coupled errors are the ages of the messages."""
    push = blocks.SinusoidalDisturbance(1, 0, np.pi / 2)
    parts = {
        "controller": blocks.ConsensusPD(0, 0),
        "leader": blocks.ConstantLeader(v=1),
        "disturbance": push,
    }
    return integrators([0, 0, 0], network, **parts)


def test_a_delay_that_is_no_multiple_of_the_clock_is_interpolated(simulate):
    delay = 0.2537
    bd = diagram(wave=Sine(), late=(diagrams.Delay(delay), {"u": "wave"}))
    late = simulate(bd, 0.7, 0.007)["late"]
    assert_allclose(late, np.sin(np.maximum(late.time - delay, 0)), atol=1e-9)


def test_a_sampled_signal_keeps_its_steps():
    bd = diagram(0.1, k=Counter(), late=(diagrams.Delay(0.23, interval=0.1), {"u": "k"}))
    assert_array_equal(covey.simulate(bd, 1)["late"], np.maximum(0, (np.arange(101) - 23) // 10))


@pytest.mark.parametrize("delay", [0.5, 0.3333, 0.0123])
def test_a_delayed_loop_matches_the_method_of_steps(delay):
    # ẋ = −x(t − τ), from x = 1 before t = 0.
    run = covey.simulate(integrators([1], Network(delay=delay)), 2, 0.1)
    terms = [(-np.maximum(run.time - (k - 1) * delay, 0)) ** k / float(math.factorial(k)) for k in range(30)]
    assert_allclose(run["p"].squeeze(), sum(terms), atol=3e-6)


def test_each_link_has_its_own_delay_however_it_is_given():
    bd = ramps(Network(delay=np.diag([0.3, 0, 0]) + np.diag([0.213, 0], -1), own="current"))
    by_name = chain(3).per_link({("leader", 1): 0.3, (1, 2): 0.213})
    for params in ({}, {"coupling.delay": by_name}):
        assert_allclose(covey.simulate(bd, 1, params=params)["e"][-1, :, 0], [0.3, 0.213, 0], atol=1e-9)


def test_a_message_arrives_exactly_its_delay_after_it_is_sent():
    delays = chain(3).per_link({("leader", 1): 0.237, (1, 2): 0.2, (2, 3): 0.061})
    bd = ramps(Network(delay=delays, interval=0.1, own="current"))
    bd.add("area", blocks.TeamIntegrator(), u="coupled")
    run = covey.simulate(bd, 1, 0.01, record=["area"], rtol=1e-9)
    t, late = run.time.values[:, None], np.array([0.237, 0.2, 0.061])
    sent = np.maximum(0, np.floor((t - late) / 0.1 + 1e-9) * 0.1)
    assert_allclose(run["e"][..., 0], t - sent, atol=1e-9)
    stairs = 0.1 * np.maximum(0, 1 - late - 0.1 * np.arange(1, 11)[:, None]).sum(axis=0)
    assert_allclose(run["area"][-1].squeeze(), 0.5 - stairs, atol=1e-7)


def test_a_modified_delay_equals_building_with_it():
    bd = integrators([1], Network(delay=0.5))
    modified = covey.simulate(bd, 1, params={"coupling.delay": 0.0123})
    xr.testing.assert_identical(modified, covey.simulate(integrators([1], Network(delay=0.0123)), 1))
    assert bd["coupling.late_history"].clock.period == 0.01


@pytest.mark.parametrize(("burst", "length"), [(None, 1 / 0.7), (5, 5)])
def test_losses_have_their_share_and_their_mean_length(burst, length):
    bd = driven(blocks.PacketLoss(0.3, burst, clock=0.01), u=np.ones((50, 1)))
    lost = covey.simulate(bd, 40)["block.lost"].values
    assert lost.mean() == pytest.approx(0.3, abs=0.01)
    assert lost.sum() / (np.diff(lost, axis=0) > 0).sum() == pytest.approx(length, rel=0.03)


@pytest.mark.parametrize("on_loss", ["hold", "drop"])
def test_a_receiver_keeps_the_last_message_or_drops_the_link(on_loss):
    loss = chain(3).per_link({(1, 2): 0.6, (2, 3): 1})
    bd = ramps(Network(loss=loss, interval=0.1, on_loss=on_loss)).set({"plant.p0": [0, 1, 2]})
    run = covey.simulate(bd, 5, 0.1, record=["coupling.losses.lost"])
    t, lost = run.time.values, run["coupling.losses.lost"].values[:, 0, 0] > 0
    heard = np.fmax.accumulate(np.where(lost, np.nan, t)) if on_loss == "hold" else np.where(lost, np.nan, t)
    assert 10 < lost.sum() < 40
    assert_allclose(run["e"][..., 0].T, [0 * t, np.nan_to_num(1 + t - heard), 0 * t], atol=1e-9)


def test_noise_has_its_size_and_messages_lie_on_the_quantisers_grid():
    bd = ramps(Network(noise=[0.1, 0.5, 0], quantum=0.25))
    run = covey.simulate(bd, 40, record=["coupling.measured", "coupling.quantiser"])
    measured, sent = run["coupling.measured"].values, run["coupling.quantiser"].values
    assert_allclose((measured - run["p"].values).std(axis=0)[:, 0], [0.1, 0.5, 0], rtol=0.04, atol=1e-12)
    assert_array_equal(sent % 0.25, 0)
    assert abs(sent - measured).max() <= 0.125 + 1e-9
    assert_allclose(run["e"][:, 1:], np.diff(sent, axis=1), atol=1e-12)


def test_event_triggered_consensus_matches_a_plain_loop():
    graph, x = Graph.ring(4), np.array([1.0, -2, 4, 0.3])
    run = covey.simulate(integrators(x, Network(threshold=0.3, decay=0.7), graph=graph, leader=None), 10)
    sent, messages = x, np.ones(4)
    for k in range(1, 1001):
        x = x - 0.01 * graph.laplacian @ sent
        events = abs(x - sent) > 0.3 * np.exp(-0.007 * k)
        sent, messages = np.where(events, x, sent), messages + events
    assert_array_equal(run["messages"][-1], messages)
    assert_allclose(run["p"][-1, :, 0], x, atol=1e-9)
    assert_allclose(x, 0.825, atol=1e-3)
    assert messages.max() < 100


def test_a_lost_event_is_not_sent_again():
    bd = ramps(Network(loss=0.5, threshold=0.095))
    run = covey.simulate(bd, 5, record=["coupling.losses.y"])
    heard = run["coupling.losses.y"][:, 0, 0].values
    changes = run.time.values[1:][np.diff(heard) > 0]
    assert 10 < len(changes) < 40
    assert_allclose(heard[1:][np.diff(heard) > 0], changes, atol=1e-9)


def test_both_engines_agree_on_a_network_with_everything():
    network = Network(delay=0.033, loss=0.2, burst=3, noise=0.01, quantum=0.01, threshold=0.02)
    bd = loop(3, coupling=network)
    ours, theirs = (covey.simulate(bd, 0.06, engine=e, max_step=1) for e in ("compiled", "bdsim"))
    xr.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ("delay: expected at least 0", {"delay": -1}),
        ("loss: expected at most 1", {"loss": 20}),
        ("cannot be interpolated from samples 0.01 s apart", {"delay": 0.015, "resolution": 0.01}),
        ("a history holds 65536 at most", {"delay": [1e-6, 1, 0]}),
        ("a 2×2 matrix laid out as H", {"delay": [0.1, 0.2]}),
        (r"graph.per_link\(...\)", {"delay": sparse.eye_array(2)}),
        ("a loss of 0.8 needs a burst of at least 4", {"loss": 0.8, "burst": 2}),
        ("burst has no effect without loss", {"burst": 2}),
        ("ambiguous with 2 agents", {"noise": [0.1, 0.2]}),
        ("unknown choice 'keep'", {"loss": 0.1, "on_loss": "keep"}),
    ],
)
def test_bad_networks_are_refused(message, settings):
    refused(message, lambda: loop(coupling=Network(**settings)))
