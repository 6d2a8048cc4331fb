"""The state of a run, which the compiled loop takes and gives back."""

from __future__ import annotations

import enum
from typing import NamedTuple

from covey.core.component import Array
from covey.engine.delays import History
from covey.engine.tally import Tally
from covey.model.model import Arrays, Memory
from covey.solvers.stepping import Stepper


class Status(enum.IntEnum):
    """Why the loop has returned, if not for a full buffer or the end of the run."""

    RUNNING = 0
    DIVERGED = 1
    STALLED = 2
    CHANGE_METHOD = 3
    HISTORY_FULL = 4


class Progress(NamedTuple):
    """The numbers that Python reads between calls."""

    t: Array
    end: Array
    """The end of the run, which a STOP block may bring forward."""
    h: Array
    """The length of the next step."""
    longest: Array
    """The longest step so far."""
    sample: Array
    """How many samples are recorded."""
    steps: Array
    """Attempted steps whose length the solver chose."""
    passes: Array
    """How often the loop has turned in the last call."""
    patience: Array
    """The votes for the other method at which the loop returns. With zero it never does."""
    status: Array
    culprit: Array
    """The number of the block that failed, or that had the largest error in the last step."""


class Carry(NamedTuple):
    """All but the `stepper` is the same for every method."""

    progress: Progress
    x: Arrays
    memory: Memory
    event: Array
    """The time of the next tick or switch."""
    histories: dict[str, History]
    """They stay out of `memory`, which would be copied at each branch."""
    tally: Tally | None
    stepper: Stepper | None = None
