"""What both engines return, and the checks on memory and progress that they share."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.core.memory import require_memory
from covey.engine.settings import Settings


class Failure(NamedTuple):
    """When and in which block a run broke off. A run that has not `diverged` has stalled."""

    diverged: bool
    time: float
    block: str

    def __str__(self) -> str:
        if self.diverged:
            return (
                f"the run diverged at t = {self.time:.6g} s in {self.block}, whose values overflow or are NaN"
            )
        return (
            f"the run stalled at t = {self.time:.6g} s in {self.block}: its steps have all but stopped. "
            "The loop may be unstable, or chatter across a switch"
        )


class Outcome(NamedTuple):
    """The result of one run, which holds the samples so far if the run failed."""

    columns: list[np.ndarray]
    """The samples of each recorded signal."""
    failure: Failure | None
    steps: int
    methods: tuple[str, ...] = ()
    """The integration methods that the compiled engine used, in order."""
    is_finite: bool = False
    """True if all samples are known to be finite."""


def allocate(shapes: Sequence[tuple[int, ...]], samples: int) -> list[np.ndarray]:
    """An empty array for the samples of each signal. Output that would not fit in memory is refused."""
    size = 8.0 * samples * (1 + sum(map(math.prod, shapes)))
    require_memory(
        size, "the output of this run", "Use a larger dt, or name fewer signals with signals=[...]"
    )
    return [np.empty((samples, *shape)) for shape in shapes]


class StallWatch:
    """Detects a run that will never end, as opposed to one that is long or briefly slow."""

    STEPS_LEFT = 3e6
    SLOWDOWN = 100

    def __init__(self, settings: Settings, window: int = 100_000) -> None:
        self.dt, self.end, self.window = float(settings.dt), float(settings.end), window
        self.history = deque([(0.0, 0)])

    def stalled(self, t: float, steps: int, longest: float = 0.0) -> bool:
        """Whether the last `window` steps were far shorter than earlier ones, with millions to come."""
        self.history.append((t, steps))
        while len(self.history) > 2 and steps - self.history[1][1] >= self.window:
            self.history.popleft()
        then, steps_then = self.history[0]
        if steps - steps_then < self.window:
            return False
        mean = (t - then) / (steps - steps_then)
        return (
            mean * self.SLOWDOWN < max(self.dt, min(longest, self.end / 100))
            and mean * self.STEPS_LEFT < self.end - t
        )
