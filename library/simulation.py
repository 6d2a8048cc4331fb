"""`simulate`: one run of any diagram, on either engine."""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.component import seconds
from covey.engine import compiled, interpreted
from covey.engine.binding import as_arrays, validate
from covey.engine.driver import Settings
from covey.engine.host import require_float64
from covey.engine.model import ATOL, RTOL
from covey.engine.netlist import Netlist
from covey.engine.outcome import Outcome
from covey.engine.program import Program
from covey.engine.solvers import solver_name
from covey.errors import ModelError, NotCompilable, SimulationError, SlowEngineWarning, unknown
from covey.modifiers import modified
from covey.results import Recording, choose_signals, dataset, first_failure, parameters_json

ENGINES = ("auto", "compiled", "bdsim")


def simulate(
    bd: bdsim.BlockDiagram,
    T: float,
    dt: float = 0.01,
    *,
    params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    record: Iterable[str] = (),
    signals: Iterable[str] | None = None,
    engine: str = "auto",
    solver: str | None = None,
    rtol: float = RTOL,
    atol: float = ATOL,
    max_step: float | None = None,
) -> xr.Dataset:
    """Run a diagram for `T` seconds, and return its signals at 0, dt, 2·dt, ... up to `T`.

    Args:
        bd: a `covey.Diagram`, or any bdsim diagram.
        T: the duration in seconds.
        dt: the time between samples. It has no effect on their accuracy.
        params: modifiers by dotted path, for this run only: `{"controller.k3": 500}`.
        seed: of all random draws; `bd.seed` by default.
        record: more signals or states to record, by path: `["controller.network.W"]`.
        signals: record these in place of the diagram's usual ones.
        engine: "compiled", "bdsim", or "auto", which warns and uses bdsim's if a block cannot be compiled.
        solver: "ROS34PW2" (the default) or one of Diffrax's; on bdsim's engine, one of SciPy's.
        rtol: the error allowed in a step, relative to the largest size that each state has had.
        atol: the error allowed besides, in each state's own unit.
        max_step: the longest step; T/100 by default.

    Raises:
        ModelError: before the run, for anything wrong with the diagram or the arguments.
        SimulationError: if the run diverges or stalls. Its `run` holds the samples up to then.
    """
    if engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    settings = run_settings(bd, T, dt, seed, rtol, atol, max_step)
    if engine != "bdsim":
        try:
            netlist = snapshot(bd, params, settings)
            recording = choose_signals(netlist, record, signals)
            program = Program(netlist, [source for source, _ in recording.values()], solver_name(solver))
            values = as_arrays(netlist.values)
            functions = program.compiled(values, settings)
        except NotCompilable as error:
            if engine == "compiled":
                raise
            warnings.warn(
                f"{error}. The diagram runs on bdsim's slower engine.", SlowEngineWarning, stacklevel=2
            )
            solver = None
        else:
            with progress_bar(float(settings.end), "s") as report:
                outcome = compiled.run(program, functions, values, settings, report)
            return finish(netlist, recording, outcome, settings, engine="compiled", solver=program.solver)
    with (
        modified(bd, params),
        _seeded(bd, int(settings.seed)),
        progress_bar(float(settings.end), "s") as report,
    ):
        netlist = snapshot(bd, None, settings, compiled=False)
        recording = choose_signals(netlist, record, signals)
        outcome, solver = interpreted.run(
            bd, [source for source, _ in recording.values()], settings, solver, report
        )
    return finish(netlist, recording, outcome, settings, engine="bdsim", solver=solver)


def run_settings(
    bd: Any,
    T: float,
    dt: float = 0.01,
    seed: int | None = None,
    rtol: float = RTOL,
    atol: float = ATOL,
    max_step: float | None = None,
) -> Settings:
    """The checked numbers of a run."""
    require_float64()
    T, dt = seconds(T, "T"), seconds(dt, "dt")
    if dt > T:
        raise ModelError(f"dt = {dt:g} s is longer than the run, T = {T:g} s")
    seed = getattr(bd, "seed", 0) if seed is None else seed
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise ModelError(f"seed: expected a whole number of at least 0, got {seed!r}")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if not isinstance(tolerance, int | float | np.number) or not 0 < tolerance < math.inf:
            raise ModelError(f"{name}: expected a positive number, got {tolerance!r}")
    intervals = math.floor(T / dt * (1 + 1e-9))
    longest = T / 100 if max_step is None else seconds(max_step, "max_step")
    reals = map(np.float64, (intervals * dt, rtol, atol, longest))
    return Settings(np.int64(seed), np.float64(dt), np.int64(intervals + 1), *reals)


def snapshot(bd: Any, params: Mapping[str, Any] | None, settings: Settings, compiled: bool = True) -> Netlist:
    """The checked netlist of a diagram with modifiers."""
    with modified(bd, params):
        netlist = Netlist(bd, compiled)
    if not netlist.nodes:
        raise ModelError("the diagram has no blocks")
    validate(netlist, float(settings.end))
    return netlist


def finish(
    netlist: Netlist, recording: Recording, outcome: Outcome, settings: Settings, **how: Any
) -> xr.Dataset:
    """The Dataset of a run, or the error that carries it."""
    outcome = first_failure(recording, outcome, float(settings.dt))
    run = dataset(netlist, recording, outcome.columns, float(settings.dt))
    run.attrs = how | {
        name: getattr(settings, name).item() for name in ("seed", "dt", "rtol", "atol", "max_step")
    }
    run.attrs |= {"steps": outcome.steps, "parameters": parameters_json(netlist)}
    if failure := outcome.failure:
        raise SimulationError(str(failure), failure.time, failure.block, run)
    return run


@contextlib.contextmanager
def progress_bar(total: float, unit: str) -> Iterator[Callable[[float], Any]]:
    """Gives a function to report to. The bar shows in a terminal, once the work has taken a second."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar}| {n:.4g} of {total:g} {unit}, {remaining} to go"
    with tqdm(total=total, unit=unit, delay=1, leave=False, bar_format=layout) as bar:
        yield lambda done: bar.update(min(done, total) - bar.n)


@contextlib.contextmanager
def _seeded(bd: Any, seed: int) -> Iterator[None]:
    before, bd.seed = getattr(bd, "seed", 0), seed
    try:
        yield
    finally:
        bd.seed = before
