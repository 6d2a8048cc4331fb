"""The formation loop with fast learning, and with 100 agents on three graphs."""

from collections.abc import Iterator

import formation_peers as peers
from contest import contest
from timing import Row


def rows() -> Iterator[Row]:
    for rate in (20.0, 400.0):
        yield contest(f"learning rates of {rate:g}, 30 s", peers.paper(), 30, rate, ("Heun", "Bosh3"))[0]
    for kind in ("ring", "grid", "random"):
        solver, start = ("Bosh3", 1e-6) if kind == "ring" else ("Heun", 2e-5)  # the peer's best, to save time
        yield contest(f"{kind} of 100 agents, 5 s", peers.large(kind, 100), 5, solvers=[solver], start=start)[
            0
        ]
