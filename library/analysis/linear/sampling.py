"""From the Jacobian at one instant to a state-space model, for any mix of flow and clocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from covey.analysis.refusals import NotTimeInvariant, require_size
from covey.core.component import Clock

MOST_TICKS = 2000  # in one common period


class Role(NamedTuple):
    """How a variable moves.

    It "flows", takes a "step" or a forward "euler" step at a tick, steps just before it as bdsim's
    "stock" blocks do, or is a signal "held" between ticks.
    """

    kind: str
    clock: Clock | None = None


class Matrices(NamedTuple):
    """A, B, C and D: arrays, stacks of them, or sparse. The period `dt` is 0 in continuous time."""

    A: Any
    B: Any
    C: Any
    D: Any
    dt: float

    def dense(self) -> Matrices:
        return Matrices._make([*(m.toarray() if sparse.issparse(m) else m for m in self[:4]), self.dt])


def _exact(seconds: float) -> Fraction:
    return Fraction(seconds).limit_denominator(10**10)


def common_period(clocks: set[Clock]) -> Fraction:
    periods = [_exact(clock.period) for clock in clocks]
    period = Fraction(math.lcm(*(p.numerator for p in periods)), math.gcd(*(p.denominator for p in periods)))
    if period > MOST_TICKS * min(periods):
        raise NotTimeInvariant(
            f"the diagram has no time-invariant linearisation: its periods {sorted(map(float, periods))} s "
            f"have no common multiple within {MOST_TICKS} ticks"
        )
    return period


def _schedule(clocks: set[Clock], period: Fraction) -> dict[Fraction, set[Clock]]:
    """The clocks that tick at each time of one period."""
    ticks: dict[Fraction, set[Clock]] = {Fraction(0): set()}
    for clock in clocks:
        for k in range(period // _exact(clock.period)):
            ticks.setdefault((k * _exact(clock.period) + _exact(clock.offset)) % period, set()).add(clock)
    return dict(sorted(ticks.items()))


def is_lasting(role: Role) -> bool:
    """Whether it is a state of the model. A held signal is one if the period starts between its ticks."""
    if role.kind == "held" and role.clock:
        return _exact(role.clock.offset) % _exact(role.clock.period) != 0
    return True


def realise(jacobian: Any, kinds: Sequence[Role], index: np.ndarray, dt: float = 0.0) -> Matrices:
    """The model over one common period of the clocks, in which the inputs are constant.

    The first rows and columns of `jacobian` are the variables, with the roles `kinds[index]`. The outputs
    and inputs follow. Where nothing is sampled, `dt` asks for the map over that time.
    """
    size, clocks = len(index), {role.clock for role in kinds if role.clock}
    flowing = np.array([role.kind == "flows" for role in kinds], bool)[index]
    if not clocks and not dt:
        return Matrices(*_quarters(jacobian, size), 0.0)
    period = common_period(clocks | ({Clock(dt)} if dt else set()))
    if clocks == {Clock(float(period))} and all(role.kind in ("step", "euler") for role in kinds):
        return Matrices(*_quarters(jacobian, size), float(period))
    if sparse.issparse(jacobian):
        require_size(jacobian.shape[-1], "sampling this loop as a whole")
        jacobian = jacobian.toarray()
    columns = jacobian.shape[-1]
    now = np.zeros((*jacobian.shape[:-2], columns, columns), jacobian.dtype) + np.eye(columns)

    def renew(names: tuple[str, ...], due: set[Clock]) -> None:
        rows = np.flatnonzero(np.array([r.kind in names and r.clock in due for r in kinds], bool)[index])
        now[..., rows, :] = jacobian[..., rows, :] @ now

    generator, flows = np.zeros_like(now), {}
    generator[..., :size, :] = jacobian[..., :size, :] * flowing[:, None]
    ticks = _schedule(clocks, period)
    times = [*ticks, period]
    for time, following in zip(ticks, times[1:], strict=True):
        for _ in range(sum(role.kind == "held" and role.clock in ticks[time] for role in kinds)):
            renew(("held",), ticks[time])  # each pass settles one more link of a chain
        if time == 0:
            outputs = jacobian[..., size:, :] @ now
        renew(("step", "euler"), ticks[time])
        if flowing.any():
            if (span := following - time) not in flows:
                flows[span] = linalg.expm(generator * float(span))
            now = flows[span] @ now
        renew(("stock",), ticks[following % period])
    lasting = np.flatnonzero(np.array([is_lasting(role) for role in kinds], bool)[index])
    whole = np.concatenate([now[..., lasting, :], outputs], axis=-2)
    return Matrices(*_quarters(whole[..., np.r_[lasting, size:columns]], len(lasting)), float(period))


def _quarters(matrix: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    top, bottom = matrix[..., :size, :], matrix[..., size:, :]
    return top[..., :size], top[..., size:], bottom[..., :size], bottom[..., size:]
