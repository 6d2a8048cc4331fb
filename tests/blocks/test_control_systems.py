import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, driven, loop, refused

import covey
from covey import blocks, diagrams

s = control.tf("s")
G, K = 2 / (s * (s + 1)), (3 * s + 2) / (0.1 * s + 1)
STEPS = np.array([[1.0, -2], [3, 0.5]])


@pytest.mark.parametrize(
    "system",
    [
        K,
        control.ss(G),
        control.tf(3, 1),
        control.c2d(K, 0.1),
        control.tf([[[1], [1, 0]]], [[[1, 2], [1, 3]]]),
    ],
    ids=["proper", "strictly proper", "static", "discrete", "two inputs"],
)
def test_each_agent_has_the_systems_step_response(simulate, system):
    run = simulate(driven(blocks.TeamSystem(system), 2, u=STEPS), 1, 0.1, max_step=1)
    steps = [control.step_response(system[0, j], run.time.values).outputs for j in range(system.ninputs)]
    expected = np.multiply.outer(*steps, STEPS) if len(steps) == 1 else (STEPS @ steps).T[..., None]
    assert_allclose(run["block"], expected, atol=3e-4)


@pytest.mark.parametrize("dt", [0, 0.05])
def test_a_loop_of_systems_matches_python_controls_feedback(dt):
    plant, controller = (control.c2d(system, dt) if dt else system for system in (G, K))
    bd = loop(
        plant=plant,
        controller=controller,
        leader=blocks.ConstantLeader([1, -2]),
    )
    run = covey.simulate(bd, 2, 0.05)
    closed = control.feedback(plant * controller)
    for agent, system in enumerate([closed, closed * closed]):
        step = control.step_response(system, run.time.values).outputs
        assert_allclose(run["p"][:, agent], np.outer(step, [1, -2]), atol=2e-5)


def test_a_plant_starts_at_rest_at_p0_and_gives_its_velocity():
    plant = blocks.SystemPlant(G / (s + 3), p0=STEPS, order=3)
    rates, x = at_start(driven(plant, 2, u=0), "block")
    assert_allclose(x, np.hstack([STEPS, 0 * STEPS, 0 * STEPS]), atol=1e-13)
    assert_allclose(rates["block"], 0, atol=1e-13)


def test_a_state_output_and_a_static_gain_equal_the_blocks_written_out():
    mass = control.ss([[0, 1], [0, 0]], [[0], [1]], np.eye(2), 0)
    gain = blocks.SystemController(control.ss([], [], [], [[4, 3]]))
    systems = loop(plant=blocks.SystemPlant(mass, p0=STEPS, v0=1), controller=gain)
    written = loop(plant=blocks.DoubleIntegrator(STEPS, 1), controller=blocks.ConsensusPD(4, 3))
    for signal in ("x", "u"):
        assert_allclose(at_start(systems, signal)[1], at_start(written, signal)[1], atol=1e-13)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("expected a control.StateSpace", lambda: {"plant": blocks.SystemPlant([1, 2])}),
        ("no more zeros than poles", lambda: {"controller": blocks.SystemController(s + 1)}),
        ("an order of 2 at most, not 3", lambda: {"plant": blocks.SystemPlant(G, order=3)}),
        (
            "dt = 0.1 s, but its clock",
            lambda: {"controller": blocks.SystemController(control.c2d(K, 0.1), clock=0.2)},
        ),
        ("give it clock=", lambda: {"controller": blocks.SystemController(control.tf(1, [1, 0], True))}),
        (
            "3 inputs for 1 outputs",
            lambda: {"controller": blocks.SystemController(control.ss([], [], [], [[1] * 3]))},
        ),
        ("do not fit together", lambda: {"controller": blocks.SystemController(K, A=np.eye(3))}),
        (
            "algebraic loop: .*plant",
            lambda: {"plant": blocks.SystemPlant(K), "controller": blocks.ConsensusPD(1, 0)},
        ),
    ],
)
def test_systems_that_do_not_fit_are_refused(message, changes):
    refused(message, lambda: loop(**changes()))


def entries(*rows):
    return control.combine_tf([list(row) for row in rows])


@pytest.mark.parametrize(
    ("system", "states"),
    [
        (entries([1 / (s**2 - 1)], [s / (s**2 - 1)]), 2),
        (entries([1 / s**3], [1 / s**2], [1 / s]), 3),
        (entries([1 / (s - 1), 2 / (s - 1)], [3 / (s - 1), 6 / (s - 1)]), 1),
        (entries([1 / (s - 1), 2 / (s - 1)], [3 / (s - 1), 7 / (s - 1)]), 2),
        (entries([1 / (s - 0.3), 0 * s], [1 / ((s - 0.3) * (s + 0.7)), (s + 1) / (s + 2)]), 3),
        (entries([1 / (s + 1), 1e-12 / (s + 2)]), 2),
        (entries([1e9 / (s * (s + 1e5))], [1e-3 / (s + 1e5)]), 2),
        (entries([(s + 2e-3) / (s + 1e-3) / (s + 1e3)], [1 / (s + 1e3)]), 2),
        ((s - 0.1) / ((s - 0.1) * (s + 3)), 1),
        ((s + 1) / (s + 1), 0),
    ],
)
def test_a_transfer_matrix_has_as_many_states_as_its_mcmillan_degree(system, states):
    block = blocks.TeamSystem(system)
    assert len(block.A) == states
    realised = control.ss(block.A, block.B, block.C, 0 if block.D is None else block.D)
    for point in 0.01j, 2j, 300j:
        assert_allclose(realised(point), system(point), rtol=1e-7, atol=1e-15 * np.abs(system(point)).max())


def test_a_slow_mode_is_not_lost_beside_a_far_faster_one():
    block = blocks.TeamSystem(entries([(s + 2e-6) / (s + 1e-6) / (s + 1e6)], [1 / (s + 1e6)]))
    assert_allclose(-block.C @ np.linalg.solve(block.A, block.B), [[2e-6], [1e-6]], rtol=1e-7)


def test_a_fast_sampled_transfer_matrix_keeps_each_state_once():
    position, velocity = (control.c2d(part / (s**2 - 1), 1e-3) for part in (1, s))
    assert len(blocks.TeamSystem(entries([position], [velocity])).A) == 2
    assert len(blocks.TeamSystem(control.c2d((s + 1) * (s + 3) / (s + 2) ** 3, 1e-4)).A) == 3


def test_an_unstable_transfer_matrix_in_a_loop_equals_its_state_space_form():
    def error(system):
        bd = diagrams.formation(plant=blocks.SystemPlant(system), controller=blocks.ConsensusPD(40, 20))
        return covey.simulate(bd, 60, 1)["e"][-1]

    wanted = error(control.ss([[0, 1], [1, 0]], [[0], [1]], np.eye(2), 0))
    assert_allclose(error(entries([1 / (s**2 - 1)], [s / (s**2 - 1)])), wanted, atol=1e-4)


@pytest.mark.parametrize("start", [0, 1e-9])
def test_tiny_coefficients_of_a_fast_sampled_system_survive(start):
    dt = 1e-5
    triple_integrator = control.tf(np.array([1, 4, 1]) * dt**3 / 6, [1, -3, 3, -1], dt)
    run = covey.simulate(driven(blocks.SystemPlant(triple_integrator, p0=[start]), 1, u=1), 100 * dt, 10 * dt)
    assert_allclose(run["block"].squeeze() - start, run["time"] ** 3 / 6, rtol=1e-6, atol=1e-20)
