"""The numbers that both engines take for a run."""

from typing import Any, NamedTuple

RTOL, ATOL = 1e-6, 1e-9


class Settings(NamedTuple):
    """The numbers of a run that are not parameters of its diagram."""

    seed: Any
    dt: Any
    samples: Any
    end: Any
    rtol: Any
    atol: Any
    max_step: Any
