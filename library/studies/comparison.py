"""Several controllers on one diagram."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from covey import metrics as standard
from covey.core.errors import ModelError, SimulationError
from covey.modeling.diagram import Diagram
from covey.plots import overlay
from covey.plots.reading import Signal
from covey.results.tables import Table
from covey.simulation import run_settings, simulate, snapshot
from covey.studies import sweep
from covey.studies.arguments import functions
from covey.studies.background import compiling, naming

Metric: TypeAlias = Callable[[xr.Dataset], Any]


class Comparison(Table):
    """A table with one row of metrics for each of the `runs`, which are kept by name."""

    def __init__(
        self,
        runs: Mapping[Any, xr.Dataset],
        metrics: Mapping[str, Metric] | None = None,
        index: str = "controller",
    ) -> None:
        self.runs = dict(runs)
        sound = {name: run for name, run in runs.items() if (_status(run) == "ok").any()}
        if metrics is None:
            metrics = _usual_metrics(next(iter(sound.values()))) if sound else {}
        rows = {name: _row(run, metrics) for name, run in sound.items()}
        failed = {column: np.nan for row in rows.values() for column in row}
        super().__init__(
            {
                name: rows.get(name, failed | {"status": _status(run).values.flat[0]})
                for name, run in runs.items()
            },
            index,
        )
        self.columns.sort(key=lambda column: column == "status")

    def plot(self, *shown: Signal, **options: Any) -> Any:
        """The runs side by side, as `covey.plots.overlay` draws them: by default, error and effort."""
        first = next(iter(self.runs.values()))
        if shown:
            return overlay(self.runs, *shown, **options)
        usual: Any = (standard.aci, standard.afe) if _is_formation(first) else _shared_signals(self.runs)
        options.setdefault("log", "agent" in first.dims)
        return overlay(self.runs, *usual, **options)


def compare(
    bd: Diagram,
    controllers: Mapping[Any, Any],
    T: float,
    dt: float = 0.01,
    *,
    path: str = "controller",
    metrics: Mapping[str, Metric] | None = None,
    seeds: Iterable[int] | None = None,
    **options: Any,
) -> Comparison:
    """Run a copy of the diagram with each controller in turn. One that diverges gets a row that says so.

    Args:
        bd: the loop, which stays as it is.
        controllers: blocks or subsystems by name.
        T: the duration in seconds.
        dt: the time between samples.
        path: the place of the block that they replace; it need not be a controller.
        metrics: the columns, each a function of one run. By default, error and effort.
        seeds: run each controller with all of these, and give medians and spread.
        options: for `covey.simulate`, or with seeds for `covey.sweep`.
    """
    if not isinstance(bd, Diagram):
        raise ModelError(f"expected a covey.Diagram, whose blocks can be replaced, got {type(bd).__name__}")
    if not isinstance(controllers, Mapping) or not controllers:
        raise ModelError(f"controllers: expected a dict of blocks by name, got {controllers!r:.60}")
    metrics = None if metrics is None else functions(metrics, "metrics")
    options |= {} if seeds is None else {"seeds": seeds}
    options = {
        name: list(v) if isinstance(v, Iterator) else v for name, v in options.items()
    }  # read many times
    loops, settings = {}, run_settings(bd, T, dt)
    for name, controller in controllers.items():  # all are checked before any runs
        with naming(name):
            loops[name] = bd.copy().replace(path, controller)
            snapshot(loops[name], options.get("params"), settings)
    with compiling(loops, dt, **options):
        pass
    if seeds is None:
        runs = {name: _run(loop, T, dt, int(settings.samples), options) for name, loop in loops.items()}
    else:
        runs = {name: sweep(loop, T, dt, **options) for name, loop in loops.items()}
    return Comparison(runs, metrics, path)


def _run(bd: Diagram, T: float, dt: float, samples: int, options: Mapping[str, Any]) -> xr.Dataset:
    """Simulate one diagram. A run that fails is NaN from then on and has a `status`, as in a sweep."""
    try:
        return simulate(bd, T, dt, **options)
    except SimulationError as error:
        times = np.r_[error.run["time"], dt * np.arange(error.run.sizes["time"], samples)]
        return error.run.reindex(time=times).assign(status=str(error))


def _is_formation(run: xr.Dataset) -> bool:
    return "agent" in run.dims and "e" in run and "u" in run


def _shared_signals(runs: Mapping[Any, xr.Dataset]) -> list[str]:
    first, *others = runs.values()
    shared = [str(n) for n in first if "time" in first[n].dims and all(n in run for run in others)]
    return ["error", "u"] if {"error", "u"} <= set(shared) else shared[:4]


def _usual_metrics(run: xr.Dataset) -> dict[str, Metric]:
    """The default metrics of a formation or consensus loop, and otherwise the RMS of each signal."""
    if _is_formation(run):
        late = slice(2 / 3 * run["time"].values[-1], None)
        return {
            "mean AFE, last third": lambda run: standard.afe(run).sel(time=late).mean("time"),
            "mean ACI, last third": lambda run: standard.aci(run).sel(time=late).mean("time"),
            "peak |u|": standard.peak_input,
        }
    if "agent" in run.dims and "error" in run and "u" in run:
        return {
            "consensus time (s)": standard.consensus_time,
            "input energy": standard.input_energy,
            "peak |u|": standard.peak_input,
        }

    def rms(name: str) -> Metric:
        return lambda run: (run[name] ** 2).mean() ** 0.5 if name in run else None

    return {f"RMS {name}": rms(str(name)) for name in run if "time" in run[name].dims}


def _status(run: xr.Dataset) -> xr.DataArray:
    return run.get("status", xr.DataArray("ok"))


def _row(runs: xr.Dataset, metrics: Mapping[str, Metric]) -> dict[str, Any]:
    """Each column's value in each run, and NaN in those that failed."""
    status, row = _status(runs), dict[str, np.ndarray]()
    for index in map(tuple, np.argwhere(status.values == "ok")):
        run = runs.isel(dict(zip(status.dims, index, strict=True)))
        for name, metric in metrics.items():
            for column, value in _entries(name, metric(run)):
                row.setdefault(column, np.full(status.shape, np.nan))[index] = value
    return {column: values[()] for column, values in row.items()}


def _entries(name: str, result: Any) -> Iterator[tuple[str, float]]:
    """The columns of a metric, with their values. A metric with several entries gets one for each."""
    if result is None:
        return
    value = result if isinstance(result, xr.DataArray) else xr.DataArray(np.asarray(result))
    if "time" in value.dims or value.dtype.kind not in "biuf":
        raise ModelError(
            f"metric {name!r}: expected numbers that sum up a run, without time, got {result!r:.60}"
        )
    for index in np.ndindex(*value.shape):
        places = zip(value.dims, index, strict=True)
        marks = [f"{dim} {value[dim].values[i] if dim in value.coords else i + 1}" for dim, i in places]
        yield ", ".join([name, *marks]), float(value.values[index])
