"""Maps of where a loop is stable. Each draws on the axes `ax`, or on a new figure, and returns them."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from covey.analysis.criteria.switching import GainLoop
from covey.analysis.criteria.verdicts import Poles
from covey.analysis.graph.splitting import deciding_eigenvalues
from covey.analysis.linear.agents import Agents
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.operating import locate
from covey.core.errors import ModelError
from covey.core.parameters import numbers
from covey.plots.canvas import axes_for, finish

KINDS = 8  # how many unlike agents a region is drawn for
GRID = 61
STABLE = "#cfe3f3"
MOST_STATES = 12  # of agents that all hear each other: a map takes thousands of mean-square tests


def _shade(ax: Axes, x: np.ndarray, y: np.ndarray, growth: np.ndarray, label: str) -> dict[str, Any]:
    """Fill where the growth rate is negative, with a line for each of some rates of decay."""
    if growth.min() < 0:
        ax.contourf(x, y, growth, [growth.min() - 1, 0], colors=STABLE)
        levels = MaxNLocator(4).tick_values(0, -growth.min())[1:]
        rates = ax.contour(x, y, -growth, levels, colors="0.5", linewidths=0.5)
        ax.clabel(rates, fmt="%g", fontsize="x-small")
    if growth.min() < 0 < growth.max():
        ax.contour(x, y, growth, [0], colors="C0", linewidths=1.2)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    return {
        label: Patch(facecolor=STABLE, edgecolor="C0"),
        "decay rate, 1/s": Line2D([], [], color="0.5", lw=0.5),
    }


def _grids(limits: Any, usual: Any) -> list[np.ndarray]:
    ranges = numbers(usual if limits is None else limits, "limits")
    if ranges.shape != (2, 2) or (ranges[:, 0] >= ranges[:, 1]).any():
        raise ModelError(f"limits: expected ((left, right), (bottom, top)), got {limits!r:.60}")
    return [np.linspace(low, high, GRID) for low, high in ranges]


def stable_region(
    bd: Any, limits: Any = None, *, ax: Any = None, title: str | None = None, at: Any = None, **options: Any
) -> Axes:
    """The eigenvalues λ of H for which an agent with its controller is stable, and the graph's own.

    Identical agents are stable exactly if all crosses lie in the region. For unlike ones it is the region
    common to several of them, which is a guide only. Without a leader, λ = 0 is left out. `limits` is
    ((left, right), (bottom, top)); `at` and the options are those of `linearize`.
    """
    loop = Loop(bd, **options)
    loop.require_team("stable_region")
    agents = Agents(locate(loop, at), KINDS)
    values = deciding_eigenvalues(agents.graph, loop.is_leaderless)
    right, top = 1.25 * values.real.max(initial=1e-3), np.abs(values.imag).max(initial=0)
    x, y = _grids(limits, [(-0.1 * right, right), np.array([-1, 1]) * max(1.5 * top, 0.4 * right)])
    model = agents.closed(x + 1j * y[:, None])
    growth = Poles(np.linalg.eigvals(model.A), model.dt).s.real.max(axis=(-1, -2))
    (ax,) = axes_for(ax, 1, height=4.0)
    entries = _shade(ax, x, y, growth, "stable" if len(agents.own) == 1 else "stable for each kind of agent")
    (entries["eigenvalues of H"],) = ax.plot(values.real, values.imag, "x", color="black", markersize=6)
    ax.set(xlabel="Re λ", ylabel="Im λ")
    return finish([ax], entries, title)


def stable_gains(
    bd: Any,
    run: Any = None,
    limits: Any = None,
    *,
    ax: Any = None,
    title: str | None = None,
    params: Any = None,
) -> Axes:
    """The constant gains K = (K₁, K₂) with which a Markov-switched loop is mean-square stable.

    `run` adds the path that its signal `K` took. `limits` is ((left, right), (bottom, top)).
    """
    team = GainLoop(Loop(bd, params), MOST_STATES)
    shape = team.plants.B.shape[:0:-1]
    if np.prod(shape) != 2:
        raise ModelError(f"a map needs a gain with two entries, but this plant's has shape {shape}")
    path = np.zeros((0, 2))
    if run is not None:
        if "K" not in run or run["K"].size != 2 * run.sizes["time"]:
            raise ModelError("run: expected one run with a signal K of two entries, as NeuralMpc records")
        path = run["K"].values.reshape(-1, 2)
    shown = np.r_[path, [(-1, -1), (5, 5)]]
    room = 0.1 * np.ptp(shown, axis=0)
    x, y = _grids(limits, np.c_[shown.min(axis=0) - room, shown.max(axis=0) + room])
    radii = [team.radius(np.c_[x, np.full_like(x, level)].reshape(-1, 1, *shape)) for level in y]
    (ax,) = axes_for(ax, 1, height=4.0)
    entries = _shade(ax, x, y, np.log(radii) / (2 * team.plants.dt), "mean-square stable")
    if len(path):
        (entries["the run's gain"],) = ax.plot(*path.T, ".-", color="C1", linewidth=0.8, markersize=3)
        (entries["first"],) = ax.plot(*path[0], "o", color="black", fillstyle="none")
        (entries["last"],) = ax.plot(*path[-1], "*", color="black", markersize=11)
    ax.set(xlabel="K₁", ylabel="K₂")
    return finish([ax], entries, title)
