"""The energy and the peak of a signal between its samples, from the steps that bdsim logs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from covey.engine.settings import ROUNDING
from covey.engine.tally import ENERGY


class LoggedTally:
    """`signal(t, x)` evaluates the diagram, with its sampled states as they are at the time of the call."""

    def __init__(self, signal: Callable[[float, Any], np.ndarray], x0: np.ndarray) -> None:
        self.signal, self.t, self.x = signal, 0.0, x0
        self.energy: Any = 0.0
        self.peak: Any = 0.0

    def add_until(self, end: float, simstate: Any) -> None:
        """Take in the steps up to `end`. Call it before any sampled state changes there."""
        if end <= self.t * (1 + 2 * ROUNDING):
            return
        steps = [(t, x) for t, x in zip(simstate.tlist, simstate.xlist, strict=False) if self.t < t < end]
        last = simstate.xlist[-1] if simstate.xlist else self.x
        points = [(self.t * (1 + ROUNDING), self.x), *steps, (end * (1 - ROUNDING), last)]
        values = np.array([self.signal(t, x) for t, x in points])
        self.energy = self.energy + np.trapezoid(values**2, [t for t, _ in points], axis=0)
        self.peak = np.maximum(self.peak, np.abs(values).max(axis=0))
        self.t, self.x = end, last

    def read(self, kind: str, sample: np.ndarray) -> np.ndarray:
        """The energy so far, or the peak since it was last read."""
        if kind == ENERGY:
            return np.asarray(self.energy + np.zeros_like(sample))
        peak, self.peak = np.maximum(self.peak, np.abs(sample)), 0.0
        return np.asarray(peak)
