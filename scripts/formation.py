"""`covey formation`: the example of Aryankia and Selmic, with its Figs. 1 to 11."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import covey
from covey import analysis, blocks, diagrams, drawing, metrics, plots
from covey.comparison import Comparison, Metric

TRANSIENT = 2.0  # seconds, by when the paper's team is in formation


def reproduce(
    folder: Path, *, duration: float = 30.0, seed: int = 0, suffix: str = ".png", **gains: float
) -> None:
    """Run the example with these gains of `NeuralRise`, print its metrics and write its figures."""
    bd = diagrams.formation(controller=diagrams.NeuralRise(**gains), seed=seed)
    print(analysis.check(bd), end="\n\n", flush=True)
    run = covey.simulate(bd, duration)
    covey.save(run, folder / "run.nc")
    others = {
        "NN-RISE without network": diagrams.NeuralRise(**gains, network=None),
        "RBF adaptive": blocks.RbfAdaptive(),
        "cooperative adaptive": blocks.CooperativeAdaptive(),
    }
    comparison = Comparison({"NN-RISE": run} | covey.compare(bd, others, duration).runs, _metrics(duration))
    print(comparison, flush=True)
    for ending in (".md", ".tex", ".csv"):
        comparison.save(folder / f"metrics{ending}")
    drawing.draw_network(bd, folder / f"fig01-network{suffix}")
    bd["controller"].draw(folder / f"fig02-controller{suffix}")
    for name, axes in _figures(run):
        plots.save(axes, folder / f"{name}{suffix}")
    plots.save(comparison.plot(), folder / f"fig11-comparison{suffix}")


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


def _figures(run: xr.Dataset) -> Iterator[tuple[str, Any]]:
    end = run["time"].values[-1]
    early = min(TRANSIENT, end / 2)
    yield "fig03-graph", plots.graph(run)
    yield (
        "fig04-formation",
        plots.snapshots(run, np.r_[0, early / 10, early / 2, end * np.array([4, 5, 6]) / 6], trail=0.5),
    )
    yield "fig05-positions", plots.signals(run, "p")
    yield "fig06-velocities", _in_two_scales(run, early, "v")
    yield (
        "fig07-weight-norms",
        plots.signals(run, "weight_norms", labels={"weight_norms": ["‖V‖", "‖Z‖", "‖W‖"]}),
    )
    yield "fig08-adaptive-gain", plots.signals(run, "kappa")
    yield "fig09-errors", _errors(run, early, "e", "delta", "zeta")
    yield "fig10-inputs", _in_two_scales(run, early, "u")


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
