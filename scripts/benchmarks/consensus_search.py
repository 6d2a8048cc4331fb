"""Whether NN-MPC's network earns its place: quality against predictor calls, with and without it."""

import numpy as np
import xarray as xr

import covey
from covey import blocks, diagrams, metrics
from covey.diagrams.consensus_loop import STARTS, A, B
from covey.results.tables import Table

SEEDS, BUDGET = range(20), 720
EXCESSES = (0.1, 0.03, 0.01, 0.001)
CALLS = {"default": 18, "frugal": 4}  # of the predictor in one plan
SEARCHES = [(net, preset) for preset in CALLS for net in ("fitnet", None)]


def rings(agents: int) -> list[covey.Graph]:
    """A ring that turns one way in mode 0 and the other way in mode 1, with every other agent pinned."""
    return [covey.Graph(np.roll(np.eye(agents), way, 1), np.arange(agents) % 2) for way in (1, -1)]


def frozen_costs(net: str | None, preset: str, per_agent: bool, agents: int) -> np.ndarray:
    """The cost after each plan, by seed, while the team stands still: the search alone."""
    plans = BUDGET // CALLS[preset]
    predictor = blocks.ExpectedCost(model=blocks.LinearAgents(A, B))
    bd = diagrams.switching_consensus(
        **({} if agents == 4 else {"graph": rings(agents)}),
        plant=blocks.LinearAgents(np.zeros((2, 2)), [0, 0], np.resize(STARTS, (agents, 2))),
        controller=diagrams.NeuralMpc(net, preset, predictor, per_agent=per_agent, every=1, stop=0),
        modes=[0] * plans,
    )
    return covey.sweep(bd, 0.01 * (plans - 1), seeds=SEEDS, signals=["cost"])["cost"].values


def calls_needed() -> Table:
    rows = {}
    for per_agent, agents in ((False, 4), (True, 4), (True, 8)):
        costs = {search: frozen_costs(*search, per_agent, agents) for search in SEARCHES}
        least = min(values.min() for values in costs.values())
        for (net, preset), values in costs.items():
            excess = np.median(values, axis=0) / least - 1
            calls = CALLS[preset] * np.arange(1, len(excess) + 1)
            row = {f"{100 * x:g}%": next(iter(calls[excess <= x]), f"> {BUDGET}") for x in EXCESSES}
            row |= {f"excess after {n}": f"{100 * excess[calls == n][0]:.2f}%" for n in (BUDGET // 4, BUDGET)}
            rows[f"{2 * agents**per_agent} entries, {preset}, {net or 'no network'}"] = row
    return Table(rows, "calls to come within")


def closed_loop(net: str | None, calls: int, **settings: object) -> dict[str, xr.DataArray]:
    """The cost that the example really incurs, with this many predictions in each search."""
    preset, few = "frugal" if calls == CALLS["frugal"] else "default", calls // 9
    bd = diagrams.switching_consensus(controller=diagrams.NeuralMpc(net, preset, **settings))
    sizes = {"sampler.samples": calls - 1 - 2 * few, "sampler.explore": few, "shortlist.size": few}
    params = {f"controller.{name}": n for name, n in sizes.items() if preset == "default"}
    runs = covey.sweep(bd, 6, seeds=SEEDS, params=params)
    errors = 0.01 * (runs["error"] ** 2).sum(["time", "agent", "state"])
    return {
        "cost": 100 * (errors + 0.3 * metrics.input_energy(runs)),
        "Tp (s)": metrics.consensus_time(runs).isel(state=0),
    }


def closed_loops() -> Table:
    cases = {
        "2 entries": {},
        "8 entries": {"per_agent": True},
        "2 entries, rollouts": {"predictor": blocks.RolloutCost()},
    }
    rows = {
        f"{name}, {net or 'no network'}, {calls} calls": closed_loop(net, calls, **settings)
        for name, settings in cases.items()
        for net, calls in (("fitnet", 4), (None, 4), ("fitnet", 18), (None, 18), (None, 72))
    }
    return Table(rows, "100 × Σ Ts(|e|² + 0.3u²)")


if __name__ == "__main__":
    print(calls_needed().markdown(), end="\n\n", flush=True)
    print(closed_loops().markdown())
