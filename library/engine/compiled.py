"""The compiled engine: calls a program in short bursts, and watches over the run between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from covey.engine.driver import DIVERGED, ROUNDING, RUNNING, Progress, Settings
from covey.engine.outcome import Failure, Outcome, StallWatch, allocate
from covey.engine.program import Program

BURST = 0.2  # seconds per call, which bounds the wait for Ctrl-C
FIRST_BUDGET = 64


def run(
    program: Program,
    functions: list[Callable[..., Any]],
    values: Mapping[str, Any],
    settings: Settings,
    report: Callable[[float], Any] = lambda t: None,
) -> Outcome:
    """One run. `report` hears the time reached after each burst."""
    start, advance = functions
    columns = allocate([buffer.shape[1:] for buffer in advance.out_info[1]], int(settings.samples))  # type: ignore[attr-defined]
    values = jax.device_put(values) if sum(leaf.size for leaf in jax.tree.leaves(values)) > 1e5 else values
    carry, done, budget = start(values, settings), 0, FIRST_BUDGET
    watch, paths = StallWatch(settings), list(program.netlist.nodes)
    failure = None
    while True:
        began = time.perf_counter()
        carry, buffers = advance(values, settings, carry, np.int64(budget))
        progress = Progress(*(np.asarray(value).item() for value in carry.progress))
        for column, buffer in zip(columns, buffers, strict=True):
            column[done : progress.sample] = np.asarray(buffer)[: progress.sample - done]
        done = progress.sample
        budget = int(np.clip(budget * BURST / (time.perf_counter() - began), 1, min(64 * budget, 10**6)))
        report(progress.t)
        if progress.status != RUNNING or watch.stalled(progress.t, progress.steps, progress.longest):
            failure = Failure(progress.status == DIVERGED, progress.t, paths[progress.culprit])
        if failure or done == settings.samples or done * settings.dt > progress.end * (1 + ROUNDING):
            break
    if len(columns) > len(program.recorded) and (stops := np.flatnonzero(columns.pop()[:done])).size:
        # A stop on a continuous signal came before this sample; one at a tick came with it.
        done = stops[0] + (stops[0] == 0 or not any(node.flows for node in program.netlist.nodes.values()))
    return Outcome([column[:done] for column in columns], failure, progress.steps)
