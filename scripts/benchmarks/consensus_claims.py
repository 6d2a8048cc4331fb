"""NN-MPC on the paper's example over seeds 0 to 99, against the limits that covey promises."""

import sys

import numpy as np

import covey
from covey import diagrams
from covey.blocks.mpc_surrogates import NETWORKS
from covey.results.tables import Table
from covey.scripts.consensus import loops, scores

SEEDS = range(100)
LIMITS = {  # of the median and of the 90th percentile
    "default": {
        "Tp (s)": (1.7, 1.8),
        "Tv (s)": (3.0, 3.1),
        "E": (21, 21),
        "MSE sum": (0.92, 0.92),
        "peak |u|": (5, 5),
    },
    "fast": {"Tp (s)": (1.75, 1.9), "Tv (s)": (2.0, 2.15), "E": (115, 115), "peak |u|": (10, 10)},
}


def misses(scored: dict, preset: str) -> list[str]:
    """The limits that these runs break."""
    unsettled = ["settling"] * bool(np.isinf(scored["Tp (s)"] + scored["Tv (s)"]).any())
    limits = LIMITS[preset].items()
    return unsettled + [
        name for name, most in limits if not all(np.quantile(scored[name], [0.5, 0.9]) <= most)
    ]


def main() -> int:
    compared = {
        f"{net}, {preset}": diagrams.switching_consensus(controller=diagrams.NeuralMpc(net, preset))
        for net, preset in [*((net, preset) for preset in LIMITS for net in NETWORKS), ("fitnet", "frugal")]
    }
    compared |= {name: bd for name, bd in loops().items() if name not in NETWORKS}
    rows = {name: scores(covey.sweep(bd, 25, seeds=SEEDS)) for name, bd in compared.items()}
    print(Table(rows, "controller").markdown())
    broken = [
        f"{net}, {preset}: {miss}"
        for preset in LIMITS
        for net in NETWORKS
        for miss in misses(rows[f"{net}, {preset}"], preset)
    ]
    print("\n".join(broken) or "Every run settles, and every limit holds.")
    return len(broken)


if __name__ == "__main__":
    sys.exit(main())
