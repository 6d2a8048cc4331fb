"""`covey consensus`: the example of Chaubey et al., with its Figs. 1 and 7 to 11 and its Table 3."""

from pathlib import Path
from typing import Any

import xarray as xr

import covey
from covey import analysis, blocks, diagrams, metrics, plots
from covey.blocks.mpc_surrogates import NETWORKS
from covey.results.tables import Table
from covey.studies.background import compiling, in_background

FIGURES = {"fitnet": "fig08", "feedforward": "fig09", "elman": "fig10", "cascade": "fig11"}
GAO_GAINS = [(0.8955, 1.719), (1.7479, 3.2955)]
TUNED_GAIN, TUNED_LIMIT = (5, 2.25), 5
STATES = ["position", "velocity"]
SHOWN = {"published": 12.0}  # seconds in the figures; the other presets have settled by 5


def loops(net: str | None = None, preset: str = "default") -> dict[str, covey.Diagram]:
    """The example under each controller that is compared."""
    loop = diagrams.switching_consensus
    nets = NETWORKS if net is None else [net]
    return {name: loop(controller=diagrams.NeuralMpc(name, preset)) for name in nets} | {
        "Gao's gains": loop(controller=blocks.ConsensusGain(per_mode=GAO_GAINS)),
        "tuned constant gain": loop(
            controller=blocks.ConsensusGain(TUNED_GAIN), actuator=blocks.Saturation(TUNED_LIMIT)
        ),
        # The published search cannot move without a network, so the default one stands in for it.
        "search without network": loop(
            controller=diagrams.NeuralMpc(None, "default" if preset == "published" else preset)
        ),
        "deadline plan": loop(controller=diagrams.DeadlineMpc()),
    }


def scores(runs: xr.Dataset) -> dict[str, xr.DataArray]:
    """What to report together, as any one of them can be bought with the others."""
    times = metrics.consensus_time(runs)
    return {
        "Tp (s)": times.isel(state=0),
        "Tv (s)": times.isel(state=1),
        "MSE sum": metrics.mse(runs, "final").sum(["agent", "state"], skipna=False),
        "E": metrics.input_energy(runs),
        "peak |u|": metrics.peak_input(runs),
    }


def reproduce(
    folder: Path,
    *,
    net: str | None = None,
    preset: str = "default",
    seeds: int = 20,
    duration: float = 25.0,
    suffix: str = ".png",
) -> None:
    """Run the example under each controller and seed, print the tables and write the figures."""
    compared = loops(net, preset)
    first = next(iter(compared.values()))
    results = {}
    # All figures go to one thread, as Matplotlib is not safe in several.
    with compiling(compared), in_background() as draw:
        print(analysis.check(first), end="\n\n", flush=True)
        draw(first["controller"].draw, folder / f"fig01-controller{suffix}")
        draw(lambda: plots.save(plots.graph(first.graph), folder / f"fig07-graphs{suffix}"))
        for name, bd in compared.items():
            results[name] = covey.sweep(bd, duration, seeds=range(seeds))
            if name in FIGURES:
                covey.save(results[name], folder / f"runs-{name}.nc")
                draw(_figures, results[name], name, preset, folder, suffix)
        draw(lambda: plots.save(plots.overlay(results, "error", log=True), folder / f"comparison{suffix}"))
        _tables(results, seeds, folder)


def _figures(runs: xr.Dataset, net: str, preset: str, folder: Path, suffix: str) -> None:
    early = runs.sel(time=slice(0, SHOWN.get(preset, 5.0)))
    states = plots.signals(early, "x", labels={"x": STATES}, title=f"{net}, {preset} preset")
    plots.save(states, folder / f"{FIGURES[net]}-{net}{suffix}")
    labels = {"K": [f"{state} gain" for state in STATES]}
    gain = plots.signals(early.isel(seed=0), "K", "mode", labels=labels, title=f"{net}, seed 0")
    plots.save(gain, folder / f"gain-and-mode-{net}{suffix}")


def _tables(results: dict[str, xr.Dataset], seeds: int, folder: Path) -> None:
    summary = Table({name: scores(runs) for name, runs in results.items()}, "controller")
    for name, heading, table in (
        ("metrics", f"Medians of {seeds} seeds (10th to 90th percentile)", summary),
        ("table3", "Table 3: median MSE about the final value", _table3(results)),
    ):
        print(f"{heading}\n{table}\n", flush=True)
        for ending in (".md", ".tex", ".csv"):
            table.save(folder / f"{name}{ending}")


def _table3(results: dict[str, xr.Dataset]) -> Table:
    rows: dict[str, dict[str, Any]] = {}
    for name, runs in results.items():
        for entry in metrics.mse(runs, "final").median("seed").stack(entry=["agent", "state"]):
            agent, state = entry["entry"].item()
            rows.setdefault(f"{agent}, {STATES[state]}", {})[name] = entry.item()
    return Table(rows, "agent, state")
