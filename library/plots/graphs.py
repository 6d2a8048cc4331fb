"""Who hears whom."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch

from covey.core.errors import ModelError
from covey.plots.canvas import PLAIN, axes_for, finish
from covey.plots.placing import NAMED_AGENTS, placed
from covey.plots.reading import Team, noted_graph

LEADER: dict[str, Any] = {"marker": "*", "color": "black", "linestyle": "", "markersize": 11}
DOT: dict[str, Any] = {"marker": "o", "linestyle": ""}


class Edges(NamedTuple):
    """The live links of one mode. The leader is the sender −1."""

    senders: np.ndarray
    receivers: np.ndarray
    weights: np.ndarray
    numbers: np.ndarray
    """Each link's row in a signal that has one row per link."""

    def where(self, kept: np.ndarray) -> "Edges":
        """The links for which `kept` is true."""
        return Edges(*(array[kept] for array in self))

    @classmethod
    def per_mode(cls, links: dict[str, Any]) -> list["Edges"]:
        """The live links of each mode, from the arrays that `links_of` gives."""
        agents = np.arange(len(links["pinning"][0]))
        ends = np.array([[*links["senders"], *[-1] * len(agents)], [*links["receivers"], *agents]], int)
        weights = np.concatenate([links["weights"], links["pinning"]], axis=1)
        return [cls(ends[0], ends[1], row, np.arange(len(row))).where(row > 0) for row in weights]


def links_of(graph: Any) -> dict[str, Any]:
    """The arrays of a graph, or of the one that a run was made on. Empty if the run does not hold it."""
    if isinstance(graph, xr.Dataset):
        noted = noted_graph(graph)
        return {} if any(isinstance(digest, dict) for digest in noted.values()) else noted
    from covey.graph.graph import as_graph  # it brings JAX, which plots of a saved run do not need

    team = as_graph(graph, "graph")
    return team.links._asdict() | {"labels": team.labels}


def _dot_size(agents: int) -> float:
    return float(np.clip(40 / agents**0.5, 2, 7))


def draw_team(ax: Axes, places: np.ndarray, colours: np.ndarray, edges: Edges | None) -> list[Artist]:
    """Draw the agents as dots, the leader (last in `places`) as a star, and arrows to the receivers."""
    size = _dot_size(len(colours))
    drawn: list[Artist] = [
        ax.scatter(places[:-1, 0], places[:-1, 1], s=size**2, c=colours, linewidths=0, zorder=3)
    ]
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
            arrows: Any = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "inches", "width": 0.011}
            drawn.append(ax.quiver(*tails.T, *(0.65 * (heads - tails)).T, color="0.5", headwidth=6, **arrows))
    return drawn


def graph(graph: Any, *, positions: Any = None, ax: Any = None, title: str | None = None) -> Any:
    """Who hears whom, with an arrow to the one who hears, in one panel per mode.

    `graph` is a `covey.Graph`, a list of them, or a run. `positions` has one row (x, y) per agent.
    """
    links = links_of(graph)
    if not links:
        raise ModelError("this run does not hold its graph; pass the diagram's, bd.graph")
    labels, modes = links["labels"], Edges.per_mode(links)
    ends = np.concatenate([np.array([edges.senders, edges.receivers]) for edges in modes], axis=1)
    team, places = Team(labels), placed(len(labels), ends, positions)
    axes = axes_for(ax, len(modes), min(3, len(modes)), height=3.6 if len(modes) < 3 else 2.4)
    entries: dict[str, Artist] = {}
    for mode, (panel, edges) in enumerate(zip(axes, modes, strict=True)):
        if len(labels) <= NAMED_AGENTS:
            _draw_named(panel, places, labels, team.colours(labels), edges)
        else:
            draw_team(panel, places, team.colours(labels), edges.where(edges.senders >= 0))
            pinned = places[edges.receivers[edges.senders < 0]]
            ring: Any = {
                "markerfacecolor": "none",
                "markersize": _dot_size(len(labels)) + 3,
                "markeredgewidth": 0.4,
                "color": "black",
            }
            entries["hears the leader"] = panel.plot(*pinned.T, **DOT, **ring)[0]
        panel.set(title=f"mode {mode}" if len(modes) > 1 else "", aspect="equal")
        panel.set_axis_off()
    return finish(axes, (team.key(labels, axes) if len(labels) > NAMED_AGENTS else {}) | entries, title)


def _draw_named(
    ax: Axes, places: np.ndarray, labels: Sequence[Any], colours: np.ndarray, edges: Edges
) -> None:
    is_led = bool((edges.senders < 0).any())
    boxes: list[Any] = []
    centred = {"ha": "center", "va": "center", **PLAIN}
    for place, name, colour in zip(
        places, [*labels, "leader"], [*colours, np.array([0, 0, 0, 1])], strict=True
    ):
        shape = "circle,pad=0.45" if len(str(name)) < 3 else "round,pad=0.45"
        ink = "black" if colour[:3] @ [0.3, 0.59, 0.11] > 0.45 else "white"
        box = {"boxstyle": shape, "facecolor": colour, "linewidth": 0}
        text = ax.text(place[0], place[1], str(name), color=ink, bbox=box, **centred)
        text.set_visible(is_led or len(boxes) < len(labels))
        boxes.append(text.get_bbox_patch())
    pairs = set(zip(edges.senders, edges.receivers, strict=True))
    for sender, receiver, weight, _ in zip(*edges, strict=True):
        tail, head, bend = places[sender], places[receiver], 0.15 * ((receiver, sender) in pairs)
        ends = {"patchA": boxes[sender], "patchB": boxes[receiver], "connectionstyle": f"arc3,rad={bend}"}
        # Arrows are drawn after the names, whose boxes have no size until then.
        ax.add_patch(
            FancyArrowPatch(tail, head, arrowstyle="-|>", mutation_scale=13, color="0.25", zorder=4, **ends)
        )
        if (edges.weights != 1).any():
            along = head - tail
            middle = tail + 0.42 * along + bend / 2 * np.array([along[1], -along[0]])
            paper = {"facecolor": "white", "linewidth": 0, "pad": 1}
            ax.text(middle[0], middle[1], f"{weight:.3g}", bbox=paper, zorder=5, size="small", **centred)
    ax.update_datalim(places)
    ax.margins(0.14)
    ax.autoscale_view()
