"""A loop is algebraic only if an output on it depends at once on the input that the loop feeds."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import covey
from covey import analysis, blocks


class Mass(covey.ContinuousBlock):
    inputs = {"force": "the force"}
    outputs = {"speed": "the state", "acceleration": "its rate"}
    states = {"momentum": "mass times speed"}

    def initial(self):
        return 2.0

    def derivative(self, force):
        return force

    def observe(self, momentum, force):
        return momentum / 2, force / 2


def damped(mass, fed_back="speed", gain=-3, **options):
    bd = covey.Diagram()
    bd.add("mass", mass, force="damper", **options)
    bd.add("damper", blocks.TeamGain(gain), u=f"mass.{fed_back}")
    return bd


def test_a_speed_can_be_fed_back_beside_an_acceleration():
    run = covey.simulate(damped(Mass()), 2, signals=["mass.speed", "mass.acceleration"])
    speed = np.exp(-1.5 * run["time"].values)
    assert run["mass.speed"].values == pytest.approx(speed, abs=1e-4)
    assert run["mass.acceleration"].values == pytest.approx(-1.5 * speed, abs=1e-4)


def test_analysis_and_gradients_follow_the_same_schedule():
    bd = damped(Mass())
    assert analysis.poles(bd) == pytest.approx([-1.5])
    system = analysis.linearize(bd, "damper", "mass.acceleration")
    assert system(1j) == pytest.approx(0.5j / (1j + 1.5))
    _, slopes = covey.gradient(bd, T=1, metric=lambda run: run["mass.speed"].isel(time=-1), wrt=["damper.K"])
    assert slopes["damper.K"] == pytest.approx(0.5 * np.exp(-1.5), rel=1e-3)


def test_so_do_the_ticks():
    run = covey.simulate(damped(Mass(), clock=0.1), 1, 0.05, signals=["mass.speed", "mass.acceleration"])
    speed = 0.85 ** (np.arange(21) // 2)
    assert run["mass.speed"].values == pytest.approx(speed)
    assert run["mass.acceleration"].values == pytest.approx(-1.5 * speed)


def test_an_equation_may_need_its_input_in_a_shape_of_its_own():
    A, B = np.array([[0.0, 1, 0], [0, 0, 1], [-1, -2, -3]]), np.eye(3)[:, 1:]

    class Linear(Mass):
        def initial(self):
            return jnp.ones(3)

        def derivative(self, momentum, force):
            return A @ momentum + B @ force

        def observe(self, momentum, force):
            return momentum[1:], self.derivative(momentum, force)

    run = covey.simulate(damped(Linear()), 1, signals=["mass.acceleration"])
    closed = A - 3 * B @ B.T
    assert run["mass.acceleration"].values[-1] == pytest.approx(closed @ expm(closed) @ np.ones(3), abs=1e-4)


def test_a_signal_may_pass_through_one_block_several_times():
    class Relay(covey.FunctionBlock):
        inputs, outputs = dict.fromkeys("ab", ""), dict.fromkeys("xyz", "")

        def observe(self, t, a, b):
            return t, a + 1, 2 * b

    bd = covey.Diagram()
    bd.add("relay", Relay(), a="relay.x", b="relay.y")
    assert covey.simulate(bd, 1, 0.5, signals=["relay.z"])["relay.z"].values == pytest.approx([2, 3, 4])


def test_feeding_the_acceleration_back_is_an_algebraic_loop():
    with pytest.raises(covey.ModelError, match=r"algebraic loop: .*mass"):
        covey.simulate(damped(Mass(), "acceleration"), 1)


def test_an_output_is_not_a_state_for_having_its_name():
    class Offset(Mass):
        outputs = {"momentum": "more than the state", "acceleration": "a rate"}

        def observe(self, momentum, force):
            return momentum + force, force / 2

    with pytest.raises(covey.ModelError, match="algebraic loop"):
        covey.simulate(damped(Offset(), "momentum"), 1)


def test_bdsims_engine_refuses_it_by_name():
    with pytest.raises(covey.ModelError, match=r"On bdsim's engine, all outputs of mass \(Mass\)"):
        covey.simulate(damped(Mass()), 1, engine="bdsim")
