"""Tells by nearby runs whether a zero derivative is real, or the metric changes in steps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from covey.core.errors import ModelError, SimulationError
from covey.modeling.modifiers import free_value, modified

if TYPE_CHECKING:
    from covey.studies.gradients import Trial

SHIFTS = (0.1, -0.1, 1.0, -0.5)  # relative to each value, or absolute where that is zero
HALVINGS = 4
NOISE = 100  # how many times rtol a signal may change through the solver's choice of steps alone


def is_zero(gradient: Any) -> bool:
    """Whether all entries of a gradient are zero."""
    return not any(np.any(leaf) for leaf in jax.tree.leaves(gradient))


class Probe:
    """Shifts the parameters of a trial with one metric. `trial_at` runs it with other values."""

    def __init__(self, trial: Trial, trial_at: Callable[[Mapping[str, Any]], Trial]) -> None:
        self.value, self.trial_at = trial.values[0], trial_at
        pairs = zip(trial.weights[0], trial.columns, strict=True)
        size = sum(abs(weights).sum() * abs(column).max(initial=0) for weights, column in pairs)
        self.noise = float(trial.job.settings.rtol) * (NOISE * size + abs(self.value))
        self.starts = {}
        bd = modified(trial.job.bd, trial.job.params)
        for path in trial.paths:
            with contextlib.suppress(ModelError):  # such as a network's weights, which are several arrays
                self.starts[path] = free_value(bd, path)

    def stepped(self, flat: Sequence[str]) -> list[str]:
        """Those of the `flat` parameters, whose derivative is zero, that make the metric jump."""
        paths = [path for path in flat if path in self.starts]
        # Shifting all at once keeps the cost of many idle parameters at that of one.
        if len(paths) > 1 and not any(self._changed(paths, shift) for shift in SHIFTS):
            return []
        return [path for path in paths if self._jumps(path)]

    def _changed(self, paths: Sequence[str], shift: float) -> Trial | None:
        """The shifted trial, if it is valid and its metric differs."""
        shares = np.linspace(1, 0.5, len(paths))  # unequal, so that a ratio of two parameters changes too
        changes = {
            path: self.starts[path] + share * shift * np.where(self.starts[path], self.starts[path], 1)
            for path, share in zip(paths, shares, strict=True)
        }
        try:
            trial = self.trial_at(changes)
        except (ModelError, SimulationError):
            return None
        return None if np.isclose(trial.values[0], self.value, rtol=0, atol=self.noise) else trial

    def _jumps(self, path: str) -> bool:
        """Whether the metric changes though its derivative is zero. Bisection rules out a ramp."""
        near, far = 0.0, next((shift for shift in SHIFTS if self._changed([path], shift)), None)
        if far is None:
            return False
        for _ in range(HALVINGS):
            middle = (near + far) / 2
            if (trial := self._changed([path], middle)) is None:
                near = middle
            elif is_zero(trial.gradients()[0][path]):
                far = middle
            else:
                return False
        return (trial := self._changed([path], far)) is not None and is_zero(trial.gradients()[0][path])
