"""What both engines return, and the guards that they share."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from covey.core.memory import require_memory


class Failure(NamedTuple):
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
    columns: list[np.ndarray]
    """The samples of each recorded signal."""
    failure: Failure | None
    steps: int


def allocate(shapes: Sequence[tuple[int, ...]], samples: int) -> list[np.ndarray]:
    size = 8.0 * samples * (1 + sum(map(math.prod, shapes)))
    require_memory(
        size, "the output of this run", "Use a larger dt, or name fewer signals with signals=[...]"
    )
    return [np.empty((samples, *shape)) for shape in shapes]


class StallWatch:
    """Tells a run that will not end from one that is long, or that passes through a hard moment."""

    STEPS_LEFT = 3e6
    SLOWDOWN = 100

    def __init__(self, settings: Any, window: int = 100_000) -> None:
        self.dt, self.end, self.window = float(settings.dt), float(settings.end), window
        self.history = deque([(0.0, 0)])

    def stalled(self, t: float, steps: int, longest: float = 0.0) -> bool:
        """Whether the last `window` steps were far shorter than before, with millions like them to come."""
        self.history.append((t, steps))
        while len(self.history) > 2 and steps - self.history[1][1] >= self.window:
            self.history.popleft()
        then, steps_then = self.history[0]
        if steps - steps_then < self.window:
            return False
        mean = (t - then) / (steps - steps_then)
        return mean * self.SLOWDOWN < max(self.dt, longest) and mean * self.STEPS_LEFT < self.end - t
