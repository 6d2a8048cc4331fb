"""The team in a plane: its graph, and snapshots of its formation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from covey.errors import ModelError
from covey.plots.canvas import PLAIN, axes_for, finish
from covey.plots.reading import Signal, Team, components, first_of, noted_graph, parts, read, swept

NAMED_AGENTS = 16  # up to here a graph's agents sit on a circle, each with its name
LEADER: dict[str, Any] = {"marker": "*", "color": "black", "linestyle": "", "markersize": 11}
DOT: dict[str, Any] = {"marker": "o", "linestyle": ""}


class Edges(NamedTuple):
    """The live links of one mode. The leader is the sender −1."""

    senders: np.ndarray
    receivers: np.ndarray
    weights: np.ndarray

    @classmethod
    def per_mode(cls, links: dict[str, Any]) -> list["Edges"]:
        agents = np.arange(len(links["pinning"][0]))
        ends = np.array([[*links["senders"], *[-1] * len(agents)], [*links["receivers"], *agents]], int)
        weights = np.concatenate([links["weights"], links["pinning"]], axis=1)
        return [cls(ends[0, row > 0], ends[1, row > 0], row[row > 0]) for row in weights]


def _links(graph: Any) -> dict[str, Any]:
    from covey.graph import as_graph  # it brings JAX, which plots of a saved run do not need

    team = as_graph(graph, "graph")
    return team.links._asdict() | {"labels": team.labels}


def _draw_team(ax: Axes, places: np.ndarray, colours: np.ndarray, edges: Edges | None) -> list[Artist]:
    """Agents as dots and the leader, last in `places`, as a star, with an arrow to whoever hears."""
    size = float(np.clip(40 / len(colours) ** 0.5, 2, 7))
    drawn: list[Artist] = [ax.scatter(*places[:-1].T, s=size**2, c=colours, linewidths=0, zorder=3)]
    drawn += ax.plot(*places[-1], zorder=4, **LEADER)
    if edges is not None:
        tails, heads = places[edges.senders], places[edges.receivers]
        # A crowd that hears the leader would bury the links within it.
        crowded = (edges.senders < 0) & (np.count_nonzero(edges.senders < 0) > NAMED_AGENTS)
        lines = list(np.stack([tails, heads], axis=1)[~crowded])
        drawn.append(
            ax.add_collection(LineCollection(lines, colors="0.5", linewidths=size / 9), autolim=False)
        )
        if len(colours) <= NAMED_AGENTS:
            arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "inches", "width": 0.011}
            drawn.append(ax.quiver(*tails.T, *(0.65 * (heads - tails)).T, color="0.5", headwidth=6, **arrows))
    return drawn


class Scene:
    """Where everyone is at each sample of one run, and who hears whom."""

    def __init__(self, run: xr.Dataset, signal: Signal | None, graph: Any, plane: Sequence[int]) -> None:
        data = read(run, first_of(run, "p", "x") if signal is None else signal)
        if swept(data) or "agent" not in data.dims or len(components(data)) > 1:
            raise ModelError(
                f"expected one run's positions, with the dimensions (time, agent, axis), got {data.dims}; "
                "pick one run of a sweep with sel"
            )
        self.time, self.agents = data["time"].values, data["agent"].values.tolist()
        self.team = Team.of(run)
        self.colours = self.team.colours(self.agents)
        captions = [caption for caption, _ in parts(data)]
        places = data.transpose("time", "agent", ...).values.reshape(len(self.time), len(self.agents), -1)
        leader = run.get(f"leader_{data.name}")
        self.has_leader = leader is not None and leader.size == places[:, 0].size
        led = np.asarray(leader if self.has_leader else np.nan * places[:, 0]).reshape(places[:, :1].shape)
        places = np.concatenate([places, led], axis=1)
        if len(captions) == 1:  # agents on a line get a lane each
            lanes = np.broadcast_to(np.r_[1 : len(self.agents) + 1, 0][:, None], places.shape)
            places, captions = np.concatenate([places, lanes], axis=2), [*captions, "agent"]
        if len(plane) != 2 or not set(plane) <= set(range(len(captions))):
            raise ModelError(f"plane: expected two of the axes 0 to {len(captions) - 1}, got {plane!r}")
        self.places, self.captions = places[..., list(plane)], [captions[axis] for axis in plane]
        self.edges = self._edges(noted_graph(run) if graph is None else _links(graph))
        switches = len(self.edges) > 1 and "mode" in run
        self.modes = run["mode"].values.astype(int) if switches else np.zeros(len(self.time), int)

    def _edges(self, links: dict[str, Any]) -> list[Edges]:
        """The links between the agents that are shown, numbered as they are."""
        if "labels" not in links or any(isinstance(array, dict) for array in links.values()):
            return []  # a run notes only a digest of a very large graph
        shown = {str(label): place for place, label in enumerate(self.agents)}
        absent = -2
        places = np.array(
            [*(shown.get(str(a), absent) for a in links["labels"]), -1 if self.has_leader else absent]
        )
        found = []
        for senders, receivers, weights in Edges.per_mode(links):
            kept = (places[senders] != absent) & (places[receivers] != absent)
            found.append(Edges(places[senders][kept], places[receivers][kept], weights[kept]))
        return found

    def frame(self, ax: Axes, places: np.ndarray) -> None:
        """Name the axes, and make room for these places."""
        ax.set_xlabel(self.captions[0], **PLAIN)
        ax.set_ylabel(self.captions[1], **PLAIN)
        ax.update_datalim(places.reshape(-1, 2))
        ax.margins(0.08)
        ax.set_aspect("auto" if "agent" in self.captions else "equal", adjustable="datalim")

    def paths(self, sample: int, trail: float) -> np.ndarray:
        """Of everyone over the last `trail` seconds, as (agents and leader, points, 2)."""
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
        ax.set_title(
            f"t = {self.time[sample]:.2f} s" + f", mode {mode}" * (len(self.edges) > 1), fontsize="medium"
        )
        edges = self.edges[mode] if self.edges else None
        return [ax.add_collection(trails), *_draw_team(ax, self.places[sample], self.colours, edges)]

    def key(self, axes: list[Axes]) -> dict[str, Artist]:
        leader = {"leader": Line2D([], [], **LEADER)} if self.has_leader else {}
        return self.team.key(self.agents, axes, **DOT) | leader


def snapshots(
    run: xr.Dataset,
    times: Sequence[float] | float | None = None,
    *,
    signal: Signal | None = None,
    graph: Any = None,
    plane: Sequence[int] = (0, 1),
    trail: float = 1.0,
    ax: Any = None,
    title: str | None = None,
) -> Any:
    """The team and its live links, in one panel for each of `times`: six even steps by default.

    `signal` holds the positions, `p` or else `x` by default, and `plane` picks two of its axes.
    Paths show for the last `trail` seconds. The links are the run's own unless `graph` is given.
    """
    scene = Scene(run, signal, graph, plane)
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


def graph(graph: Any, *, positions: Any = None, ax: Any = None, title: str | None = None) -> Any:
    """Who hears whom, with an arrow to the one who hears, in one panel per mode.

    `graph` is a `covey.Graph`, a list of them, or a run. `positions` has one row (x, y) per agent.
    """
    links = noted_graph(graph) if isinstance(graph, xr.Dataset) else _links(graph)
    if not links or any(isinstance(array, dict) for array in links.values()):
        raise ModelError("this run does not hold its graph; pass the diagram's, bd.graph")
    labels, modes = links["labels"], Edges.per_mode(links)
    team, places = Team(labels), _layout(len(labels), modes, positions)
    axes = axes_for(ax, len(modes), min(3, len(modes)), height=3.6 if len(modes) < 3 else 2.4)
    entries: dict[str, Artist] = {}
    for mode, (panel, edges) in enumerate(zip(axes, modes, strict=True)):
        if len(labels) <= NAMED_AGENTS:
            _draw_named(panel, places, labels, team.colours(labels), edges)
        else:
            _draw_team(panel, np.vstack([places[:-1], [np.nan] * 2]), team.colours(labels), edges)
            pinned = places[edges.receivers[edges.senders < 0]]
            ring = {"markerfacecolor": "none", "markersize": 5, "markeredgewidth": 0.4, "color": "black"}
            entries["hears the leader"] = panel.plot(*pinned.T, **DOT, **ring)[0]
        panel.set(title=f"mode {mode}" if len(modes) > 1 else "", aspect="equal")
        panel.set_axis_off()
    return finish(axes, (team.key(labels, axes) if len(labels) > NAMED_AGENTS else {}) | entries, title)


def _layout(agents: int, modes: list[Edges], positions: Any) -> np.ndarray:
    """A place for each agent, and last the leader's."""
    if positions is not None:
        places = np.asarray(positions, float)
        if places.shape != (agents, 2):
            raise ModelError(f"positions: expected shape {(agents, 2)}, got {places.shape}")
        return np.vstack([places, places.mean(axis=0) - [0.9 * np.ptp(places) or 1, 0]])
    if agents <= NAMED_AGENTS:
        angles = np.pi * (1 - 2 * np.arange(1, agents + 2) / (agents + 1))
        return np.column_stack([np.cos(angles), np.sin(angles)])
    import pygraphviz

    springs = pygraphviz.AGraph(overlap="true", splines="false")
    springs.add_nodes_from(range(agents), shape="point")
    springs.add_edges_from((s, r) for edges in modes for s, r, _ in zip(*edges, strict=True) if s >= 0)
    springs.layout("sfdp")
    return np.array(
        [*(springs.get_node(agent).attr["pos"].split(",") for agent in range(agents)), (0, 0)], float
    )


def _draw_named(
    ax: Axes, places: np.ndarray, labels: Sequence[Any], colours: np.ndarray, edges: Edges
) -> None:
    is_led = bool((edges.senders < 0).any())
    boxes = []
    for place, name, colour in zip(
        places, [*labels, "leader"], [*colours, np.array([0, 0, 0, 1])], strict=True
    ):
        shape = "circle,pad=0.45" if len(str(name)) < 3 else "round,pad=0.45"
        ink = "black" if colour[:3] @ [0.3, 0.59, 0.11] > 0.45 else "white"
        box = {"boxstyle": shape, "facecolor": colour, "linewidth": 0}
        text = ax.text(*place, str(name), ha="center", va="center", color=ink, bbox=box, **PLAIN)
        text.set_visible(is_led or len(boxes) < len(labels))
        boxes.append(text.get_bbox_patch())
    pairs = set(zip(edges.senders, edges.receivers, strict=True))
    for sender, receiver, weight in zip(*edges, strict=True):
        tail, head, bend = places[sender], places[receiver], 0.15 * ((receiver, sender) in pairs)
        ends = {"patchA": boxes[sender], "patchB": boxes[receiver], "connectionstyle": f"arc3,rad={bend}"}
        # Above the names, whose boxes have no size until they are drawn.
        ax.add_patch(
            FancyArrowPatch(tail, head, arrowstyle="-|>", mutation_scale=13, color="0.25", zorder=4, **ends)
        )
        if (edges.weights != 1).any():
            along = head - tail
            middle = tail + 0.42 * along + bend / 2 * np.array([along[1], -along[0]])
            paper = {"facecolor": "white", "linewidth": 0, "pad": 1}
            ax.text(
                *middle, f"{weight:.3g}", ha="center", va="center", fontsize="small", bbox=paper, zorder=5
            )
    ax.update_datalim(places)
    ax.margins(0.14)
    ax.autoscale_view()
