"""The errors that covey raises, and the wording they share."""

import difflib
from collections.abc import Iterable
from typing import Any


class ModelError(ValueError):
    """A diagram, a parameter or an argument is wrong. Raised before the run."""


class NotCompilable(ModelError):
    """A block can only run on bdsim's engine."""


class SimulationError(RuntimeError):
    """A run diverged or stalled at `time` in `block`. `run` holds the samples up to then."""

    def __init__(self, message: str, time: float = 0.0, block: str = "", run: Any = None) -> None:
        super().__init__(message)
        self.time, self.block, self.run = time, block, run


class SlowEngineWarning(UserWarning):
    """A diagram runs on bdsim's engine because one of its blocks cannot be compiled."""


def unknown(kind: str, name: object, known: Iterable[str], where: str = "") -> ModelError:
    """The error for a name that is not among the known ones, with the nearest match."""
    names = list(known)
    by_lower_case = {known.lower(): known for known in names}
    near = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return ModelError(
        f"{where + ': ' if where else ''}unknown {kind} {name!r}.{hint} Known: {listed or 'none'}."
    )
