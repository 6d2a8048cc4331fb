import numpy as np
import paper
import pytest
from numpy.testing import assert_allclose
from small import Accumulate, Decay, Sine, diagram

import covey
from covey import blocks, diagrams, metrics
from covey.studies import adjoint


def finite_difference(bd, T, metric, path, value, direction=1.0, **options):
    step = 1e-4 * np.abs(value).max()
    ends = [covey.simulate(bd, T, params={path: value + s * direction}, **options) for s in (step, -step)]
    return float(metric(ends[0]) - metric(ends[1])) / (2 * step)


def last(run):
    return run["a"][-1]


def test_against_a_closed_form():
    value, slopes = covey.gradient(diagram(a=Decay(rate=2, y0=3)), 1, metric=last, wrt=["a.rate", "a.y0"])
    assert value == pytest.approx(3 / np.e**2, rel=1e-5)
    assert slopes == pytest.approx({"a.rate": -3 / np.e**2, "a.y0": 1 / np.e**2}, rel=1e-4)


def test_few_checkpoints_give_the_same_gradient(monkeypatch):
    def slope():
        return covey.gradient(
            diagram(a=Decay()), 4, 0.001, metric=lambda run: run["a"].sum(), wrt="a.rate"
        ).slopes

    plenty = slope()
    monkeypatch.setattr(adjoint, "CHECKPOINT_VALUES", 0)
    assert slope() == plenty
    t = np.arange(4001) * 0.001
    assert plenty["a.rate"] == pytest.approx(-(t * np.exp(-t)).sum(), rel=1e-4)


def test_through_ticks_and_a_switching_time():
    bd = diagram(0.1, wave=Sine(), total=(Accumulate(), {"u": "wave"}))
    bd.add("step", bd.STEP(T=0.33, on=2.0))
    bd.add("sum", blocks.TeamSum(), u1="total", u2="step")
    bd.add("a", Decay(), u="sum")
    slopes = covey.gradient(bd, 1, metric=last, wrt=["wave.amplitude", "step.T"]).slopes
    assert slopes["wave.amplitude"] == pytest.approx(
        finite_difference(bd, 1, last, "wave.amplitude", 1.0), rel=1e-4
    )
    assert slopes["step.T"] == pytest.approx(-2 * np.exp(-0.67), rel=1e-4)


def error(run):
    return metrics.afe(run).sel(time=slice(0.1, None)).mean()


def test_nn_rise_by_gains_masses_and_weights():
    bd, masses = paper.fast_learning().set({"plant.m2": [1.7] * 5}), np.full((5, 1), 1.7)
    wrt = ["controller.k1", "controller.k3", "controller.alpha", "plant.m2", "controller.weights"]
    slopes = covey.gradient(bd, 0.25, metric=error, wrt=wrt, rtol=1e-8).slopes
    for path, value in (("controller.k1", 4.0), ("controller.k3", 380.0), ("controller.alpha", 0.5)):
        assert slopes[path] == pytest.approx(
            finite_difference(bd, 0.25, error, path, value, rtol=1e-10), rel=0.02
        )
    along = finite_difference(bd, 0.25, error, "plant.m2", masses, np.eye(5)[:, 3:4], rtol=1e-10)
    assert slopes["plant.m2"][3] == pytest.approx(along, rel=0.02)
    assert [w.shape for w in slopes["controller.weights"]] == [(5, 11, 10), (5, 11, 22), (5, 23, 2)]


def test_through_the_solver_for_large_teams():
    graph = covey.Graph(np.eye(20, k=-1), np.arange(20) % 2 == 0)
    bd = diagrams.formation(graph, plant=blocks.DoubleIntegrator(), controller=blocks.ConsensusPD(400, 100))
    slope = covey.gradient(bd, 0.5, metric=error, wrt="controller.kp", rtol=1e-8).slopes["controller.kp"]
    assert slope == pytest.approx(
        finite_difference(bd, 0.5, error, "controller.kp", 400.0, rtol=1e-9), rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wrt": "a.rat"}, "Did you mean 'rate'"),
        ({"wrt": "a.clock"}, "no numbers to vary"),
        ({"metric": lambda run: run["a"]}, r"one number, but gave shape \(101,\)"),
        ({"metric": lambda run: run["a"].values[-1]}, "cannot be differentiated"),
        ({"metric": lambda run: 1j * last(run)}, "a complex one"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(covey.ModelError, match=message):
        covey.gradient(diagram(a=Decay()), 1, **{"metric": last, "wrt": "a.rate"} | arguments)


@pytest.mark.parametrize("method", ["auto", "search"])
def test_tune_stops_at_the_constraint_of_the_hardest_scenario(method):
    tuned = covey.tune(
        diagram(a=Decay()),
        1,
        objective=last,
        bounds={"a.rate": (0.1, 50)},
        constraints={"drop": (lambda run: run["a"][0] - run["a"][10], 0.5)},
        scenarios=[{"a.y0": 1}, {"a.y0": 2}],
        method=method,
    )
    assert tuned.method == ("gradient" if method == "auto" else "search")
    assert tuned.params["a.rate"] == pytest.approx(-10 * np.log(0.75), rel=2e-3)
    assert tuned.constraints["drop"] <= 0.5
    assert_allclose([tuned.start, tuned.objective], [1.5 / np.e, 1.5 * 0.75**10], rtol=5e-3)


def test_tune_searches_around_a_sign_and_past_runs_that_diverge():
    bd = diagram(a=(Decay(), {"u": "sign"}), wave=Sine(), sign=(blocks.TeamSign(), {"u": "wave"}))
    tuned = covey.tune(bd, 1, objective=lambda run: (last(run) - 0.5) ** 2, bounds={"a.rate": (-2000, 3)})
    assert tuned.method == "search"
    rate = tuned.params["a.rate"]
    assert np.exp(-rate) + (1 - np.exp(-rate)) / rate == pytest.approx(0.5, abs=0.03)


def test_tune_says_when_nothing_is_feasible():
    with pytest.raises(covey.ModelError, match=r"meets all constraints.*end ≥ 0\.135"):
        covey.tune(
            diagram(a=Decay()),
            1,
            objective=last,
            bounds={"a.rate": (1, 2)},
            constraints={"end": (last, 0.01)},
        )


@pytest.mark.parametrize("collect", [iter, lambda cases: dict(enumerate(cases))])
def test_scenarios_may_be_named_or_generated(collect):
    call = {"objective": last, "bounds": {"a.rate": (1, 2)}, "method": "search"}
    tuned = covey.tune(diagram(a=Decay()), 1, **call, scenarios=collect([{"a.y0": 1}, {"a.y0": 3}]))
    assert tuned.objective == pytest.approx(2 / np.e**2, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": [{"a.rate": 3}]}, "a.rate is tuned"),
        ({"scenarios": {"a.y0": 3}}, "a list of dicts"),
        ({"constraints": {"end": last}}, r"'end': expected \(metric, limit\)"),
        ({"constraints": [(last, 1)]}, "constraints: expected a dict"),
        ({"constraints": {"end": (last, np.nan)}}, "the limit of 'end'"),
        ({"evaluations": 0}, "at least 1"),
    ],
)
def test_bad_tunings_are_refused(arguments, message):
    with pytest.raises(covey.ModelError, match=message):
        covey.tune(diagram(a=Decay()), 1, objective=last, bounds={"a.rate": (1, 2)}, **arguments)


def test_by_the_gain_of_bdsims_pid():
    bd = diagram(wave=Sine())
    bd.add("pid", bd.PID(P=2.0, I=1.0))
    bd.add("a", Decay(), u="pid")
    bd.connect("a", "pid[0]")
    bd.connect("wave", "pid[1]")
    slope = covey.gradient(bd, 1, metric=last, wrt="pid.P", rtol=1e-8).slopes["pid.P"]
    assert slope == pytest.approx(finite_difference(bd, 1, last, "pid.P", 2.0, rtol=1e-10), rel=1e-4)
