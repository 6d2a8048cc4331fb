import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, driven, loop, refused

import covey
from covey import blocks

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
