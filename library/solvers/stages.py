"""The rates of one state at the stages of a step, and the states that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array, Scalar, row_sums
from covey.core.rank_one import RankOne


def combine(weights: Array, stages: Array | Sequence[Array]) -> Array:
    """The weighted sum of the first few stages."""
    terms = [weights[i] * stages[i] for i in range(len(weights))]
    return sum(terms[1:], terms[0])


def share_of_step(time: Array, t: Array, h: Array) -> Array:
    """How far `time` lies within the step of length h from t, which may have no length."""
    return jnp.where(h > 0, (time - t) / jnp.where(h > 0, h, 1.0), 0.0)


def rank_one_size(column: Array, row: Array) -> Array:
    """The RMS of each agent's outer product."""
    return jnp.sqrt((column**2).mean(axis=1) * (row**2).mean(axis=1))


def _written(stages: Array, i: Array, value: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(stages, value, i, 0)


class Whole(NamedTuple):
    """Rates as they are. Those of stages still to come are zero."""

    rates: Array

    def combined(self, weights: Array, y: Array, start: bool = True) -> Array:
        """The weighted sum of the rates, added to the state y at the `start` of the step or not."""
        change = combine(weights, self.rates)
        return y + change if start else change

    def motion(self, change: Array, bend: Array, y: Array, h: Array, steps: Array) -> tuple[Array, Array]:
        """The change and the bend of a step from y, given as weights of the rates."""
        return combine(change, self.rates), combine(bend, self.rates)

    def with_stage(self, i: Array, rate: Array, weights: Array) -> Whole:
        """With the rate of stage i, which was taken at the state `combined(weights, y)`."""
        return Whole(_written(self.rates, i, rate))


class Factored(NamedTuple):
    """`RankOne` rates, never multiplied out: each is a sum of y and of the stages' outer products."""

    columns: Array
    rows: Array
    shares: Array
    """For each stage and agent, the share in its rate of y, and then of each outer product."""

    def _shares(self, weights: Array, start: bool) -> Array:
        return combine(weights, self.shares) + start * _unit(0, self.shares)

    def combined(self, weights: Array, y: Array, start: bool = True) -> Array:
        own, *shares = self._shares(weights, start)
        total = own[..., None] * y
        for i in range(len(weights)):
            total += (shares[i] * self.columns[i])[..., None] * self.rows[i][:, None]
        return total

    def motion(self, change: Array, bend: Array, y: Array, h: Array, steps: Array) -> tuple[Array, Array]:
        """Learned weights count by their size, which takes fewer passes over them than their motion would."""
        size = jnp.sqrt(row_sums(y**2) * len(y) / y.size)
        moved = jnp.maximum(size / steps, h * rank_one_size(self.columns[-1], self.rows[-1]))
        return moved, moved / steps

    def with_stage(self, i: Array, rate: RankOne, weights: Array) -> Factored:
        shares = _unit(i + 1, self.shares) - rate.leak * self._shares(weights, True)
        return Factored(
            *(_written(old, i, new) for old, new in zip(self, (rate.column, rate.row, shares), strict=True))
        )


def _unit(index: Scalar, shares: Array) -> Array:
    return jnp.arange(shares.shape[1])[:, None, None] == index


def no_stages(rate: Array | RankOne, count: int) -> Whole | Factored:
    """Room for `count` rates in the shape of this one."""
    if not isinstance(rate, RankOne):
        return Whole(jnp.zeros((count, *rate.shape)))
    shapes = rate.column.shape, rate.row.shape, (count + 1, len(rate.row), 1)
    return Factored(*(jnp.zeros((count, *shape)) for shape in shapes))
