import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from small import Decay, Sine, diagram, traced_loop

import covey
from covey import blocks, diagrams
from covey.engine.identity import jaxprs
from covey.simulation import Job, run_settings
from covey.solvers.krylov import colour
from covey.solvers.method import Task
from covey.solvers.rosenbrock import B_EMBEDDED, B


@jax.custom_jvp
def with_slope(y, slope):
    return y


with_slope.defjvp(lambda primals, tangents: (primals[0], primals[1] * tangents[0]))


class Riccati(covey.ContinuousBlock):
    """ẏ = −y² cos t, so y = 1/(1 + sin t). The solver sees its Jacobian times `slope`."""

    outputs = states = {"y": "solution"}
    slope = covey.parameter(1.0, "factor on the Jacobian")

    def initial(self):
        return 1.0

    def derivative(self, t, y):
        return -(with_slope(y, self.slope) ** 2) * jnp.cos(t)


def errors_of_fixed_steps(method, slope, steps):
    """Of the solution at t = 1, of its embedded estimate, and of the interpolant within the first step."""
    bd, h = diagram(a=Riccati(slope)), 1 / steps
    runner = Job(bd, None, settings := run_settings(bd, 1), solver=method).runner
    carry = runner.program.start(runner.values, settings, runner.variant)
    control = runner.program.stepping(runner.values, settings, carry, runner.variant).control
    start, fresh = control.ode.pack(carry.x), jnp.asarray(True)
    workspace = control.first(start, carry.memory).workspace

    def step(y, t):
        task = Task(t, t + h, y, carry.memory, workspace, jnp.ones(1), 1.0, fresh, fresh, fresh)
        attempt = control.method.attempt(task)
        return attempt.y, (attempt.error[0], attempt.at(t + h / 3)[0])

    y, (estimates, within) = jax.lax.scan(step, start, jnp.arange(steps) * h)
    return np.abs([y[0][0] - 1 / (1 + np.sin(1)), estimates[0, 0], within[0, 0] - 1 / (1 + np.sin(h / 3))])


@pytest.mark.parametrize("slope", [1.0, -0.7], ids=["exact Jacobian", "wrong Jacobian"])
def test_the_order_is_three_with_any_jacobian(slope):
    coarse, fine = (errors_of_fixed_steps("ROS34PW2", slope, steps) for steps in (128, 256))
    assert_allclose(np.log2(coarse / fine), 3, atol=0.15)


def test_the_explicit_order_is_five():
    coarse, fine = (errors_of_fixed_steps("Tsit5", 1.0, steps) for steps in (40, 80))
    assert_allclose(np.log2(coarse / fine), 5, atol=0.35)


def test_the_weights_of_the_stiff_method_sum_to_one():
    assert [B.sum(), B_EMBEDDED.sum()] == pytest.approx([1, 1], abs=1e-15)


def forced(rate):
    return diagram(wave=Sine(rate), a=(Decay(rate, y0=0), {"u": "wave"}))


def forced_solution(rate, t):
    return rate * (rate * np.sin(t) - np.cos(t) + np.exp(-rate * t)) / (1 + rate**2)


def test_a_stiff_state_is_accurate_between_few_steps():
    run = covey.simulate(forced(1e7), 10)
    assert_allclose(run["a"], forced_solution(1e7, run.time), atol=5e-6)
    assert run.attrs["steps"] < 2000


def test_a_tighter_tolerance_is_more_accurate_and_dt_changes_nothing():
    runs = [covey.simulate(forced(3), 10, rtol=rtol, atol=1e-12) for rtol in (1e-4, 1e-6, 1e-8)]
    errors = [abs(run["a"] - forced_solution(3, run.time)).max() for run in runs]
    assert all(error < 3 * rtol for error, rtol in zip(errors, (1e-4, 1e-6, 1e-8), strict=True))
    # 100,001 samples fill the output buffer many times over.
    assert_allclose(covey.simulate(forced(3), 10, 1e-4, atol=1e-12)["a"][::100], runs[1]["a"], atol=1e-13)


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_accuracy_does_not_depend_on_units(scale):
    run = covey.simulate(forced(3), 10, params={"wave.amplitude": 3 * scale})
    assert_allclose(run["a"] / scale, forced_solution(3, run.time), atol=5e-6)


def test_a_duration_that_is_no_multiple_of_dt_ends_at_the_last_whole_sample():
    assert_allclose(covey.simulate(forced(3), 1, np.float32(0.3)).time, [0, 0.3, 0.6, 0.9], rtol=1e-15)


class MarkedSlow(Decay):
    slow = True


def test_a_wrong_slow_mark_costs_steps_and_no_accuracy():
    run = covey.simulate(diagram(wave=Sine(1e4), a=(MarkedSlow(1e4, y0=0), {"u": "wave"})), 2)
    assert_allclose(run["a"], forced_solution(1e4, run.time), atol=5e-6)
    assert run.attrs["steps"] > 2000


@pytest.mark.parametrize("solver", ["Tsit5", "kvaerno5"])
def test_diffrax_solvers_by_name_with_a_clock(solver):
    bd = diagram(plant=(Decay(), {"u": "control"}), control=(blocks.TeamGain(-2, clock=0.1), {"u": "plant"}))
    run = covey.simulate(bd, 1, 0.1, solver=solver)
    assert_allclose(run["plant"], (3 * np.exp(-0.1) - 2) ** np.arange(11), atol=3e-6)
    assert run.attrs["solver"] == solver.capitalize()


def test_an_unknown_solver_is_refused():
    with pytest.raises(covey.ModelError, match="Did you mean 'Tsit5'"):
        covey.simulate(forced(1), 1, solver="tsit")


def linear_team(graph, starts):
    plant, controller = blocks.DoubleIntegrator(p0=starts), blocks.ConsensusPD(2000, 500)
    return diagrams.formation(graph, np.zeros(graph.size), plant, controller, blocks.ConstantLeader(0), None)


@pytest.mark.parametrize("kind", ["random", "hub"])
def test_the_solver_for_large_teams_matches_the_matrix_exponential(kind):
    rng, N = np.random.default_rng(0), 80
    adjacency = np.eye(N, k=-1) + (rng.random((N, N)) < 0.03) * rng.random((N, N))
    adjacency[0] = 0.1 if kind == "hub" else adjacency[0]
    graph, starts = covey.Graph(adjacency, np.eye(N)[0]), rng.normal(size=N)
    run, H = covey.simulate(linear_team(graph, starts), 2, 0.5, solver="ROS34PW2"), graph.H.toarray()
    A = np.block([[0 * H, np.eye(N)], [-2000 * H, -500 * H]])
    assert_allclose(
        run["p"][..., 0], [linalg.expm(A * t)[:N, :N] @ starts for t in run.time.values], atol=2e-5
    )
    assert run.attrs["steps"] < 1500  # an explicit solver needs more for stability alone


def test_no_array_grows_with_the_square_of_the_team():
    N = 5000
    tracemalloc.start()
    bd = linear_team(covey.Graph(sparse.eye_array(N, k=-1), np.arange(N) % 2 == 0), np.sin(np.arange(N)))
    run = covey.simulate(bd, 0.002, 0.001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run["p"].shape == (3, N, 1)
    assert peak < N * N * 4
    settings = run_settings(bd, 1)
    traced = traced_loop(Job(bd, None, settings, solver="ROS34PW2").runner, settings)
    assert max(v.aval.size for jaxpr in jaxprs(traced) for eqn in jaxpr.eqns for v in eqn.outvars) < 100 * N


def test_neighbours_on_a_ring_get_different_colours_out_of_three():
    ring = covey.Graph(sparse.eye_array(500, k=-1) + sparse.eye_array(500, k=499), np.ones(500))
    colours = np.asarray(colour(ring.links))
    assert (colours != np.roll(colours, 1)).all()
    assert colours.max() <= 2


def test_one_restless_agent_is_not_lost_among_thousands():
    N = 10_000
    stiffness = np.where(np.arange(N) == 7, 400.0, 0.0)
    graph = covey.Graph(sparse.csr_array((N, N)), np.ones(N))
    plant, controller = blocks.DoubleIntegrator(p0=np.ones(N)), blocks.ConsensusPD(stiffness, 0)
    bd = diagrams.formation(graph, np.zeros(N), plant, controller, blocks.ConstantLeader(0), None)
    run = covey.simulate(bd, 0.5, 0.05, signals=["p"])
    assert_allclose(run["p"][:, 7, 0], np.cos(20 * run.time), atol=1e-4)  # an RMS alone gives 2e-4
