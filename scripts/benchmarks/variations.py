"""The formation loop with fast learning, and with 100 agents on three graphs."""

from collections.abc import Iterator

import formation_peers as peers
from contest import contest
from timing import Row


def rows() -> Iterator[Row]:
    for rate in (20.0, 400.0):
        yield contest(f"learning rates of {rate:g}, 30 s", peers.paper(), 30, rate, ("Heun", "Bosh3"))[0]
    for kind in ("ring", "grid", "random"):
        solvers = ("Heun", "Bosh3") if kind == "ring" else ("Heun",)
        yield contest(f"{kind} of 100 agents, 5 s", peers.large(kind, 100), 5, solvers=solvers, start=2e-6)[0]
