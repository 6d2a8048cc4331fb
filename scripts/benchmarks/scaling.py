"""How time and memory grow with the team and its graph, on all cores."""

import resource
import time
from collections.abc import Iterator

import formation_peers as peers
import numpy as np
from contest import ACCURACY, diagram
from timing import Row, best_time

import covey

LADDER = (2e-5, 1.75e-5, 1.5e-5, 1.3e-5, 1.15e-5, 1e-5)
TIGHT = 1.5e-6


def compiled(kind: str, agents: int) -> covey.Diagram:
    bd = diagram(peers.large(kind, agents))
    covey.simulate(bd, 1e-6, 1e-6, max_step=1)
    return bd


def timed(bd: covey.Diagram, rtol: float) -> tuple[float, int, np.ndarray]:
    began = time.perf_counter()
    run = covey.simulate(bd, 5, rtol=rtol)
    return time.perf_counter() - began, run.attrs["steps"], run["p"].values


def ring(agents: int) -> Iterator[Row]:
    """The ring at the loosest tolerance that is accurate enough, then at the tightest of the ladder."""
    bd = compiled("ring", agents)
    truth = timed(bd, TIGHT)[2]

    def row(work: str, rtol: float) -> Row | None:
        seconds, steps, p = timed(bd, rtol)
        if (error := np.abs(p - truth).max()) > ACCURACY:
            return None
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        note = f"rtol {rtol:g}, error {error:.1e}, {steps} steps, peak memory so far {peak:.1f} GiB"
        return Row(work, min(seconds, timed(bd, rtol)[0]), note=note)

    for work, ladder in (f"ring of {agents:,} agents, 5 s", LADDER), ("the same, tighter", LADDER[-1:]):
        found = next(filter(None, (row(work, rtol) for rtol in ladder)), None)
        assert found, f"{work}: the error is above {ACCURACY}"
        yield found


def rows() -> Iterator[Row]:
    yield from (small := list(ring(1000)))
    for large, before in zip(ring(10_000), small, strict=True):
        yield large._replace(note=f"{large.ours / before.ours:.1f} times the 1,000; {large.note}")
    for kind, agents in (("grid", 1024), ("random", 1000)):
        bd = compiled(kind, agents)
        seconds = best_time(lambda bd=bd: timed(bd, LADDER[-1]), repeats=2, patience=20)
        yield Row(f"{kind} of {agents:,} agents, 5 s, at rtol {LADDER[-1]:g}", seconds)
