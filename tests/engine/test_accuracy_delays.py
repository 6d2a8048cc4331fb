"""A delay returns its input, to the solver's tolerance."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import Decay, diagram

import covey
from covey import blocks, diagrams


class Wave(covey.SourceBlock):
    outputs = {"y": "a function of time"}
    shape = covey.option(None, "that function")

    def observe(self, t):
        return self.shape(t)


def delayed(source, delay, dt=0.001):
    """The times, the delayed signal and its integral. `source` makes a block for the diagram it is given."""
    bd = covey.Diagram()
    bd.add("source", source(bd))
    bd.add("late", diagrams.Delay(delay), u="source")
    bd.add("area", Decay(rate=0, y0=0), u="late.y")
    run = covey.simulate(bd, 3, dt, signals=["late.y", "area"])
    return run.time.values, run["late.y"].values.ravel(), run["area"].values.ravel()


@pytest.mark.parametrize(
    "step",
    [lambda bd: bd.STEP(T=1), lambda bd: Wave(lambda t: jnp.where(t < 1, 0.0, 1.0))],
    ids=["bdsim's", "own"],
)
def test_a_step_stays_a_step(step):
    t, y, area = delayed(step, 0.5004)
    assert_allclose(y, t > 1.5004, atol=1e-6)
    assert_allclose(area, np.maximum(0, t - 1.5004), atol=1e-6)


def test_a_square_wave_keeps_its_edges():
    t, y, area = delayed(lambda bd: Wave(lambda t: 1.0 * (t % 0.31 >= 0.2)), 0.7504)
    periods, phase = np.divmod(np.maximum(0, t - 0.7504), 0.31)
    assert_allclose(y, phase >= 0.2, atol=1e-6)
    assert_allclose(area, 0.11 * periods + np.maximum(0, phase - 0.2), atol=1e-6)


@pytest.mark.parametrize("dt", [0.001, 0.013])
def test_a_hum_stays_a_hum(dt):
    t, y, _ = delayed(lambda bd: bd.WAVEFORM("sine", freq=50), 0.2, dt)
    assert_allclose(y, np.sin(100 * np.pi * np.maximum(0, t - 0.2)), atol=1e-4)


def test_a_fast_transient_of_a_state_survives_a_long_delay():
    t, y, _ = delayed(lambda bd: Decay(rate=300), 2.0004)
    assert_allclose(y, np.exp(-300 * np.maximum(0, t - 2.0004)), atol=1e-5)


@pytest.mark.parametrize(("gain", "delay"), [(1, 1), (2, 1), (1, 0.05)], ids=["stable", "unstable", "short"])
def test_a_delay_equation_follows_the_method_of_steps(gain, delay):
    """ẏ = −gain·y(t − delay) from y = 1 gains one more power of t with each delay."""
    bd = diagram(
        y=(Decay(rate=0), {"u": "gain"}),
        late=(diagrams.Delay(delay), {"u": "y"}),
        gain=(blocks.TeamGain(-gain), {"u": "late.y"}),
    )
    run = covey.simulate(bd, 8, signals=["y"])
    since = [np.maximum(0, run.time.values - (n - 1) * delay) for n in range(1, 60)]
    exact = 1 + sum((-gain * t) ** n / float(math.factorial(n)) for n, t in enumerate(since, 1))
    assert_allclose(run["y"].values.ravel(), exact, atol=1e-5 * abs(exact).max())
