"""A stiff block with many states and no graph: covey at its defaults against SciPy's BDF."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import fft
from scipy.integrate import solve_ivp
from timing import Row, best_time

import covey

CELLS, T, DT = 1000, 1.0, 0.01
DIFFUSIVITY = 0.1
RATE = DIFFUSIVITY * (CELLS + 1) ** 2
PLACES = np.arange(1, CELLS + 1) / (CELLS + 1)
START = 1.0 * (abs(PLACES - 0.4) < 0.2)
TIMES = np.arange(round(T / DT) + 1) * DT
LADDER = 10 ** -np.arange(3, 12.1, 0.5)


def conduction(x: Any, xp: Any) -> Any:
    walled = xp.concatenate([xp.zeros(1), x, xp.zeros(1)])
    return RATE * (walled[:-2] - 2 * x + walled[2:])


class Rod(covey.ContinuousBlock):
    """A rod of unit length with a hot stretch, whose ends are held at zero."""

    outputs = states = {"x": covey.Port("temperature", ("cell",), record=True)}

    def initial(self) -> Any:
        return START

    def derivative(self, x: Any) -> Any:
        return conduction(x, jnp)


def exact() -> np.ndarray:
    """The eigenvectors are sines, so a sine transform gives the modes."""
    decays = 4 * RATE * np.sin(np.pi * PLACES / 2) ** 2
    return fft.idst(fft.dst(START, 1) * np.exp(-decays * TIMES[:, None]), 1)


def bdf(rtol: float) -> np.ndarray:
    return solve_ivp(
        lambda t, x: conduction(x, np), (0, T), START, "BDF", TIMES, rtol=rtol, atol=rtol / 100
    ).y.T


def rows() -> Iterator[Row]:
    bd, truth = covey.Diagram(), exact()
    bd.add("rod", Rod())
    allowed = abs(covey.simulate(bd, T, DT)["x"].values - truth).max()
    for rtol in LADDER:
        if (error := abs(bdf(rtol) - truth).max()) <= allowed:
            break
    ours, theirs = best_time(lambda: covey.simulate(bd, T, DT)), best_time(lambda: bdf(rtol))
    note = f"errors {allowed:.0e} and {error:.0e}; peer rtol {rtol:.1e}"
    yield Row(f"heat equation, {CELLS:,} states, {T:g} s", ours, "SciPy BDF, no Jacobian", theirs, note)
