"""ẋ = −sgn x + a·sin t, which bdsim alone cannot finish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import blockdiagram, fed
from scipy.optimize import brentq

import covey
from covey import blocks

SIGNS = {"SIGN": lambda bd: bd.SIGN(), "TeamSign": lambda bd: blocks.TeamSign(bd=bd)}


def sliding(sign, scale=1.0, a=0.3, x0=1.0):
    bd = blockdiagram()
    x = bd.INTEGRATOR(x0 * scale, gain=scale, name="x")
    switch = fed(sign(bd), x)
    switch.name = "sign"
    fed(x, bd.WAVEFORM("sine", 1, "rad/s", amplitude=a) - switch)
    return bd


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("sign", SIGNS)
def test_it_reaches_zero_and_stays_there_at_any_scale(simulate, sign, scale):
    run = simulate(sliding(SIGNS[sign], scale), T=10, dt=0.1)
    t = run["time"].values
    assert_allclose(run["x"] / scale, np.maximum(0, 1.3 - t - 0.3 * np.cos(t)), atol=1e-5)
    assert_allclose(run["sign"][15:], 0.3 * np.sin(t[15:]), atol=0.02)  # the equivalent control


@pytest.mark.parametrize("sign", SIGNS)
def test_it_takes_about_as_many_steps_as_a_smooth_run(sign):
    smooth = covey.simulate(sliding(lambda bd: bd.GAIN(1)), T=10, dt=0.1)
    assert covey.simulate(sliding(SIGNS[sign]), T=10, dt=0.1).attrs["steps"] < 2 * smooth.attrs["steps"]


def exact_when_outgrown(t, a):
    """From x = 0: it slides until |a·sin t| = 1, comes back, and does so again with the other sign."""
    leaves = np.arcsin(1 / a)

    def away(t):
        return a * (np.cos(leaves) - np.cos(t)) - (t - leaves)

    returns = brentq(away, np.pi / 2, np.pi + leaves)
    turn = (t - leaves) % np.pi + leaves
    return np.where((t > leaves) & (turn < returns), away(turn), 0) * (-1) ** ((t - leaves) // np.pi)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("sign", SIGNS)
def test_it_leaves_zero_when_the_disturbance_outgrows_the_sign(simulate, sign, scale):
    run = simulate(sliding(SIGNS[sign], scale, a=1.5, x0=0), T=10, dt=0.1)
    assert_allclose(run["x"] / scale, exact_when_outgrown(run["time"].values, 1.5), atol=1e-4)


@pytest.mark.parametrize("sign", SIGNS)
def test_tighter_tolerances_make_the_layer_thinner(simulate, sign):
    run = simulate(sliding(SIGNS[sign]), T=10, dt=0.1, rtol=1e-9, atol=1e-12)
    assert abs(run["x"][15:]).max() < 1e-8


@pytest.mark.parametrize("sign", SIGNS)
def test_a_sign_on_no_loop_is_exact(simulate, sign):
    bd = blockdiagram()
    fed(SIGNS[sign](bd), bd.CONSTANT([-1e-200, 0, 1e-12])).name = "y"
    assert simulate(bd, T=1, dt=1)["y"].values.tolist() == [[-1, 0, 1]] * 2
