"""What all benchmarks share."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One piece of work, timed in seconds for covey and, where there is one, for a peer."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    note: str = ""


def best_time(work: Callable[[], Any], repeats: int = 5, patience: float = 5.0) -> float:
    """The shortest of several timings, as noise only adds. It stops repeating after `patience` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < patience:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
