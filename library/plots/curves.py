"""Signals against time."""

import itertools
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from covey.errors import ModelError, unknown
from covey.plots.canvas import PLAIN, axes_for, finish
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
    with_unit,
)
from covey.tables import SPREAD

BAND = f"{100 * SPREAD[0]:g}th to {100 * SPREAD[1]:g}th percentile"
DASHES: Any = ("-", "--", "-.", ":")
COLUMNS = 400  # of a crowded panel, in each of which a curve keeps its extremes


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
    arrays = [read(run, signal) for signal in shown or [first_of(run, "p", "x")]]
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
        entries |= _curves(panel, _magnitude(data) if log else data, team.colours(own) if own else ["0.2"])
        if leader is not None:
            _curves(panel, _magnitude(leader) if log else leader, ["black"], linestyle="--")
            entries["leader"] = Line2D([], [], color="black", linestyle="--")
        _dress(panel, caption, log)
    return finish(axes, team.key(list(agents), axes) | entries, title)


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
    """The Euclidean norm of each agent's error, `e` or else `x` by default, on a log axis."""
    arrays = [read(run, signal) for signal in shown or [first_of(run, "e", "x")]]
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
    shown = shown or (first_of(next(iter(named.values())), "e", "x"),)
    axes, entries, notes = axes_for(ax, len(shown), height=2.6), dict[str, Artist](), dict[str, Artist]()
    for panel, signal in zip(axes, shown, strict=True):
        cases = [case for name, run in named.items() for case in _cases(str(name), _size(read(run, signal)))]
        for (name, data), colour, dashes in zip(cases, palette(len(cases)), itertools.cycle(DASHES)):
            notes |= _curves(panel, _magnitude(data) if log else data, [colour], linestyle=dashes)
            entries[name + _failures(data)] = Line2D([], [], color=colour, linestyle=dashes)
        _dress(panel, with_unit(symbol(data), data), log)
    listed = list(entries.items())
    step = -(-len(listed) // (2 * len(COLOURS)))  # of a long scale, a few values tell the rest
    return finish(axes, {name: line for name, line in listed[::step] if name} | notes, title)


def bands(
    runs: xr.Dataset, *shown: Signal, ax: Any = None, log: bool = False, title: str | None = None
) -> Any:
    """The median, the quartiles and the whole range over all runs of a sweep, in one panel per signal."""
    arrays = [_size(read(runs, signal)) for signal in shown or [first_of(runs, "e", "x")]]
    axes, entries = axes_for(ax, len(arrays)), dict[str, Artist]()
    for panel, data in zip(axes, arrays, strict=True):
        values = _by_run(_magnitude(data) if log else data)
        least, low, median, high, most = _quantiles(values, [0, 0.25, 0.5, 0.75, 1])[..., 0]
        time = data["time"].values
        entries[f"median of {len(values)} runs{_failures(data)}"] = panel.plot(time, median, COLOURS[0])[0]
        entries["quartiles"] = panel.fill_between(time, low, high, color=COLOURS[0], alpha=0.35, lw=0)
        entries["range"] = panel.fill_between(time, least, most, color=COLOURS[0], alpha=0.15, lw=0)
        _dress(panel, with_unit(symbol(data), data), log)
    return finish(axes, entries, title)


def _norm(data: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    norm = (data**2).sum(dims, skipna=False) ** 0.5
    return norm.rename(f"‖{symbol(data)}‖").assign_attrs(data.attrs)


def _magnitude(data: xr.DataArray) -> xr.DataArray:
    """|data| for a log axis. A start from zero, up to rounding, is left out: it would squash the rest."""
    size = abs(data).astype(float)
    is_start = data["time"] == data["time"][0]
    return size.where(~(is_start & (size < 1e-12 * size.isel(time=slice(2)).max("time"))))


def _size(data: xr.DataArray) -> xr.DataArray:
    """One number for each run and time."""
    dims = [dim for dim in data.dims if dim not in ("time", *swept(data))]
    return _norm(data, dims) if any(data.sizes[dim] > 1 for dim in dims) else data.squeeze(dims)


def _cases(name: str, data: xr.DataArray) -> Iterator[tuple[str, xr.DataArray]]:
    dims = [dim for dim in swept(data) if dim != "seed"]
    for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
        values = [data[dim].values[i] for dim, i in zip(dims, index, strict=True)]
        words = [
            f"{d} = {v:g}" if isinstance(v, float) else f"{d} = {v}"
            for d, v in zip(dims, values, strict=True)
        ]
        yield ", ".join(filter(None, [name, *words])), data.isel(dict(zip(dims, index, strict=True)))


def _failures(data: xr.DataArray) -> str:
    failed = int(data.isel(time=-1).isnull().sum())
    return f" ({failed} failed)" if failed else ""


def _by_run(data: xr.DataArray) -> np.ndarray:
    """The values as (runs, time, agents)."""
    values = data.transpose(*swept(data), "time", ...).values
    return values.reshape(-1, data.sizes["time"], data.sizes.get("agent", 1))


def _quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Over the runs that have not failed by each time."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all may have
        return (np.nanquantile if np.isnan(values).any() else np.quantile)(values, levels, axis=0)


def _curves(ax: Axes, data: xr.DataArray, colours: Any, **style: Any) -> dict[str, Artist]:
    """Draw a curve per agent, and give the legend's entry for their bands, if there are any."""
    time, runs = data["time"].values, _by_run(data)
    low, middle, high = _quantiles(runs, [SPREAD[0], 0.5, SPREAD[1]]) if len(runs) > 1 else [runs[0]] * 3
    if len(colours) > len(COLOURS):
        thin: dict[str, Any] = {
            "linewidths": max(0.3, 3 / len(colours) ** 0.5),
            "rasterized": len(colours) > 100,
        }
        ax.add_collection(LineCollection(list(_thinned(time, middle)), colors=colours, **thin))
        return {}
    steps = "steps-post" if data.dtype.kind in "biu" else "default"
    for agent, colour in enumerate(colours):
        ax.plot(time, middle[:, agent], color=colour, linewidth=1.2, drawstyle=steps, **style)
        if len(runs) > 1:
            ax.fill_between(time, low[:, agent], high[:, agent], color=colour, alpha=0.2, linewidth=0)
    if steps != "default":
        ax.locator_params(axis="y", integer=True)
    return {BAND: Patch(color="0.5", alpha=0.3, linewidth=0)} if len(runs) > 1 else {}


def _thinned(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Curves as (agents, points, 2), with no more points than show, and every peak."""
    samples, agents = values.shape
    width = max(1, samples // COLUMNS)
    starts = np.arange(0, samples - width + 1, width)[:, None]
    columns = values[: len(starts) * width].reshape(-1, width, agents)
    ends = np.broadcast_to(
        np.r_[0, len(starts) * width - 1 : samples][:, None], (samples % width + 2, agents)
    )
    kept = np.sort(np.concatenate([starts + columns.argmin(1), starts + columns.argmax(1), ends]), axis=0)
    return np.stack([time[kept].T, np.take_along_axis(values, kept, axis=0).T], axis=-1)


def _dress(ax: Axes, caption: str, log: bool) -> None:
    if log:
        ax.set_yscale("log", nonpositive="mask")
    ax.set_ylabel(caption, **PLAIN)
    ax.set_xlabel("time (s)")
    ax.margins(x=0)
    ax.autoscale_view()
    if log and np.ptp(np.log10(ax.get_ylim())) > 3:
        ax.yaxis.minorticks_off()  # they would run together, and take longer to draw than the curves
    ax.grid(alpha=0.3, linewidth=0.5)
