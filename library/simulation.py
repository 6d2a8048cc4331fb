"""`simulate`: one run of any diagram, on either engine."""

from __future__ import annotations

import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.bdsim_engine import interpreted, patching
from covey.bdsim_engine.adapter import require_float64
from covey.core.component import seconds
from covey.core.errors import ModelError, NotCompilable, SimulationError, SlowEngineWarning, unknown
from covey.engine import compiled
from covey.engine.kernel import require_threads
from covey.engine.outcome import Outcome
from covey.engine.program import Program
from covey.engine.settings import ATOL, RTOL, Settings
from covey.engine.tally import tallies
from covey.hierarchy.elaboration import elaborate
from covey.model.binding import validate
from covey.model.netlist import Netlist
from covey.modeling.modifiers import modified
from covey.results.dataset import choose_signals, dataset, first_failure, parameters_json
from covey.solvers.choice import solver_name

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
        dt: the time between samples. Whatever lasts two of them acts on the states.
        params: modifiers by dotted path, for this run only: `{"controller.k3": 500}`.
            A block replaces the one there.
        seed: of all random draws; `bd.seed` by default.
        record: more signals or states to record, by path: `["controller.network.W"]`.
        signals: record these in place of the diagram's usual ones.
        engine: "compiled", "bdsim", or "auto", which warns and uses bdsim's if a block cannot be compiled.
        solver: "auto" (the default) changes between "Tsit5" and "ROS34PW2" as the problem turns stiff.
            Diffrax's solvers work too; on bdsim's engine, name one of SciPy's.
        rtol: the error allowed, relative to how much each state has lately moved.
        atol: the error allowed besides, in each state's own unit.
        max_step: the longest step; any by default.

    Raises:
        ModelError: before the run, for anything wrong with the diagram or the arguments.
        SimulationError: if the run diverges or stalls. Its `run` holds the samples up to then.
    """
    settings = run_settings(bd, T, dt, seed, rtol, atol, max_step)
    job = Job(bd, params, settings, record, signals, engine, solver)
    with progress_bar(float(settings.end), "s") as report:
        outcome = job.run(settings, report)
    run = job.dataset(outcome.columns)
    run.attrs = job.attributes | {"seed": int(settings.seed), "steps": outcome.steps}
    if outcome.methods:
        run.attrs["methods"] = ", ".join(dict.fromkeys(outcome.methods))
    if failure := outcome.failure:
        raise SimulationError(str(failure), failure.time, failure.block, run)
    return run


class Job:
    """A diagram with its modifiers, checked and compiled, ready to run with any seed.

    The jobs of a study share the set `warned`, so that it gives each warning once.
    """

    def __init__(
        self,
        bd: bdsim.BlockDiagram,
        params: Mapping[str, Any] | None,
        settings: Settings,
        record: Iterable[str] = (),
        signals: Iterable[str] | None = None,
        engine: str = "auto",
        solver: str | None = None,
        warned: set[str] | None = None,
    ) -> None:
        if engine not in ENGINES:
            raise unknown("engine", engine, ENGINES)
        self.bd, self.params, self.settings, self.solver = bd, params, settings, solver
        self.runner: compiled.Runner | None = None
        if engine != "bdsim":
            try:
                self._choose(record, signals, compiled=True)
                self.solver = solver_name(solver)
                self.runner = compiled.Runner(Program(self.netlist, self.sources, self.solver), settings)
                return
            except NotCompilable as error:
                if engine == "compiled":
                    raise
                message = f"{error}. The diagram runs on bdsim's slower engine."
                warned = set() if warned is None else warned
                if message not in warned:
                    warned.add(message)
                    warnings.warn(message, SlowEngineWarning, stacklevel=3)
                self.solver = None
        self._choose(record, signals, compiled=False)

    def _choose(self, record: Iterable[str], signals: Iterable[str] | None, compiled: bool) -> None:
        self.netlist = snapshot(self.bd, self.params, self.settings, compiled)
        self.recording = choose_signals(self.netlist, record, signals)
        self.recording |= tallies(self.netlist, self.recording, float(self.settings.dt))
        self.sources = [source for source, _ in self.recording.values()]

    def run(self, settings: Settings, report: Callable[[float], Any]) -> Outcome:
        if self.runner:
            outcome = self.runner.run(settings, report)
        else:
            with patching.LOCK:
                bd = modified(self.bd, self.params)
                outcome, self.solver = interpreted.run(bd, self.sources, settings, self.solver, report)
        return first_failure(self.recording, outcome, float(settings.dt))

    def dataset(self, columns: Sequence[np.ndarray], leading: tuple[str, ...] = ()) -> xr.Dataset:
        return dataset(self.netlist, self.recording, columns, float(self.settings.dt), leading)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """How the run was made."""
        return self.attributes_without(())

    def attributes_without(self, swept: Iterable[str]) -> dict[str, Any]:
        numbers = {name: getattr(self.settings, name).item() for name in ("dt", "rtol", "atol", "max_step")}
        how = {"engine": "compiled" if self.runner else "bdsim", "solver": self.solver or ""}
        return how | numbers | {"parameters": parameters_json(self.netlist, swept)}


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
    require_threads()
    T, dt = seconds(T, "T"), seconds(dt, "dt")
    if dt > T:
        raise ModelError(f"dt = {dt:g} s is longer than the run, T = {T:g} s")
    if T / dt > 2**53:  # float64 could not tell the times of the samples apart
        raise ModelError(
            f"T = {T:g} s holds too many samples of dt = {dt:g} s; shorten T, or use a larger dt"
        )
    chosen = checked_seed(getattr(bd, "seed", 0) if seed is None else seed)
    if not isinstance(rtol, int | float | np.number) or not 0 < rtol < math.inf:
        raise ModelError(f"rtol: expected a positive number, got {rtol!r}")
    if not isinstance(atol, int | float | np.number) or not 0 <= atol < math.inf:
        raise ModelError(f"atol: expected a positive number or zero, got {atol!r}")
    intervals = math.floor(T / dt * (1 + 1e-9))
    longest = math.inf if max_step is None else seconds(max_step, "max_step")
    reals = map(np.float64, (intervals * dt, rtol, atol, longest))
    return Settings._make([chosen, np.float64(dt), np.int64(intervals + 1), *reals])


def checked_seed(seed: Any) -> np.int64:
    if not isinstance(seed, int | float | np.number) or not 0 <= seed < 2**63 or seed != int(seed):
        raise ModelError(f"seed: expected a whole number of at least 0, got {seed!r}")
    return np.int64(seed)


def snapshot(bd: Any, params: Mapping[str, Any] | None, settings: Settings, compiled: bool = True) -> Netlist:
    """The checked netlist of a diagram with modifiers."""
    with patching.LOCK:
        netlist = elaborate(modified(bd, params), compiled)
    if not netlist.nodes:
        raise ModelError("the diagram has no blocks")
    validate(netlist, float(settings.end))
    return netlist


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
