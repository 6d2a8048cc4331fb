"""The team in a plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from covey.core.errors import ModelError
from covey.plots.canvas import PLAIN, axes_for, finish
from covey.plots.graphs import DOT, LEADER, Edges, draw_team, links_of
from covey.plots.placing import NAMED_AGENTS
from covey.plots.reading import Signal, Team, components, first_of, parts, read, swept


class Scene:
    """Where everyone is at each sample of one run, and who hears whom."""

    def __init__(
        self, run: xr.Dataset, signal: Signal | None, graph: Any, lost: Signal | None, plane: Sequence[int]
    ) -> None:
        data = read(run, first_of(run, "p", "x") if signal is None else signal)
        if "agent" in data.coords and "agent" not in data.dims:  # a single agent was selected
            data = data.expand_dims("agent")
        if swept(data) or "agent" not in data.dims or len(components(data)) > 1:
            raise ModelError(
                f"expected one run's positions, with the dimensions (time, agent, axis), got {data.dims}"
                + "; pick one run of a sweep with sel" * bool(swept(data))
            )
        # In a sweep, a failed run ends early and a small team lacks agents.
        data = data.dropna("time", how="all").dropna("agent", how="all")
        run = run.sel(time=data["time"])
        self.time, self.agents = data["time"].values, data["agent"].values.tolist()
        self.decimals = max(2, 1 - int(np.floor(np.log10(np.ptp(self.time) or 1))))
        self.team = Team.of(run)
        self.colours = self.team.colours(self.agents)
        captions = [caption for caption, _ in parts(data)]
        places = data.transpose("time", "agent", ...).values.reshape(len(self.time), len(self.agents), -1)
        leader = run.get(f"leader_{data.name}")
        self.has_leader = leader is not None and leader.size == places[:, 0].size
        led = np.asarray(leader if self.has_leader else np.nan * places[:, 0]).reshape(places[:, :1].shape)
        places = np.concatenate([places, led], axis=1)
        self.has_lanes = len(captions) == 1
        if self.has_lanes:  # agents that move on a line are drawn side by side, one to a lane
            numbers = np.r_[1 : len(self.agents) + 1, 0 if self.has_leader else np.nan]
            lanes = np.broadcast_to(numbers[:, None], places.shape)
            places, captions = np.concatenate([places, lanes], axis=2), [*captions, "agent"]
        if len(plane) != 2 or not set(plane) <= set(range(len(captions))):
            raise ModelError(f"plane: expected two of the axes 0 to {len(captions) - 1}, got {plane!r}")
        self.places, self.captions = places[..., list(plane)], [captions[axis] for axis in plane]
        self.edges = self._edges(links := links_of(run if graph is None else graph))
        self.lost = None if lost is None else read(run, lost).values.reshape(len(self.time), -1) > 0
        count = len(links.get("senders", ())) + len(links.get("labels", ()))
        if self.lost is not None and self.lost.shape[1] != count:
            raise ModelError(f"lost: expected a row for each of {count} links, got {self.lost.shape[1]}")
        switches = len(self.edges) > 1 and "mode" in run
        self.modes = run["mode"].values.astype(int) if switches else np.zeros(len(self.time), int)

    def _edges(self, links: dict[str, Any]) -> list[Edges]:
        """The links between the agents that are shown, numbered as they are."""
        if not links:
            return []
        shown = {str(label): place for place, label in enumerate(self.agents)}
        absent = -2
        places = np.array(
            [*(shown.get(str(a), absent) for a in links["labels"]), -1 if self.has_leader else absent]
        )
        modes = [
            e._replace(senders=places[e.senders], receivers=places[e.receivers])
            for e in Edges.per_mode(links)
        ]
        return [edges.where((edges.senders != absent) & (edges.receivers != absent)) for edges in modes]

    def frame(self, ax: Axes, places: np.ndarray) -> None:
        """Name the axes, and make room for these places."""
        ax.set_xlabel(self.captions[0], **PLAIN)
        ax.set_ylabel(self.captions[1], **PLAIN)
        ax.update_datalim(places.reshape(-1, 2))
        ax.margins(0.08)
        ax.autoscale_view()
        ax.set_aspect("auto" if self.has_lanes else "equal", adjustable="datalim")
        ax.locator_params(nbins=4)  # ticks that followed the panel's size would outgrow its layout
        if self.has_lanes:
            lanes = np.unique(np.linspace(1, len(self.agents), min(len(self.agents), 8)).round().astype(int))
            names = [str(self.agents[lane - 1]) for lane in lanes]
            axis = ax.yaxis if self.captions[1] == "agent" else ax.xaxis
            axis.set_ticks(lanes, [name[:7] + "…" if len(name) > 8 else name for name in names], **PLAIN)

    def paths(self, sample: int, trail: float) -> np.ndarray:
        """Everyone's positions over the last `trail` seconds, as (agents and leader, points, 2)."""
        first = int(np.searchsorted(self.time, self.time[sample] - max(trail, 0)))
        return self.places[first : sample + 1][:: -max(1, (sample - first) // 200)].swapaxes(0, 1)

    def draw(self, ax: Axes, sample: int, trail: float) -> list[Artist]:
        """The team at one sample, with its paths."""
        paths = self.paths(sample, trail)
        is_crowd = len(self.agents) > NAMED_AGENTS
        colours: Any = [*self.colours, (0, 0, 0, 1)]
        trails = LineCollection(list(paths[-1:] if is_crowd else paths), linewidths=0.9, alpha=0.45)
        trails.set_color(colours[-1:] if is_crowd else colours)
        mode = self.modes[sample]
        moment = f"t = {self.time[sample]:.{self.decimals}f} s"
        ax.set_title(moment + f", mode {mode}" * (len(self.edges) > 1), fontsize="medium")
        edges = self.edges[mode] if self.edges else None
        if edges is not None and self.lost is not None:
            edges = edges.where(~self.lost[sample, edges.numbers])
        return [
            ax.add_collection(trails, autolim=False),
            *draw_team(ax, self.places[sample], self.colours, edges),
        ]

    def key(self, axes: list[Axes]) -> dict[str, Artist]:
        """The legend's entries for the agents and the leader."""
        leader = {"leader": Line2D([], [], **LEADER)} if self.has_leader else {}
        return self.team.key(self.agents, axes, **DOT) | leader


def snapshots(
    run: xr.Dataset,
    times: Sequence[float] | float | None = None,
    *,
    signal: Signal | None = None,
    graph: Any = None,
    lost: Signal | None = None,
    plane: Sequence[int] = (0, 1),
    trail: float = 1.0,
    ax: Any = None,
    title: str | None = None,
) -> Any:
    """The team and its live links, in one panel for each of `times`: six even steps by default.

    `signal` holds the positions, `p` or else `x` by default, and `plane` picks two of its axes.
    Paths show for the last `trail` seconds. The links are the run's own unless `graph` is given.
    `lost` is a signal that is 1 on the links that are down, as a network records it; they are left out.
    """
    scene = Scene(run, signal, graph, lost, plane)
    start, end = scene.time[[0, -1]]
    moments = np.linspace(start, end, 6) if times is None else np.ravel(times)
    if not moments.size or not ((start - 1e-9 <= moments) & (moments <= end + 1e-9)).all():
        raise ModelError(f"times: expected some from {start:g} to {end:g} s, got {times!r}")
    columns = 2 if len(moments) == 4 else min(3, len(moments))
    axes = axes_for(ax, len(moments), columns, height=min(4.5, 6.6 / columns))
    samples = [int(np.abs(scene.time - moment).argmin()) for moment in moments]
    shown = [scene.paths(sample, trail).reshape(-1, 2) for sample in samples]
    corners = np.array([[np.nanmin(places, axis=0), np.nanmax(places, axis=0)] for places in shown])
    half = np.ptp(corners, axis=1).max(axis=0) / 2  # one scale for all, each around its own middle
    for panel, sample, middle in zip(axes, samples, corners.mean(axis=1), strict=True):
        scene.frame(panel, np.array([middle - half, middle + half]))
        scene.draw(panel, sample, trail)
    return finish(axes, scene.key(axes), title)
