import pickle

import control
import jax.numpy as jnp
import numpy as np
import pytest
from linear_teams import assert_same_poles, double_integrators, pd_matrix
from numpy.testing import assert_allclose
from scipy import linalg
from small import Decay, Sine, diagram

import covey
from covey import analysis, blocks, diagrams

pytestmark = pytest.mark.filterwarnings("error::covey.analysis.NoEquilibriumWarning")


class Pendulum(covey.ContinuousBlock):
    inputs = {"u": "torque"}
    outputs = {"angle": "from hanging down"}
    states = {"angle": "from hanging down", "rate": "its rate"}

    def initial(self):
        return 0.3, 0.0

    def derivative(self, angle, rate, u):
        return rate, u - 9 * jnp.sin(angle) - 0.5 * rate


def pendulum():
    bd = covey.Diagram()
    bd.add("torque", bd.CONSTANT(0.0))
    bd.add("pendulum", Pendulum(), u="torque")
    return bd


def test_the_formation_example_has_the_reference_poles():
    system = analysis.linearize(diagrams.formation())
    assert isinstance(system, control.StateSpace)
    assert (system.nstates, system.ninputs, system.noutputs) == (30, 10, 20)
    assert_allclose(np.sort(system.poles().real)[[0, -1]], [-5049.65645, -3.87954776], rtol=2e-9)
    assert {"plant_p[0]", "controller_integrator_y[9]"} <= set(system.state_labels)
    assert system.point.holds
    assert_allclose(system.point.signals["error"], 0, atol=1e-12)
    q1, q2 = system.point.states["plant.p"].T
    gravity = 9.8 * np.c_[2.5 * np.cos(q1) + 1.7 * np.cos(q1 + q2), 1.7 * np.cos(q1 + q2)]
    assert_allclose(system.point.states["controller.integrator.y"], gravity, atol=1e-8)


def test_heavier_arms_have_the_reference_unstable_pole():
    poles = analysis.poles(diagrams.formation(), params={"plant.m1": 4, "plant.m2": 8.5})
    assert poles.real.max() == pytest.approx(0.5620381, abs=1e-7)


def test_the_formation_matches_a_model_joined_by_hand():
    bd = diagrams.formation()
    ours = analysis.linearize(bd, "u", "p")

    def arm(q1, q2):
        M = [[4.2 + 3.4 * np.cos(q2), 1.7 + 1.7 * np.cos(q2)], [1.7 + 1.7 * np.cos(q2), 1.7]]
        both = 9.8 * 1.7 * np.sin(q1 + q2)
        return np.linalg.inv(M), np.array([[9.8 * 2.5 * np.sin(q1) + both, both], [both, both]])

    angles = 2 * np.pi * np.arange(5) / 5
    arms = [arm(1 - np.sin(angle), np.cos(angle) - 1) for angle in angles]
    inverse, pull = (linalg.block_diag(*parts) for parts in zip(*arms, strict=True))
    same, H = np.eye(10), np.kron(bd.graph.H.toarray(), np.eye(2))

    def named(*names):
        return [f"{name}[{i}]" for name in names for i in range(10)]

    A, B = np.block([[0 * same, same], [inverse @ pull, 0 * same]]), np.r_[0 * same, inverse]
    parts = [
        control.ss(A, np.c_[B, B], np.eye(20), 0, inputs=named("u", "push"), outputs=named("p", "v")),
        control.ss([], [], [], np.c_[4 * H, H], inputs=named("p", "v"), outputs=named("zeta")),
        control.ss(0 * same, same, -382 * 37.5 * same, -382 * same, inputs=named("zeta"), outputs=named("u")),
    ]
    by_hand = control.interconnect(parts, inplist=named("push"), outlist=named("p"))
    for s in (0.1j, 3j, 40j, 2000j):
        assert_allclose(ours(s), by_hand(s), atol=1e-9 * np.abs(by_hand(s)).max())


def test_a_small_push_on_the_arms_gives_the_linear_response():
    bd = diagrams.formation(
        controller=diagrams.NeuralRise(network=None),
        leader=blocks.ConstantLeader([1, -1], 0),
        disturbance=blocks.SinusoidalDisturbance([0, 0], frequency=5),
    )
    system = analysis.linearize(bd, "w", "p")
    resting = system.point.states
    start = {"plant.p0": resting["plant.p"], "controller.integrator.x0": resting["controller.integrator.y"]}
    run = covey.simulate(
        bd, 2, 0.001, params=start | {"disturbance.amplitude": [0.1, 0]}, rtol=1e-10, atol=1e-12
    )
    moved = (run["p"] - resting["plant.p"]).values.reshape(-1, 10)
    push = [0.1 * np.sin(5 * run.time.values), 0 * run.time.values]
    linear = control.forced_response(system, run.time.values, push).outputs.T
    assert np.abs(linear).max() > 1e-5
    assert_allclose(moved, linear, atol=2e-3 * np.abs(linear).max())


def test_the_leader_and_the_weights_vary_when_asked_for():
    bd = diagrams.formation()
    with pytest.warns(analysis.NoEquilibriumWarning):
        system = analysis.linearize(bd, include="leader", at=0)
    assert_same_poles(np.linalg.eigvals(system.A[:4, :4]), [1j, -1j, 1j, -1j])  # Van der Pol at |p| = 1
    assert system.nstates == 34
    assert analysis.linearize(bd, [], [], include="controller").nstates == 30 + 5 + 5 * (110 + 242 + 46)


def test_a_sign_has_the_stated_slope():
    bd = diagrams.formation()
    stated = analysis.linearize(bd, hold={"kappa": 2}, slopes={"controller.sign": 500})
    assert_allclose(
        stated.A, analysis.linearize(bd, params={"controller.k2": 37.5 + 1000 / 382}).A, atol=1e-7
    )
    assert_allclose(analysis.linearize(bd, hold={"kappa": 2}).A, analysis.linearize(bd).A, atol=1e-7)


def test_a_dead_zone_is_flat_inside_unless_a_slope_is_stated():
    bd = diagram(a=(Decay(y0=0), {"u": "zone"}), zone=(blocks.DeadZone(0.1), {"u": "a"}))
    assert_allclose(analysis.poles(bd), -1)
    assert_allclose(analysis.poles(bd, slopes={"zone": 0.25}), -0.75)
    assert analysis.stability(bd, slopes={"zone": 1}).verdict == "marginal"


def test_a_plain_diagram_is_linearised_at_its_equilibrium_from_its_sources():
    system = analysis.linearize(pendulum(), outputs=["pendulum.angle", "pendulum.rate", "torque"])
    assert system.input_labels == ["torque"]
    assert_allclose(system(2j).ravel(), [1 / (5 + 1j), 2j / (5 + 1j), 1], rtol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(system.point)).residual, 0, atol=1e-10)


def test_trim_meets_a_target_with_a_free_signal():
    bd = pendulum()
    point = analysis.trim(bd, targets={"pendulum.angle": 2.5}, free="torque")
    assert point.added["torque.0"] == pytest.approx(9 * np.sin(2.5))
    assert_same_poles(analysis.poles(bd, at=point), np.roots([1, 0.5, 9 * np.cos(2.5)]))
    assert analysis.trim(bd, guess={"pendulum.angle": 3}).states["pendulum.angle"] == pytest.approx(np.pi)


def test_a_time_of_a_run_is_reported_with_its_residual():
    bd = pendulum()
    run = covey.simulate(bd, 0.7, signals=["pendulum.angle", "pendulum.rate"]).isel(time=-1)
    with pytest.warns(analysis.NoEquilibriumWarning, match=r"residual is 1\.\d+, the rate of pendulum.rate"):
        system = analysis.linearize(bd, at=0.7)
    assert system.A[1, 0] == pytest.approx(-9 * np.cos(float(run["pendulum.angle"])), rel=1e-6)
    assert not system.point.holds


def test_a_trim_that_fails_says_so():
    with pytest.raises(analysis.TrimFailed, match=r"no equilibrium: pendulum\.rate still changes by"):
        analysis.linearize(pendulum(), params={"torque.value": 10.0})


def test_pd_control_cannot_hold_the_arms_in_exact_formation():
    bd = diagrams.formation(controller=blocks.ConsensusPD(1500, 380))
    with pytest.warns(analysis.NoEquilibriumWarning, match=r"residual is an input of 37\.8"):
        analysis.linearize(bd)
    point = analysis.trim(bd)
    assert point.holds
    assert np.abs(point.signals["error"]).max() > 0.01
    assert analysis.stability(bd, at=point).verdict == "stable"


def test_a_gain_that_changes_with_time_is_refused_unless_a_time_is_named():
    bd = diagram(
        a=(Decay(y0=0), {"u": "product"}),
        wave=Sine(),
        product=(blocks.TeamProduct(), {"u1": "a", "u2": "wave"}),
    )
    with pytest.raises(analysis.NotTimeInvariant, match=r"slopes of a\.y change with time"):
        analysis.linearize(bd)
    assert_allclose(analysis.poles(bd, at=1), np.sin(1) - 1)


def test_a_large_team_is_differentiated_and_split_exactly():
    graph = covey.Graph.random(60, np.arange(60) % 4 == 0, directed=True)
    bd, H = double_integrators(graph), graph.H.toarray()
    system = analysis.linearize(bd, "u", "coupled")
    assert_allclose(system.A, pd_matrix(H, 1, 2), atol=1e-14)
    assert_allclose(system.C[::2], np.c_[H, 0 * H], atol=1e-14)
    assert_same_poles(system.poles(), np.linalg.eigvals(system.A), 1e-4)
    gains = np.linspace(1, 2, 60)
    unlike = analysis.poles(bd, params={"controller.kp": gains})
    assert_same_poles(unlike, np.linalg.eigvals(pd_matrix(H, gains[:, None], 2)), 1e-4)


def test_the_repeated_poles_of_a_long_chain_stay_exact():
    poles = analysis.poles(double_integrators(covey.Graph.path(300, {1: 1}, directed=True), 2, 3))
    assert_allclose(poles, np.repeat([-2, -1], 300), atol=1e-12)


class Centre(covey.FunctionBlock):
    """Every agent reacts to the mean of all, whatever the graph."""

    inputs = {"error": "each agent's error"}
    outputs = {"u": "control input"}

    def observe(self, error):
        return -(error + error.mean(axis=0)).sum(axis=1, keepdims=True)


def test_a_controller_that_ignores_the_graph_is_still_exact():
    bd = double_integrators(covey.Graph.path(40, {1: 1})).replace("controller", Centre())
    assert_allclose(analysis.linearize(bd).A, pd_matrix(np.eye(40) + 1 / 40, 1, 1), atol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": "torqe"}, "Did you mean 'torque'"),
        ({"inputs": "pendulum.rate"}, "is a state"),
        ({"at": -1}, "at: expected a time"),
        ({"at": "start"}, "at: expected a time"),
        ({"at": {"pendulum.speed": 1}}, "unknown state"),
        ({"at": {"pendulum.rate": [1, 2]}}, r"got shape \(2,\)"),
        ({"include": "leader"}, "unknown block"),
        ({"slopes": {"pendulum": 1}}, "one input and no state"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(covey.ModelError, match=message):
        analysis.linearize(pendulum(), **arguments)
