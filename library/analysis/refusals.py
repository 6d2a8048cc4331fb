"""The errors of an analysis that cannot answer. `check` reads each `Undecided` as "unknown"."""

from covey.core.errors import ModelError

LARGEST_DENSE = 4000  # all eigenvalues of a larger matrix take minutes


class Undecided(ModelError):
    """No test here covers this diagram."""


class NotTimeInvariant(Undecided):
    """The diagram has no one linear model that holds at all times."""


class TooLarge(Undecided):
    """An analysis would pass a stated limit."""


class TrimFailed(Undecided):
    """The search for an equilibrium ended somewhere else."""


class Infeasible(ModelError):
    """A design found no gains that meet the demand."""


def require_size(size: int, what: str, limit: int = LARGEST_DENSE) -> None:
    if size > limit:
        raise TooLarge(f"{what} needs a dense matrix of {size:,} rows; the limit is {limit:,}")
