"""Signals against time."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from covey.core.errors import ModelError, unknown
from covey.plots.canvas import axes_for, finish
from covey.plots.panel import by_run, draw_curves, dress, quantiles
from covey.plots.reading import (
    COLOURS,
    Signal,
    Team,
    components,
    first_of,
    palette,
    parts,
    read,
    swept,
    symbol,
    timed,
    with_unit,
)

DASHES: Any = ("-", "--", "-.", ":")
ERRORS = ("e", "error", "x")  # the signal that stands for the error is the first of these that a run has
MOST_TRACES = 8  # shown by default


def signals(
    run: xr.Dataset,
    *shown: Signal,
    ax: Any = None,
    log: bool = False,
    labels: Mapping[str, Sequence[str]] | None = None,
    title: str | None = None,
) -> Any:
    """One panel for each component of each signal, with a curve per agent and the leader in black.

    Of a sweep it shows each agent's median, within a band. `labels` renames a signal's panels:
    `labels={"x": ["position (m)", "velocity (m/s)"]}`.
    """
    arrays = [read(run, signal) for signal in shown or _usual(run)]
    names = [str(data.name) for data in arrays]
    for name in (labels or {}).keys() - set(names):
        raise unknown("signal", name, names, "labels")
    rows = [_rows(run, data, (labels or {}).get(str(data.name))) for data in arrays]
    count = sum(map(len, rows))
    is_grid = len(rows) > 1 and len({len(row) for row in rows}) == 1 and len(rows[0]) <= 3
    axes = axes_for(ax, count, len(rows[0]) if is_grid else 1 + (count > 5))
    team, agents, entries = Team.of(run), dict[Any, None](), dict[str, Artist]()
    for panel, (caption, data, leader) in zip(axes, itertools.chain(*rows), strict=True):
        own = np.atleast_1d(data["agent"]).tolist() if "agent" in (*data.coords, *data.dims) else []
        agents |= dict.fromkeys(own)
        drawn = [_magnitude(part) if log else part for part in (data, leader) if part is not None]
        entries |= draw_curves(panel, drawn[0], team.colours(own) if own else ["0.2"])
        if leader is not None:
            draw_curves(panel, drawn[1], ["black"], linestyle="--")
            entries["leader"] = Line2D([], [], color="black", linestyle="--")
        dress(panel, caption, log, drawn)
    return finish(axes, team.key(list(agents), axes) | entries, title)


def _usual(run: xr.Dataset) -> list[str]:
    """A team's positions, or the traces of a diagram without agents."""
    first = first_of(run, "p", "x")
    traces = [name for name in timed(run) if run[name].dims[-1] == "time"]
    return traces[:MOST_TRACES] if first in traces and "agent" not in run.coords else [first]


def _rows(run: xr.Dataset, data: xr.DataArray, captions: Sequence[str] | None) -> list[tuple[str, Any, Any]]:
    """The caption, the agents' values and the leader's for each panel of a signal."""
    own, values = zip(*parts(data), strict=True)
    captions = [captions] if isinstance(captions, str) else captions or own
    if len(captions) != len(own):
        raise ModelError(f"labels: expected {len(own)} for {data.name!r}, one a panel, got {len(captions)}")
    leader = run.get(f"leader_{data.name}")
    leaders: list[Any] = [None] * len(own)
    if leader is not None and run[data.name].sizes == data.sizes:
        leaders = [part for _, part in parts(leader)]
    return list(zip(captions, values, leaders, strict=True))


def errors(run: xr.Dataset, *shown: Signal, ax: Any = None, title: str | None = None) -> Any:
    """The Euclidean norm of each agent's error, on a log axis: by default of `e`, `error` or else `x`."""
    arrays = [read(run, signal) for signal in shown or [first_of(run, *ERRORS)]]
    return signals(run, *(_norm(data, components(data)) for data in arrays), ax=ax, log=True, title=title)


def overlay(
    runs: Mapping[Any, xr.Dataset] | xr.Dataset,
    *shown: Signal,
    ax: Any = None,
    log: bool = False,
    title: str | None = None,
) -> Any:
    """Several runs in one panel per signal: those of a dict by name, or of a sweep by swept value.

    A signal with several entries shows as their Euclidean norm, and several seeds as a median in a band.
    """
    named = {"": runs} if isinstance(runs, xr.Dataset) else runs
    if not isinstance(named, Mapping) or not named:
        raise ModelError(f"runs: expected a sweep, or a dict of runs by name, got {runs!r:.60}")
    shown = shown or (first_of(next(iter(named.values())), *ERRORS),)
    axes, entries, notes = axes_for(ax, len(shown), height=2.6), dict[str, Artist](), dict[str, Artist]()
    for panel, signal in zip(axes, shown, strict=True):
        sizes = {str(name): _size(read(run, signal), log) for name, run in named.items()}
        cases = [case for name, size in sizes.items() for case in _cases(name, size)]
        for (name, data), colour, dashes in zip(cases, palette(len(cases)), itertools.cycle(DASHES)):
            notes |= draw_curves(panel, data, [colour], linestyle=dashes)
            entries[name + _failures(data)] = Line2D([], [], color=colour, linestyle=dashes)
        dress(panel, with_unit(symbol(data), data), log, list(sizes.values()))
    listed = list(entries.items())
    step = -(-len(listed) // (2 * len(COLOURS)))  # the legend lists only some of many values
    return finish(axes, {name: line for name, line in listed[::step] if name} | notes, title)


def bands(
    runs: xr.Dataset, *shown: Signal, ax: Any = None, log: bool = False, title: str | None = None
) -> Any:
    """The median, the quartiles and the whole range over all runs of a sweep, in one panel per signal."""
    arrays = [_size(read(runs, signal), log) for signal in shown or [first_of(runs, *ERRORS)]]
    axes, entries = axes_for(ax, len(arrays)), dict[str, Artist]()
    for panel, data in zip(axes, arrays, strict=True):
        values = by_run(data)
        least, low, median, high, most = quantiles(values, [0, 0.25, 0.5, 0.75, 1])[..., 0]
        time = data["time"].values
        entries[f"median of {len(values)} runs{_failures(data)}"] = panel.plot(time, median, COLOURS[0])[0]
        entries["quartiles"] = panel.fill_between(time, low, high, color=COLOURS[0], alpha=0.35, lw=0)
        entries["range"] = panel.fill_between(time, least, most, color=COLOURS[0], alpha=0.15, lw=0)
        dress(panel, with_unit(symbol(data), data), log, [data])
    return finish(axes, entries, title)


def _norm(data: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    norm = (data**2).sum(dims, skipna=False) ** 0.5
    return norm.rename(f"‖{symbol(data)}‖").assign_attrs(data.attrs)


def _magnitude(data: xr.DataArray) -> xr.DataArray:
    """|data| for a log axis. A start from zero, up to rounding, is left out: it would squash the rest."""
    size = abs(data).astype(float)
    is_start = data["time"] == data["time"][0]
    return size.where(~(is_start & (size < 1e-12 * size.isel(time=slice(2)).max("time"))))


def _size(data: xr.DataArray, log: bool) -> xr.DataArray:
    """One number for each run and time."""
    dims = [dim for dim in data.dims if dim not in ("time", *swept(data))]
    size = _norm(data, dims) if any(data.sizes[dim] > 1 for dim in dims) else data.squeeze(dims)
    return _magnitude(size) if log else size


def _cases(name: str, data: xr.DataArray) -> Iterator[tuple[str, xr.DataArray]]:
    dims = [dim for dim in swept(data) if dim != "seed"]
    # Values that are stepped through together say more than the number of their case.
    marks = [
        mark
        for dim in dims
        for mark in [other for other in data.coords if other != dim and data[other].dims == (dim,)] or [dim]
    ]
    numbered = data.assign_coords({dim: data[dim] for dim in dims})
    for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
        case = numbered.isel(dict(zip(dims, index, strict=True)))
        values = {mark: case[mark].item() for mark in marks}
        words = [f"{m} = {v:g}" if isinstance(v, float) else f"{m} = {v}" for m, v in values.items()]
        yield ", ".join(filter(None, [name, *words])), case


def _failures(data: xr.DataArray) -> str:
    failed = int(data.isel(time=-1).isnull().sum())
    return f" ({failed} failed)" if failed else ""
