"""What the plots read from a run: signals, their captions, the graph, and each agent's colour."""

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D

from covey.core.errors import ModelError, unknown
from covey.plots.canvas import PLAIN
from covey.results.storage import as_run

Signal: TypeAlias = str | xr.DataArray | Callable[[xr.Dataset], xr.DataArray]
"""A signal's name, a function of the run such as `metrics.afe`, or the values themselves."""

# Okabe and Ito's colours, which readers with any common colour blindness tell apart. Black is the leader's.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442", "#999999")
SYMBOLS = {"delta": "δ", "zeta": "ζ", "kappa": "κ"}


def timed(run: xr.Dataset) -> list[str]:
    """The names of the signals."""
    return [str(name) for name in as_run(run) if "time" in run[name].dims]


def read(run: xr.Dataset, signal: Signal) -> xr.DataArray:
    """The samples of a signal, which must have a time dimension."""
    known = timed(run)
    if isinstance(signal, str) and signal not in run:
        raise unknown("signal", signal, known)
    data = run[signal] if isinstance(signal, str) else signal(run) if callable(signal) else signal
    if not isinstance(data, xr.DataArray) or not data.sizes.get("time"):
        got = f"{signal!r}, which is a metric or of one time" if isinstance(signal, str) else f"{data!r:.60}"
        raise ModelError(f"expected a signal's name or samples against time in each argument, got {got}")
    return data


def first_of(run: xr.Dataset, *names: str) -> str:
    """The first of these signals that the run has, or else the run's first signal."""
    known = timed(run) or [str(name) for name in run]
    return next((name for name in (*names, *known) if name in known), names[0])


def swept(data: xr.DataArray) -> list[Hashable]:
    """The dimensions that tell runs apart. They come before time."""
    return [dim for dim in data.dims[: data.dims.index("time")] if dim != "agent"]


def components(data: xr.DataArray) -> list[Hashable]:
    """The dimensions within one agent's signal."""
    return [dim for dim in data.dims[data.dims.index("time") + 1 :] if dim != "agent"]


def symbol(data: xr.DataArray) -> str:
    """The name of a signal as a plot shows it."""
    return SYMBOLS.get(str(data.name), str(data.name or "value"))


def with_unit(text: str, data: xr.DataArray) -> str:
    """The text, followed by the signal's unit if it has one."""
    return f"{text} ({unit})" if (unit := data.attrs.get("units")) else text


def parts(data: xr.DataArray) -> list[tuple[str, xr.DataArray]]:
    """Each component of a signal, with a caption such as "p₁ (rad)"."""
    dims, found = components(data), []
    subscripts = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
    for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
        marks = [
            f" {data[dim].values[i]}" if dim in data.coords else str(i + 1).translate(subscripts)
            for dim, i in zip(dims, index, strict=True)
            if data.sizes[dim] > 1 or dim in data.coords
        ]
        part = data.isel(dict(zip(dims, index, strict=True)))
        found.append((with_unit(symbol(data) + ",".join(marks), data), part))
    return found


def noted_graph(run: xr.Dataset) -> dict[str, Any]:
    """The arrays of the graph that a run was made on. Empty if it has none."""
    return json.loads(run.attrs.get("parameters", "{}")).get("values", {}).get("graph") or {}


def palette(count: int) -> np.ndarray:
    """Distinct colours for a few things, and a scale for many."""
    if count <= len(COLOURS):
        return to_rgba_array(COLOURS)[:count]
    return colormaps["viridis"](np.linspace(0, 1, count))


class Team:
    """The agents' colours. Each follows from an agent's place in the whole team, also in a selection."""

    def __init__(self, labels: Sequence[Any]) -> None:
        self.places = {str(label): place for place, label in enumerate(labels)}
        self.is_large = len(labels) > len(COLOURS)

    @classmethod
    def of(cls, run: xr.Dataset) -> "Team":
        """The whole team of a run, also if only some of its agents were selected."""
        own = np.atleast_1d(run["agent"]).tolist() if "agent" in run.coords or "agent" in run.dims else []
        whole = noted_graph(run).get("labels", [])
        return cls(whole if set(map(str, own)) <= set(map(str, whole)) else own)

    def colours(self, labels: Sequence[Any]) -> np.ndarray:
        """A row of RGBA values for each of these agents."""
        return palette(len(self.places))[[self.places[str(label)] for label in labels]]

    def key(self, labels: Sequence[Any], axes: list[Axes], **style: Any) -> dict[str, Artist]:
        """Legend entries for a few agents. For many, a colour bar is drawn in their place."""
        if len(labels) <= len(COLOURS):
            pairs = zip(labels, self.colours(labels), strict=True)
            return {f"agent {label}": Line2D([], [], color=colour, **style) for label, colour in pairs}
        names, scale = list(self.places), ScalarMappable(Normalize(0, len(self.places) - 1), "viridis")
        bar = axes[0].figure.colorbar(scale, ax=axes, label="agent", aspect=30)
        ticks = np.linspace(0, len(names) - 1, 5).astype(int).tolist()
        bar.set_ticks(ticks, labels=[names[tick] for tick in ticks], **PLAIN)
        return {}
