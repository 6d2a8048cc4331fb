"""The numbers that both engines take for a run."""

from typing import NamedTuple

from covey.core.component import Array

RTOL, ATOL = 1e-6, 0.0
ROUNDING = 1e-12  # two times count as equal if they are this close, relative to their size


class Settings(NamedTuple):
    """The numbers of a run that are not parameters of its diagram.

    Each is a NumPy scalar, which acts as an array without axes and is traced within a compiled program.
    """

    seed: Array
    dt: Array
    """The time between samples."""
    samples: Array
    end: Array
    """The time of the last sample."""
    rtol: Array
    atol: Array
    max_step: Array
