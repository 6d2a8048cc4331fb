"""`covey formation`: the example of Aryankia and Selmic, with its Figs. 1 to 11."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import covey
from covey import analysis, blocks, diagrams, drawing, metrics, plots
from covey.studies.background import compiling, in_background
from covey.studies.comparison import Comparison, Metric

TRANSIENT = 2.0  # seconds, by when the paper's team is in formation


def reproduce(
    folder: Path, *, duration: float = 30.0, seed: int = 0, suffix: str = ".png", **gains: float
) -> None:
    """Run the example with these gains of `NeuralRise`, print its metrics and write its figures."""
    bd = diagrams.formation(controller=diagrams.NeuralRise(**gains), seed=seed)
    others = {
        "NN-RISE without network": diagrams.NeuralRise(**gains, network=None),
        "RBF adaptive": blocks.RbfAdaptive(),
        "cooperative adaptive": blocks.CooperativeAdaptive(),
    }
    loops = {name: bd.copy().replace("controller", other) for name, other in others.items()}
    # All figures go to one thread, as Matplotlib is not safe in several.
    with compiling({"NN-RISE": bd} | loops), in_background() as draw:
        print(analysis.check(bd), end="\n\n", flush=True)
        run = covey.simulate(bd, duration)
        draw(drawing.draw_network, bd, folder / f"fig01-network{suffix}")
        draw(bd["controller"].draw, folder / f"fig02-controller{suffix}")
        for name, figure in _figures(run).items():
            draw(_save, figure, folder / f"{name}{suffix}")
        covey.save(run, folder / "run.nc")
        runs = {"NN-RISE": run} | covey.compare(bd, others, duration).runs
        comparison = Comparison(runs, _metrics(duration))
        print(comparison, flush=True)
        for ending in (".md", ".tex", ".csv"):
            comparison.save(folder / f"metrics{ending}")
        draw(_save, comparison.plot, folder / f"fig11-comparison{suffix}")


def _save(figure: Callable[[], Any], path: Path) -> None:
    plots.save(figure(), path)


def _metrics(duration: float) -> dict[str, Metric]:
    def mean(metric: Metric, name: str, start: float) -> dict[str, Metric]:
        window = slice(min(start, duration - 0.01), None)
        return {
            f"mean {name}, {start:.3g} to {duration:g} s": lambda run: (
                metric(run).sel(time=window).mean("time")
            )
        }

    return (
        mean(metrics.afe, "AFE", duration * 2 / 3)
        | mean(metrics.aci, "ACI", duration / 6)
        | {"peak |u|": metrics.peak_input}
    )


def _figures(run: xr.Dataset) -> dict[str, Callable[[], Any]]:
    end = run["time"].values[-1]
    early = min(TRANSIENT, end / 2)
    moments = np.r_[0, early / 10, early / 2, end * np.array([4, 5, 6]) / 6]
    layers = {"weight_norms": ["‖V‖", "‖Z‖", "‖W‖"]}
    return {
        "fig03-graph": lambda: plots.graph(run),
        "fig04-formation": lambda: plots.snapshots(run, moments, trail=0.5),
        "fig05-positions": lambda: plots.signals(run, "p"),
        "fig06-velocities": lambda: _in_two_scales(run, early, "v"),
        "fig07-weight-norms": lambda: plots.signals(run, "weight_norms", labels=layers),
        "fig08-adaptive-gain": lambda: plots.signals(run, "kappa"),
        "fig09-errors": lambda: _errors(run, early, "e", "delta", "zeta"),
        "fig10-inputs": lambda: _in_two_scales(run, early, "u"),
    }


def _errors(run: xr.Dataset, split: float, *signals: str) -> Any:
    """Each axis in the transient, beside the norm throughout."""
    axes = plots.panels(len(signals), 3, width_ratios=[1, 1, 2])
    plots.signals(run.sel(time=slice(0, split)), *signals, ax=axes[:, :2])
    plots.errors(run, *signals, ax=axes[:, 2])
    return axes


def _in_two_scales(run: xr.Dataset, split: float, signal: str) -> Any:
    """The transient beside the rest, which its peaks would flatten."""
    axes = plots.panels(2, 2, width_ratios=[1, 2])
    plots.signals(run.sel(time=slice(0, split)), signal, ax=axes[:, 0])
    plots.signals(run.sel(time=slice(split, None)), signal, ax=axes[:, 1])
    return axes
