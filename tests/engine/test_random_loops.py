"""Drawn loops, pulses, units, origins and durations, against the closed form of each mode."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from odes import ode, run
from scipy.linalg import block_diag
from scipy.ndimage import maximum_filter1d
from scipy.special import wofz

SIZE = 4
TOLERANCE = 1e-4  # a hundred times rtol, as the errors of the steps add up
ROUNDING = 1e-13  # of the origin


class Case(NamedTuple):
    """ẋ = A·(x − origin) + push·pulse(t), where x − origin is in `units`."""

    A: np.ndarray
    x0: np.ndarray
    push: np.ndarray
    units: np.ndarray
    origin: np.ndarray
    onset: float
    width: float
    T: float
    dt: float


def drawn(seed):
    rng = np.random.default_rng(seed)

    def between(low, high, size=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    T, samples = between(0.1, 1000), int(between(200, 5000))
    unstable, stiff, far, resting = rng.random(4) < [0.4, 0.5, 0.3, 0.3]
    rate, spin = between(2, 20) * (1 if unstable else -1), between(1, 60)
    fast = between(1e4, 1e7) if stiff else between(10, 100)
    modes = block_diag([[rate, spin], [-spin, rate]], -between(1, 30), -fast) / T
    shapes = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    units = between(1e-9, 1e9) * between(0.1, 10, SIZE)
    dt = T / samples
    onset, width = rng.uniform(0.1, 0.8) * T, between(2, 20) * dt
    x0, push = rng.normal(size=SIZE) * ~resting, rng.normal(size=SIZE) / width
    origin = far * between(1, 1e5) * rng.normal(size=SIZE) * units
    return Case(shapes @ modes @ shapes.T, x0, push, units, origin, onset, width, T, dt)


def sharp(phase):
    return jnp.where((phase >= 0) & (phase < 1), 1.0, 0.0)


def smooth(phase):
    return jnp.exp(-((4 * phase - 2) ** 2))


def after_sharp(rates, t, case):
    """The response of each mode to the pulse."""
    during = np.clip(t - case.onset, 0, case.width)
    return np.expm1(rates * during) / rates * np.exp(rates * np.maximum(0, t - case.onset - case.width))


def after_smooth(rates, t, case):
    """The same, by Faddeeva's function. It is reflected where it would overflow."""
    spread = case.width / 4
    s, half = (t - case.onset) / spread - 2, rates * spread / 2
    past = (s + half).real > 0
    tail = np.exp(-(s**2)) * wofz(1j * np.where(past, s + half, -s - half))
    whole = 2 * np.exp(np.where(past, half * (half + 2 * s), 0))
    return spread * np.sqrt(np.pi) / 2 * np.where(past, whole - tail, tail)


def pushed(pulse):
    def rates(t, x, A, push, origin, onset, width):
        return A @ (x - origin) + push * pulse((t - onset) / width)

    return ode(rates, np.zeros(SIZE), A=np.eye(SIZE), push=np.zeros(SIZE), origin=0, onset=0, width=1)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("pulse", "response"), [(sharp, after_sharp), (smooth, after_smooth)])
def test_the_defaults_follow_a_drawn_loop(pulse, response, seed):
    case = drawn(seed)
    t, x = run(
        pushed(pulse),
        case.T,
        case.dt,
        x0=case.origin + case.units * case.x0,
        A=case.units[:, None] * case.A / case.units,
        push=case.units * case.push,
        origin=case.origin,
        onset=case.onset,
        width=case.width,
    )
    rates, shapes = np.linalg.eig(case.A)
    free, forced = np.linalg.solve(shapes, np.transpose([case.x0, case.push])).T
    exact = ((free * np.exp(rates * t[:, None]) + forced * response(rates, t[:, None], case)) @ shapes.T).real
    # The error counts against the size that the signal has about then, and not against its largest.
    size = maximum_filter1d(abs(exact).max(axis=1), len(t) // 10)
    if not case.x0.any():
        size[t < case.onset] = 1  # about what the pulse will add
    error = abs((x - case.origin) / case.units - exact).max(axis=1)
    # An unstable mode amplifies the rounding of the origin as it does the signal.
    growth = np.exp(max(0, rates.real.max()) * t)
    rounding = ROUNDING * abs(case.origin / case.units).max() * growth
    assert (error / (TOLERANCE * size + rounding)).max() < 1
