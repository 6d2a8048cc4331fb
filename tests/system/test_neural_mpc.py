import jax.numpy as jnp
import numpy as np
import pytest
from chaubey import A, H
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey import blocks, diagrams, metrics
from covey.blocks.mpc_surrogates import NETWORKS
from covey.diagrams.consensus_loop import STARTS, B
from covey.scripts.consensus import reproduce, scores

LIMITS = {  # of the median and of the 90th percentile
    "default": {"Tp (s)": (1.7, 1.8), "Tv (s)": (3.0, 3.1), "E": 21, "MSE sum": 0.92, "peak |u|": 5},
    "fast": {"Tp (s)": (1.75, 1.9), "Tv (s)": (2.0, 2.15), "E": 115, "peak |u|": 10},
}
SEARCH = "controller.stop.search"


def example(*args, **settings):
    return diagrams.switching_consensus(controller=diagrams.NeuralMpc(*args, **settings))


def settles_within(runs):
    return metrics.consensus_time(runs).max().item()


@pytest.mark.parametrize(("net", "preset"), [*((net, "default") for net in NETWORKS), ("fitnet", "fast")])
def test_the_example_beats_the_papers_claims(net, preset):
    runs = covey.sweep(example(net, preset), T=25, seeds=range(40))
    assert settles_within(runs) < 4
    for name, limits in LIMITS[preset].items():
        assert (np.quantile(scores(runs)[name], [0.5, 0.9]) <= limits).all(), name
    assert abs(runs["K"]).max() <= 20


def test_with_a_memory_the_network_needs_a_quarter_of_the_predictions():
    still = blocks.LinearAgents(np.zeros((2, 2)), [0, 0], STARTS)
    predictor = blocks.ExpectedCost(model=blocks.LinearAgents(A, B))

    def cost_after(plans, net, preset):
        controller = diagrams.NeuralMpc(net, preset, predictor, per_agent=True, every=1, stop=0)
        bd = diagrams.switching_consensus(plant=still, controller=controller, modes=[0] * plans)
        return covey.sweep(bd, 0.01 * (plans - 1), seeds=range(20), signals=["cost"])["cost"][:, -1].median()

    assert cost_after(180 // 4, "fitnet", "frugal") < cost_after(720 // 18, None, "default")


def test_the_frugal_preset_settles_the_example():
    runs = covey.sweep(example(preset="frugal"), T=8, seeds=range(10))
    assert settles_within(runs) < 4
    assert metrics.consensus_time(runs).isel(state=0).median() < 2


def test_the_deadline_plan_is_faster_still_for_little_more_energy():
    bd = diagrams.switching_consensus(controller=diagrams.DeadlineMpc())
    runs = covey.sweep(bd, T=25, seeds=range(100))
    assert (metrics.consensus_time(runs) <= [1.5, 2.0]).all()
    assert metrics.input_energy(runs).max() <= 25
    assert metrics.peak_input(runs).max() <= 5


def test_the_published_loop_mostly_settles_and_later_than_claimed():
    runs = covey.sweep(example("fitnet", "published"), T=25, seeds=range(10))
    times = metrics.consensus_time(runs)
    assert np.isfinite(times).all("state").mean() >= 0.8
    assert 3 <= times.isel(state=0).median() <= 5.5
    assert set(np.unique(runs["K"].diff("time"))) <= {-0.5, -0.25, 0, 0.25, 0.5}


@pytest.mark.parametrize("scale", [1, 0.01])
def test_the_defaults_settle_from_random_starts(scale):
    starts = scale * np.random.default_rng(0).uniform(-3, 3, (15, 4, 2))
    assert settles_within(covey.sweep(example(), T=25, over={"plant.x0": starts})) < 5


def test_the_defaults_settle_under_other_transition_matrices():
    matrices = [np.full((2, 2), 0.5), [[0, 1], [1, 0]], np.eye(2), [[0.9, 0.1], [0, 1]]]
    assert settles_within(covey.sweep(example(), T=25, over={"transition": matrices}, seeds=range(3))) < 5


def test_the_defaults_settle_an_unstable_plant_with_two_inputs_on_three_rings():
    graphs = [
        covey.Graph(np.roll(np.eye(5), way, 1), np.eye(5)[pin]) for way, pin in ((1, 0), (-1, 2), (2, 4))
    ]
    starts = np.random.default_rng(0).uniform(-3, 3, (5, 3))
    plant = blocks.LinearAgents([[0, 1, 0], [0, 0, 1], [0.2, -1, -1]], [[0, 0], [1, 0], [0, 1]], starts)
    runs = covey.sweep(
        diagrams.switching_consensus(graphs, 0.02 + 0.94 * np.eye(3), plant), T=12, seeds=range(2)
    )
    assert runs["K"].shape[-2:] == (2, 3)
    assert settles_within(runs) < 8


def test_rollouts_keep_a_formation_behind_a_moving_leader():
    bd = diagrams.formation(
        plant=blocks.DoubleIntegrator(),
        leader=blocks.ConstantLeader(v=[0.3, 0.1]),
        controller=diagrams.NeuralMpc(),
        disturbance=None,
        period=0.01,
    )
    with pytest.raises(covey.ModelError, match="needs LinearAgents, but the plant is DoubleIntegrator"):
        covey.simulate(bd, T=10)
    bd.replace("controller.predictor", blocks.RolloutCost(paths=1))
    assert settles_within(covey.simulate(bd, T=10, record=["error"])) < 6


def test_one_seed_gives_one_result_however_long_the_run():
    first, longer, other = (covey.simulate(example(), T, seed=seed) for T, seed in ((3, 5), (4, 5), (3, 6)))
    assert first.equals(longer.isel(time=slice(301)))
    assert not first["K"].equals(other["K"])


def test_both_engines_make_the_same_first_plans():
    signals = ["K", "cost", "u", "mode", "controller.sampler.pool", SEARCH]
    ours, theirs = (
        covey.simulate(example(), T=0.06, seed=2, signals=signals, engine=name)
        for name in ("compiled", "bdsim")
    )
    for name in signals:
        assert_allclose(ours[name], theirs[name], rtol=1e-9, atol=1e-12)


def test_whole_runs_on_bdsims_engine_score_like_compiled_ones():
    theirs = scores(covey.simulate(example(), T=3.5, engine="bdsim"))
    for name, ours in scores(covey.sweep(example(), T=3.5, seeds=range(20))).items():
        assert abs(theirs[name] - ours.mean()) <= 3 * ours.std() + 1e-12, name


def test_every_search_trains_the_network():
    weights = covey.simulate(example(), T=2, dt=0.05, signals=["controller.network.weights"]).to_dataarray()[
        0
    ]
    assert np.diff(weights, axis=0).any(axis=1).all()


def test_the_gain_changes_only_in_a_search_and_searches_stop_below_lambda():
    signals = ["K", "u", "x", "mode", "controller.monitor.J", SEARCH]
    run = covey.simulate(example(), T=25, signals=signals)
    assert_array_equal(run[SEARCH], run["controller.monitor.J"].squeeze() >= 0.01)
    assert 30 < run[SEARCH][::5].sum() < 80
    changed = 1 + np.flatnonzero(run["K"].diff("time").any(["input", "state"]))
    assert (changed % 5 == 0).all()
    assert run[SEARCH][changed].all()
    law = -np.einsum("tij,tjs,ts->ti", H[run["mode"]], run["x"], run["K"][:, 0])
    assert_allclose(run["u"][..., 0], law.clip(-5, 5), atol=1e-12)
    assert covey.simulate(example(stop=0), T=5, signals=signals)[SEARCH].all()


class Broken(blocks.FitNet):
    def value(self, layers, x, context):
        return super().value(layers, x, context) * jnp.nan


class Bowl(blocks.PredictorBlock):
    """Likes K = (4, 2), and overflows wherever the position gain is below 3, or always."""

    always = covey.parameter(0.0, "1 to overflow for every gain")

    def cost(self, K, now):
        return jnp.where((K[0, 0] < 3) | (self.always > 0), jnp.nan, 1 + ((K - np.array([4, 2])) ** 2).sum())


def test_neither_a_failed_fit_nor_an_overflow_reaches_the_plant():
    bd = example(Broken(), predictor=Bowl(), umax=100, K0=[0.5, 0.25])
    K = covey.simulate(bd, T=3)["K"][:, 0]
    assert K[:, 0].min() >= 3
    assert_allclose(K[-1], [4, 2], atol=0.15)
    assert (covey.simulate(bd, T=3, params={"controller.predictor.always": 1})["K"] == [0.5, 0.25]).all()


def test_a_modifier_equals_rebuilding_with_that_preset():
    changed = example(umax=7).set({"controller.r": 2, "controller.preset": "fast"})["controller"]
    assert (changed.horizon, changed.umax, changed.r, changed.f) == (100, 7, 2, 30)
    assert repr(changed) == repr(diagrams.NeuralMpc(preset="fast", umax=7, r=2))


RING = covey.Graph(np.roll(np.eye(70), 1, 1), np.ones(70))
BAD = {
    "unknown network 'lstm'.*fitnet, feedforward, cascade, elman": lambda: example("lstm"),
    "default, fast, frugal, published": lambda: example(preset="slow"),
    "net cannot be None": lambda: example(None, "published"),
    r"K0 must have shape \(1, 2\)": lambda: example(K0=[1, 2, 3]),
    "umax: expected above 0": lambda: example(umax=0),
    "Kmax must be finite": lambda: example(Kmax=np.inf),
    "up to 5 entries, but K has 8": lambda: example(preset="published", per_agent=True),
    "up to 128 states, but this has 140": lambda: diagrams.switching_consensus(RING),
    "to fit its model": lambda: example(
        predictor=blocks.ExpectedCost(model=blocks.LinearAgents(A, np.eye(2)))
    ),
    "within the horizon": lambda: diagrams.switching_consensus(controller=diagrams.DeadlineMpc(9)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_before_the_run(message):
    with pytest.raises(covey.ModelError, match=message):
        covey.simulate(BAD[message](), T=1)


def test_the_reproduction_writes_its_figures_and_tables(tmp_path, capsys):
    reproduce(tmp_path, net="elman", seeds=3, duration=10)
    figures = {"fig01-controller", "fig07-graphs", "fig10-elman", "gain-and-mode-elman", "comparison"}
    assert {path.stem for path in tmp_path.glob("*.png")} == figures
    assert "search without network" in capsys.readouterr().out
    printed = float((tmp_path / "table3.csv").read_text().splitlines()[1].split(",")[2])
    x = covey.load(tmp_path / "runs-elman.nc")["x"].values[:, :, 0, 0]
    assert printed == pytest.approx(np.median(((x - x[:, -1:]) ** 2).mean(axis=1)))
