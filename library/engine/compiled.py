"""The compiled engine: calls a program in short bursts, and watches over the run between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from covey.engine.driver import DIVERGED, ROUNDING, RUNNING, Progress
from covey.engine.outcome import Failure, Outcome, StallWatch, allocate
from covey.engine.packing import packed
from covey.engine.program import Program
from covey.engine.settings import Settings
from covey.model.binding import as_arrays
from covey.model.timing import clock_values

BURST = 1.0  # seconds per call: the wait for Ctrl-C, against each call's cost in fresh memory
MOST_PASSES = 25_000  # per call, so that a small model's stall is seen soon after it begins


class Runner:
    """A program with its parameter values."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.values = program, as_arrays(program.netlist.values) | clock_values(program.netlist)
        self.key = program.key(self.values)
        self.machine = program.compiled(self.key, self.values, settings)

    def run(
        self, settings: Settings, report: Callable[[float], Any], into: Sequence[np.ndarray] = ()
    ) -> Outcome:
        """One run, perhaps `into` given arrays. `report` hears the time reached after each burst."""
        columns = list(into) or allocate(self.machine.shapes, int(settings.samples))
        nodes, watch = self.program.netlist.nodes, StallWatch(settings)
        given = packed((self.values, settings))
        if sum(array.size for array in given[1]) > 1e5:
            given = jax.device_put(given)  # once, and not for each burst
        carry, done, failure, started = self.machine.start(given), 0, None, time.perf_counter()
        while True:
            began, budget = time.perf_counter(), min(self.machine.budget, MOST_PASSES)
            (carry, buffers), _ = self.machine.advance(given, carry, np.int64(budget))
            progress = Progress(*(np.asarray(value).item() for value in carry.progress))
            for column, buffer in zip(columns, buffers, strict=True):
                new = column[done : progress.sample]
                new[...] = np.asarray(buffer)[tuple(map(slice, new.shape))]  # `into` may hold fewer lanes
            done = progress.sample
            del buffers, buffer  # so that the next ones get the same memory, and not fresh pages
            burst = min(BURST + (began - started) / 10, 4 * BURST)  # a long run is watched less closely
            self.machine.budget = max(
                1, int(progress.passes * min(burst / (time.perf_counter() - began), 100))
            )
            report(progress.t)
            if progress.status != RUNNING or watch.stalled(progress.t, progress.steps, progress.longest):
                failure = Failure(progress.status == DIVERGED, progress.t, list(nodes)[progress.culprit])
            if failure or done == settings.samples or done * settings.dt > progress.end * (1 + ROUNDING):
                break
        if len(columns) > len(self.program.recorded):
            asked = columns.pop()[:done]
            if (stops := np.flatnonzero(asked)).size:  # a stop at an event keeps the sample there
                done, failure = stops[0] + int(asked[stops[0]] == 2), None
        return Outcome([column[:done] for column in columns], failure, progress.steps)
