"""Large teams, on all cores."""

import resource
from collections.abc import Iterator

import formation_peers as peers
from contest import contest, diagram
from timing import Row, best_time

import covey


def rows() -> Iterator[Row]:
    # A run of the peer takes minutes, so it gets the solver and tolerance that are its best for 100 agents.
    row, ours, _, _ = contest(
        "ring of 1,000 agents, 5 s",
        peers.large("ring", 1000),
        5,
        solvers=["Bosh3"],
        start=3e-6,
        truth_rtol=1e-7,
    )
    yield row
    for kind, agents in (("grid", 1024), ("random", 1000), ("ring", 10_000)):
        bd = diagram(peers.large(kind, agents))
        covey.simulate(bd, 1e-6, 1e-6, max_step=1)
        seconds = best_time(lambda bd=bd: covey.simulate(bd, 5, rtol=ours.rtol), repeats=2, patience=15)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        note = (
            f"{seconds / ours.seconds:.1f} times the ring of 1,000, at its rtol; peak memory {peak:.1f} GiB"
        )
        yield Row(f"{kind} of {agents:,} agents, 5 s", seconds, note=note)
