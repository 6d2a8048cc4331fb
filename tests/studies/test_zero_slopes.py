"""A slope of zero is an answer only where it is the truth."""

import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import PATH_H, on_a_path, pd_matrix
from odes import by_exponential
from small import Decay, diagram

import covey
from covey import blocks, metrics


class Apply(covey.FunctionBlock):
    inputs, outputs = {"u": "any signal"}, {"y": "a function of it"}
    function = covey.option(None, "that function")

    def observe(self, u):
        return self.function(u)


def relay(u):
    return jnp.where(u > 0.5, 1.0, 0.0)


def through(function, rate=1.0):
    """a = exp(−rate·t), and b = ∫ function(a) dt."""
    return diagram(a=Decay(rate), f=(Apply(function), {"u": "a"}), b=(Decay(rate=0, y0=0), {"u": "f"}))


def time_above(run, level=0.5):
    """ln 2 / rate, in whole samples."""
    return 0.01 * (run["a"] > level).sum()


def end(name):
    return lambda run: run[name][-1]


@pytest.mark.parametrize(
    "metric",
    [
        time_above,
        lambda run: 1.0 * (run["a"].max() > 1e6),
        lambda run: jnp.argmin(abs(run["a"].data - 0.5)),
        lambda run: jnp.round(10 * run["a"].data).sum(),
        lambda run: 1.0 if run["a"][-1] > 0.35 else 0.0,
    ],
    ids=["count", "far threshold", "index", "rounded", "branch"],
)
def test_gradient_refuses_a_step_function_of_the_run(metric):
    with pytest.raises(covey.ModelError, match=r"changes with a\.rate in steps"):
        covey.gradient(diagram(a=Decay()), 1, metric=metric, wrt="a.rate")


def test_gradient_reports_a_parameter_that_acts_through_a_quantiser_alone():
    bd = through(lambda u: jnp.round(8 * u))
    with pytest.raises(covey.ModelError, match=r"with a\.rate and a\.y0 in steps"):
        covey.gradient(bd, 1, metric=end("b"), wrt=["a.rate", "a.y0"])
    with pytest.warns(RuntimeWarning, match=r"with a\.rate in steps"):
        assert covey.gradient(bd, 1, metric=end("b"), wrt=["a.rate", "b.y0"]).slopes["b.y0"] == pytest.approx(
            1
        )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("metric", "wrt"),
    [
        (end("a"), ["b.rate", "b.y0"]),
        (lambda run: (run["a"][0] - 1) ** 2, ["a.y0"]),
        (lambda run: jnp.where(run["a"].data > 1.05, run["a"].data - 1.05, 0).sum(), ["a.y0"]),
        (lambda run: run["a"][0].clip(1.2, 1.4), ["a.y0"]),
    ],
    ids=["no influence", "at the optimum", "idle hinge", "ramp between two levels"],
)
def test_a_true_zero_is_an_answer(metric, wrt):
    slopes = covey.gradient(diagram(a=Decay(), b=Decay(30)), 1, metric=metric, wrt=wrt).slopes
    assert slopes == dict.fromkeys(wrt, 0)


def test_tuning_shortens_a_settling_time():
    tuned = covey.tune(
        on_a_path(blocks.DoubleIntegrator(p0=[1, 2, 3]), blocks.ConsensusPD(2, 2)),
        20,
        objective=lambda run: metrics.consensus_time(run).max(),
        record=["error"],
        bounds={"controller.kp": (0.5, 20), "controller.kd": (0.5, 20)},
        evaluations=30,
    )
    t = np.arange(2001) * 0.01
    errors = by_exponential(pd_matrix(PATH_H, *tuned.params.values()), [1, 2, 3, 0, 0, 0], t)
    assert tuned.objective == pytest.approx(t[abs(errors).max(axis=1) > 0.05][-1] + 0.01)
    assert (tuned.method, tuned.objective < 5) == ("search", True)


def tuned_rate(objective, bd=None, **options):
    tuned = covey.tune(
        bd or diagram(a=Decay()), 1, objective=objective, bounds={"a.rate": (0.01, 50)}, **options
    )
    return tuned.method, tuned.params["a.rate"]


def test_a_metric_with_steps_in_one_part_is_searched():
    """The smooth part alone would lower the rate. ln 2 / rate + rate / 10 is least at √(10 ln 2)."""
    found = tuned_rate(lambda run: time_above(run) - np.log(run["a"][10]), evaluations=60)
    assert found == ("search", pytest.approx(np.sqrt(10 * np.log(2)), rel=0.2))


def test_a_constraint_with_steps_is_met_from_a_plateau():
    constraints = {"slow": (time_above, 0.205)}
    found = tuned_rate(
        lambda run: -run["a"][10], diagram(a=Decay(0.02)), constraints=constraints, evaluations=80
    )
    assert found == ("search", pytest.approx(np.log(2) / 0.2, rel=0.03))


@pytest.mark.parametrize("method", ["auto", "gradient", "search"])
def test_a_start_on_a_plateau_is_left(method):
    def miss(run):
        return abs(run["a"][10] - np.exp(-2)).clip(max=0.1)

    assert tuned_rate(miss, method=method, evaluations=60) == ("search", pytest.approx(20, rel=0.01))


def test_a_relay_that_hides_the_slope_is_searched():
    found = tuned_rate(lambda run: (run["b"][-1] - 0.2) ** 2, through(relay), evaluations=60)
    assert found == ("search", pytest.approx(np.log(2) / 0.2, rel=0.01))


def test_a_metric_in_numpy_is_searched():
    found = tuned_rate(lambda run: (run["a"].values[10] - np.exp(-0.3)) ** 2)
    assert found == ("search", pytest.approx(3, rel=0.01))


def test_a_hinge_and_xarrays_statistics_keep_their_gradients():
    def cost(run):
        miss = run["a"][10] - np.exp(-0.3)
        return miss.where(miss > 0, -2 * miss) ** 2 + 1e-9 * run["a"].std()

    assert tuned_rate(cost) == ("gradient", pytest.approx(3, rel=0.01))


@pytest.mark.parametrize("objective", [end("b"), lambda run: (run["b"] > 0.5).sum()], ids=["smooth", "count"])
def test_a_tuning_in_which_nothing_responds_is_refused(objective):
    with pytest.raises(covey.ModelError, match=r"does not respond to a\.rate: .* all 12 points"):
        tuned_rate(objective, diagram(a=Decay(), b=Decay()), evaluations=12)


def test_a_tuning_in_which_only_a_constraint_responds_meets_it_and_warns():
    with pytest.warns(RuntimeWarning, match="the objective does not respond"):
        _, rate = tuned_rate(lambda run: 0.0, constraints={"end": (end("a"), np.exp(-3))}, evaluations=20)
    assert rate >= 3
