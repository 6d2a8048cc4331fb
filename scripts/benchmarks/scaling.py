"""How time and memory grow with the team and its graph, on all cores."""

import resource
import time
from collections.abc import Iterator

import formation_peers as peers
from contest import diagram
from timing import Row

import covey

RTOL = 1e-5  # what the ring of 1,000 needs for the benchmarks' accuracy


def rows() -> Iterator[Row]:
    times = []
    for kind, agents in (("ring", 1000), ("ring", 10_000), ("grid", 1024), ("random", 1000)):
        bd = diagram(peers.large(kind, agents))
        covey.simulate(bd, 1e-6, 1e-6, max_step=1)
        began = time.perf_counter()
        steps = covey.simulate(bd, 5, rtol=RTOL).attrs["steps"]
        times.append(time.perf_counter() - began)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        note = f"{times[-1] / times[0]:.1f} times the first; {steps} steps; peak memory so far {peak:.1f} GiB"
        yield Row(f"{kind} of {agents:,} agents, 5 s", times[-1], note=note)
