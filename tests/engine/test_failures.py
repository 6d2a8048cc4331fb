import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import Decay, Sine, diagram

import covey
from covey import diagrams


class Equation(covey.ContinuousBlock):
    outputs = states = {"y": "solution"}
    rate = covey.option(description="ẏ as a function of y")

    def initial(self):
        return 1.0

    def derivative(self, y):
        return self.rate(y)


class Root(covey.FunctionBlock):
    inputs, outputs = {"u": "any"}, {"y": "its root"}

    def observe(self, u):
        return jnp.sqrt(u)


def failure_of(bd, T, **options):
    with pytest.raises(covey.SimulationError) as caught:
        covey.simulate(bd, T, **options)
    error = caught.value
    assert f"t = {error.time:.6g} s in {error.block}" in str(error)
    assert all(np.isfinite(signal).all() for signal in error.run.values())
    return error


def test_an_escape_in_finite_time_gives_the_time_the_block_and_the_run_so_far():
    error = failure_of(diagram(calm=Decay(), wild=Equation(lambda y: y**2)), 2)
    assert (error.block, error.time) == ("wild", pytest.approx(1, abs=1e-3))
    assert_allclose(error.run["wild"][:90], 1 / (1 - error.run.time[:90]), rtol=1e-4)


def test_nan_in_a_rate():
    error = failure_of(diagram(calm=Decay(), wild=Equation(lambda y: -1 - 0 * jnp.sqrt(y))), 2)
    assert (error.block, error.time) == ("wild", pytest.approx(1, abs=1e-3))
    assert "diverged" in str(error)


def test_nan_in_a_signal_that_feeds_no_state():
    error = failure_of(diagram(wave=Sine(), root=(Root(), {"u": "wave"})), 5)
    assert (error.block, error.time, error.run.sizes["time"]) == ("root", pytest.approx(3.15), 315)


def test_a_sampled_state_that_overflows():
    error = failure_of(diagram(calm=Decay(clock=0.1), wild=Decay(rate=-90, clock=0.1)), 20)
    assert (error.block, error.time) == ("wild", pytest.approx(10, abs=0.11))


def test_chatter_across_a_switch_stops_as_a_stall():
    error = failure_of(diagram(calm=Decay(), wild=Equation(lambda y: jnp.where(y > 0, -0.7, 1.3))), 100)
    assert (error.block, error.time) == ("wild", pytest.approx(1 / 0.7, abs=3))
    assert "stalled" in str(error)


def test_arms_with_negative_feedback_gains_stop():
    error = failure_of(diagrams.formation(), 30, params={"controller.k3": -380})
    assert error.time < 1


def test_output_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(covey.ModelError, match=r"needs [\d,.]+ GiB.*larger dt"):
        covey.simulate(diagram(a=Decay()), 1e6, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"T": -1}, "T: expected one positive number"),
        ({"T": np.inf}, "T: expected finite"),
        ({"dt": 2}, "longer than the run"),
        ({"seed": -1}, "seed: expected a whole number"),
        ({"rtol": 0}, "rtol: expected a positive number"),
        ({"engine": "jax"}, "unknown engine"),
        ({"record": ["a.z"]}, "unknown signal 'a.z'. Did you mean 'a.[uy]'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(covey.ModelError, match=message):
        covey.simulate(diagram(a=Decay()), **{"T": 1} | arguments)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_ends_a_run_that_would_take_days():
    script = """
import covey, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
bd = covey.diagrams.formation()
covey.simulate(bd, 1)
print(flush=True)
covey.simulate(bd, 1e7, 1e5, max_step=1e-3)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)
        child.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            child.kill()


@pytest.mark.parametrize(("T", "dt"), [(1e300, 0.01), (1e300, 1e-300), (1, 1e-19)])
def test_a_run_of_countless_samples_is_refused(T, dt):
    with pytest.raises(covey.ModelError, match="too many samples"):
        covey.simulate(diagram(a=Decay()), T, dt)
