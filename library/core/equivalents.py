"""What a block may tell a linear analysis that it is, by its method `linear_equivalent`."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from numpy.typing import ArrayLike


class Slope(NamedTuple):
    """The first output changes by `value` times the first input, as a quantiser's does on average."""

    value: float


class Noise(NamedTuple):
    """The outputs are zero on average, so exact formation leaves them out."""


class Markov(NamedTuple):
    """The output is the mode of a Markov chain with these probabilities per sample."""

    transition: ArrayLike


class Delay(NamedTuple):
    """The output is the past of a signal, which the block at the input `history` reads and stores."""

    seconds: ArrayLike
    """One number, or one for each row of the signal."""
    history: str
    is_continuous: bool
    """False if it passes on the stored samples as steps."""


class Losses(NamedTuple):
    """Each row of the input `u` is lost with the probability that the parameter `loss` gives."""

    is_independent: bool
    holds: bool
    """True if the receiver keeps the last message, and False if it drops the link."""


class Links(NamedTuple):
    """A subsystem that gives H·error from messages. It names its own blocks."""

    differences: str
    """The block that compares what is heard with the receiver's own state."""
    total: str
    """The block that sums those differences over each agent's links."""
    compares_sent: bool
    """True if a message is compared with the receiver's own of the same time, before any delay."""
    has_bounded_errors: bool
    """True if there is noise, rounding or a trigger."""


Equivalent: TypeAlias = Slope | Noise | Markov | Delay | Losses | Links
