"""A team of 1,000 against Diffrax, on all cores."""

from collections.abc import Iterator

import formation_peers as peers
from contest import contest
from timing import Row


def rows() -> Iterator[Row]:
    # A run of the peer takes minutes, so it gets the solver and tolerance that are its best for 100 agents.
    ring = peers.large("ring", 1000)
    yield contest("ring of 1,000 agents, 5 s", ring, 5, solvers=["Bosh3"], start=5e-7, truth_rtol=1e-7)[0]
