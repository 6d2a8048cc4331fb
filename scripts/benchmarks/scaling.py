"""How time and memory grow with the team and its graph, on all cores."""

import resource
import time
from collections.abc import Iterator

import formation_peers as peers
from contest import diagram
from timing import Row

import covey


def row(kind: str, agents: int) -> Row:
    bd = diagram(peers.large(kind, agents))
    covey.simulate(bd, 1e-6, 1e-6)  # compiles
    began = time.perf_counter()
    steps = covey.simulate(bd, 5).attrs["steps"]
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    note = f"{steps:,} steps, peak memory so far {peak:.1f} GiB"
    return Row(f"{kind} of {agents:,} agents, 5 s", seconds, note=note)


def rows() -> Iterator[Row]:
    for team in ("ring", 1000), ("grid", 1024), ("random", 1000), ("ring", 10_000):
        yield row(*team)
