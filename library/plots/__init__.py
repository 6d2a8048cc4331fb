"""Figures of runs and sweeps. Each function draws on the axes `ax`, or on a new figure, and returns them."""

from covey.plots.animation import Animation, animate
from covey.plots.canvas import panels, save
from covey.plots.curves import bands, errors, overlay, signals
from covey.plots.graphs import graph
from covey.plots.scenes import snapshots

__all__ = [
    "Animation",
    "animate",
    "bands",
    "errors",
    "graph",
    "overlay",
    "panels",
    "save",
    "signals",
    "snapshots",
]
