"""One panel of curves against time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from covey.plots.canvas import PLAIN
from covey.plots.reading import COLOURS, swept
from covey.results.tables import SPREAD

BAND = f"{100 * SPREAD[0]:g}th to {100 * SPREAD[1]:g}th percentile"
COLUMNS = 400  # a crowded panel keeps each curve's extremes in each of this many columns


def by_run(data: xr.DataArray) -> np.ndarray:
    """The values as (runs, time, agents)."""
    values = data.transpose(*swept(data), "time", ...).values
    return values.reshape(-1, data.sizes["time"], data.sizes.get("agent", 1))


def quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Quantiles over the runs that have not failed by each time. `np.nanquantile` is far slower."""
    ordered = np.sort(values.astype(float), axis=0)  # NaN comes last
    places = np.multiply.outer(levels, np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0))
    low, high = (np.take_along_axis(ordered, to(places).astype(int), axis=0) for to in (np.floor, np.ceil))
    return low + places % 1 * (high - low)


def draw_curves(ax: Axes, data: xr.DataArray, colours: Any, **style: Any) -> dict[str, Artist]:
    """Draw a curve per agent, and give the legend's entry for their bands, if there are any."""
    time, runs = data["time"].values, by_run(data)
    low, middle, high = quantiles(runs, [SPREAD[0], 0.5, SPREAD[1]]) if len(runs) > 1 else [runs[0]] * 3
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
    """Curves as (agents, points, 2), reduced to the points that can be seen. Every peak is kept."""
    samples, agents = values.shape
    width = max(1, samples // COLUMNS)
    starts = np.arange(0, samples - width + 1, width)[:, None]
    columns = values[: len(starts) * width].reshape(-1, width, agents)
    ends = np.broadcast_to(
        np.r_[0, len(starts) * width - 1 : samples][:, None], (samples % width + 2, agents)
    )
    kept = np.sort(np.concatenate([starts + columns.argmin(1), starts + columns.argmax(1), ends]), axis=0)
    return np.stack([time[kept].T, np.take_along_axis(values, kept, axis=0).T], axis=-1)


def dress(ax: Axes, caption: str, log: bool, shown: Sequence[xr.DataArray]) -> None:
    """Label and scale the axes. The scale ignores runs that fail, as they would flatten the others."""
    runs = [run for data in shown for run in by_run(data)]
    sound = [run for run in runs if not np.isnan(run[-1]).all()]
    if 0 < len(sound) < len(runs):
        ax.dataLim.intervaly = min(map(np.nanmin, sound)), max(map(np.nanmax, sound))
    if log:
        ax.set_yscale("log", nonpositive="mask")
    ax.set_ylabel(caption, **PLAIN)
    ax.set_xlabel("time (s)")
    ax.margins(x=0)
    ax.autoscale_view()
    if log and np.ptp(np.log10(ax.get_ylim())) > 3:
        ax.yaxis.minorticks_off()  # they would run together, and take longer to draw than the curves
    ax.grid(alpha=0.3, linewidth=0.5)
