"""Ordinary bdsim diagrams on the compiled engine, against bdsim's own run, PathSim and python-control.

covey runs at its defaults. Each peer gets the loosest of its settings that is as accurate, or that is
within GOOD_ENOUGH, and bdsim runs without graphics and without its checks.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import bdsim
import numpy as np
from pathsim import Connection, Simulation
from pathsim.blocks import Scope
from pathsim.solvers import RK4, SSPRK22, SSPRK33
from stock_diagrams import CASES, DT, Case
from timing import Row, best_time

import covey

GOOD_ENOUGH = 1e-5
TOLERANCES = 10.0 ** -np.arange(3, 11)


def on_grid(case: Case, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.interp(case.times, t, np.ravel(y))


def in_bdsim(case: Case, sim: bdsim.BDSim, bd: Any, y: Any, rtol: float) -> np.ndarray:
    out = sim.run(bd, case.T, DT, solver_args={"rtol": rtol, "atol": rtol / 1000}, watch=[y], check=False)
    return on_grid(case, out.t, out.y)


def in_pathsim(case: Case, solver: type) -> np.ndarray:
    """With fixed steps, as it has no dense output and must stop at each sample anyway."""
    (blocks, wires), scope = case.pathsim(), Scope()
    Simulation(
        [*blocks, scope], [*wires, Connection(blocks[-1], scope)], dt=DT, Solver=solver, log=False
    ).run(case.T)
    return on_grid(case, *scope.read())


def timed_peer(
    run: Callable[[Any], np.ndarray], settings: Iterable[Any], exact: np.ndarray, allowed: float
) -> tuple[float, float]:
    """The time and the error of the first setting that is accurate enough."""
    for setting in settings:
        results: list[np.ndarray] = []
        first = best_time(lambda: results.append(run(setting)), repeats=1)  # noqa: B023
        if (error := abs(results[0] - exact).max()) <= allowed:
            return min(first, best_time(partial(run, setting), 2, patience=1)) if first < 2 else first, error
    raise AssertionError(f"no setting came within {allowed:.0e}")


def rows_of(case: Case, sim: bdsim.BDSim) -> Iterator[Row]:
    bd = sim.blockdiagram()
    bd.connect(y := case.bdsim(bd), bd.SCOPE(name="y"))
    bd.compile()
    simulate = partial(covey.simulate, bd, case.T, DT, engine="compiled")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, COVEY_CACHE=empty):
        cold = best_time(simulate, repeats=1)
    warm, exact = best_time(simulate, repeats=20), case.exact()
    error = abs(simulate()["y"].values - exact).max()
    assert error < 1e-3, f"{case.name}: the error is {error:.0e}"

    peers = {
        "bdsim": (partial(in_bdsim, case, sim, bd, y), TOLERANCES),
        "PathSim": (partial(in_pathsim, case), (SSPRK22, SSPRK33, RK4)),
    } | ({"python-control": (case.control, TOLERANCES)} if case.control else {})
    work = f"{case.name}, {case.T:g} s"
    for peer, (run, settings) in peers.items():
        theirs, their_error = timed_peer(run, settings, exact, max(error, GOOD_ENOUGH))
        yield Row(work, warm, peer, theirs, f"errors {error:.0e} and {their_error:.0e}")
        if peer == "bdsim":
            pays = case.T * (cold - warm) / (theirs - warm)
            yield Row(f"{work}, cold", cold, peer, theirs, f"compiling pays from T = {pays:.0f} s on")


def rows() -> Iterator[Row]:
    sim = bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)
    for case in CASES:
        yield from rows_of(case, sim)
