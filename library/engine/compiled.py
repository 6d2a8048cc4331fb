"""The compiled engine: calls a program in short bursts, and watches over the run between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from covey.engine.carry import Progress, Status
from covey.engine.machine import Machine, machine_for
from covey.engine.outcome import Failure, Outcome, StallWatch, allocate, require_memory
from covey.engine.output import Output
from covey.engine.packing import packed
from covey.engine.program import Program, Variant
from covey.engine.settings import ROUNDING, Settings
from covey.engine.sparsity import band_of
from covey.model.binding import as_arrays
from covey.model.timing import clock_values
from covey.solvers.banded import Band
from covey.solvers.choice import AUTO, GENTLE, STIFF
from covey.solvers.stepping import handed_over

BURST = 1.0  # seconds per call: the wait for Ctrl-C, against each call's cost in fresh memory
MOST_PASSES = 25_000  # per call, so that a small model's stall is seen soon after it begins
PATIENCE = 3  # reviews that have to ask for another method
FIRST_PATIENCE = 5000  # the same, where a run that began stiff would have to compile its explicit program
GROWTH = 8  # of a delay's history that has proved too short


class Runner:
    """A program with its parameter values."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program, self.values = program, as_arrays(program.netlist.values) | clock_values(program.netlist)
        self.key, self.settings = program.key(self.values), settings
        self._start_with(self._variant(program.first_method, 1))

    def _variant(self, method: str, growth: int) -> Variant:
        return Variant(method, growth, self._band if method == STIFF else None)

    @cached_property
    def _band(self) -> Band | None:
        return band_of(self.program, self.key, self.values, self.settings)

    def _start_with(self, variant: Variant) -> None:
        self.variant, self.machine = variant, self._compiled(variant)

    def _compiled(self, variant: Variant) -> Machine:
        return machine_for(self.program, self.key, self.values, self.settings, variant)

    def run(
        self, settings: Settings, report: Callable[[float], Any], into: Sequence[np.ndarray] = ()
    ) -> Outcome:
        """One run, perhaps `into` given arrays. `report` hears the time reached after each burst."""
        columns = list(into) or allocate(self.machine.shapes, int(settings.samples))
        while True:
            with Output(columns) as output:
                outcome = self._attempt(settings, report, output)
            if outcome:
                break
            require_memory(
                32.0 * GROWTH * self.machine.size, "the history of the delays", "Use a looser rtol"
            )
            self._start_with(self.variant._replace(growth=GROWTH * self.variant.growth))
        outcome = outcome._replace(is_finite=output.is_finite)
        if len(columns) == len(self.program.recorded):
            return outcome
        *columns, asked = outcome.columns
        if (stops := np.flatnonzero(asked)).size:  # a stop at an event keeps the sample there
            done = stops[0] + int(asked[stops[0]] == 2)
            return outcome._replace(columns=[column[:done] for column in columns], failure=None)
        return outcome._replace(columns=columns)

    def _attempt(self, settings: Settings, report: Callable[[float], Any], output: Output) -> Outcome | None:
        """The run, or None if a delay's history is too short for it."""
        given, watch = packed((self.values, settings)), StallWatch(settings)
        if sum(array.size for array in given[1]) > 1e5:
            given = jax.device_put(given)  # once, and not for each burst
        machine, methods = self.machine, [self.variant.method]
        carry, failure = machine.start(given)._replace(stepper=machine.stepper), None
        carry, started = self._resumed(carry, methods), time.perf_counter()
        while True:
            began = time.perf_counter()
            (carry, buffers), _ = machine.advance(given, carry, np.int64(min(machine.budget, MOST_PASSES)))
            progress: Any = Progress(*(np.asarray(value).item() for value in carry.progress))
            output.extend(buffers, done := progress.sample)
            del buffers  # so that the next ones get the same memory, and not fresh pages
            burst = min(BURST + (began - started) / 10, 4 * BURST)  # a long run is watched less closely
            machine.budget = max(1, int(progress.passes * min(burst / (time.perf_counter() - began), 100)))
            report(progress.t)
            if progress.status == Status.HISTORY_FULL:
                return None
            is_stalled = progress.status == Status.STALLED or watch.stalled(
                progress.t, progress.steps, progress.longest
            )
            if is_stalled or progress.status == Status.DIVERGED:
                culprit = list(self.program.netlist.nodes)[progress.culprit]
                failure = Failure(progress.status == Status.DIVERGED, progress.t, culprit)
            if failure or done == settings.samples or done * settings.dt > progress.end * (1 + ROUNDING):
                return Outcome(
                    [column[:done] for column in output.columns], failure, progress.steps, tuple(methods)
                )
            if progress.status == Status.CHANGE_METHOD:
                methods.append(GENTLE if methods[-1] == STIFF else STIFF)
                machine = self._compiled(self._variant(methods[-1], self.variant.growth))
                carry = self._resumed(
                    carry._replace(stepper=handed_over(carry.stepper, machine.stepper)), methods
                )

    def _resumed(self, carry: Any, methods: list[str]) -> Any:
        """The carry, ready for the last of the methods that the run has used."""
        patience = PATIENCE
        if methods[-1] == STIFF:  # each change makes the run slower to leave it
            patience = PATIENCE + len(methods) // 2 if len(methods) > 1 else FIRST_PATIENCE
        status, patience = Status.RUNNING, patience if self.program.solver == AUTO else 0
        return carry._replace(
            progress=carry.progress._replace(status=np.int64(status), patience=np.int64(patience))
        )
