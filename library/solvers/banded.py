"""Solves (I − hγJ)·k = r where the states can be ordered so that J is banded, as in a chain or on a mesh."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from covey.core.component import Array
from covey.solvers.linear import Dense, invert

FEWEST_BLOCKS = 8  # with a wider band, the dense factorisation is as fast


class Band(NamedTuple):
    """In this order of the states, no entry of J lies further than `width` from the diagonal."""

    order: tuple[int, ...]
    width: int

    @classmethod
    def of(cls, pattern: sparse.csr_array) -> Band | None:
        """The narrower of the given order and that of Cuthill and McKee. None if neither is narrow."""
        rows, columns = pattern.nonzero()

        def width(order: np.ndarray) -> int:
            place = np.argsort(order)
            return int(np.abs(place[rows] - place[columns]).max(initial=1))

        order = min(np.arange(pattern.shape[0]), csgraph.reverse_cuthill_mckee(pattern), key=width)
        return (
            cls(tuple(order.tolist()), width(order)) if FEWEST_BLOCKS * width(order) <= len(order) else None
        )


class Level(NamedTuple):
    """One halving of a block-tridiagonal system. The blocks lie along the last axis."""

    inverse: Array
    """Of the odd rows' diagonal blocks."""
    lower: Array
    upper: Array
    before: Array
    """The multiple of the odd row before that is taken from each even row."""
    after: Array


def _times(blocks: Array, others: Array) -> Array:
    """Each block times its own block or vector."""
    return (blocks[:, :, None] * others if others.ndim == 3 else blocks * others).sum(axis=1)


def _previous(blocks: Array) -> Array:
    return jnp.pad(blocks[..., :-1], [(0, 0)] * (blocks.ndim - 1) + [(1, 0)])


class Banded(Dense):
    """Cyclic reduction, whose cost grows only as the states do. An entry outside the band costs steps."""

    def __init__(self, band: Band) -> None:
        super().__init__(len(band.order))
        self.order, self.width = np.array(band.order), band.width
        self.count = 2 ** (-(-self.size // self.width) - 1).bit_length()

    def _blocks(self, vector: Array) -> Array:
        ordered = vector if (np.diff(self.order) == 1).all() else vector[self.order]
        return jnp.pad(ordered, (0, self.count * self.width - self.size)).reshape(self.count, self.width).T

    def _vector(self, blocks: Array) -> Array:
        ordered = blocks.T.ravel()[: self.size]
        return ordered if (np.diff(self.order) == 1).all() else ordered[np.argsort(self.order)]

    def _factorise(self, product: Callable[[Array], Array]) -> tuple[list[Level], Array]:
        slots, index = jnp.arange(self.width), jnp.arange(self.count)

        def columns(probe: Array) -> Array:
            """Blocks that are three apart share no row, so one product gives a column of each."""
            seed = 1.0 * ((slots[:, None] == probe % self.width) & (index % 3 == probe // self.width))
            vector = self._vector(seed)
            return seed + self._blocks(product(vector) - vector)

        found = jax.lax.map(columns, jnp.arange(3 * self.width)).reshape(
            3, self.width, self.width, self.count
        )
        lower: Array
        upper: Array
        lower, diagonal, upper = (
            jnp.select([(index + shift) % 3 == turn for turn in range(3)], list(found)).swapaxes(0, 1)
            for shift in (-1, 0, 1)
        )
        levels = []
        while diagonal.shape[-1] > 1:
            inverse, odd_lower, odd_upper = invert(diagonal[..., 1::2]), lower[..., 1::2], upper[..., 1::2]
            before, after = _times(lower[..., ::2], _previous(inverse)), _times(upper[..., ::2], inverse)
            levels.append(Level(inverse, odd_lower, odd_upper, before, after))
            diagonal = diagonal[..., ::2] - _times(before, _previous(odd_upper)) - _times(after, odd_lower)
            lower, upper = -_times(before, _previous(odd_lower)), -_times(after, odd_upper)
        return levels, invert(diagonal)

    def _solve(self, factors: tuple[list[Level], Array], rhs: Array) -> Array:
        (levels, last), rows, odd_rows = factors, self._blocks(rhs), []
        for level in levels:
            odd_rows.append(odd := rows[:, 1::2])
            rows = rows[:, ::2] - _times(level.before, _previous(odd)) - _times(level.after, odd)
        x = _times(last, rows)
        for level, odd in zip(levels[::-1], odd_rows[::-1], strict=True):
            following = jnp.pad(x[:, 1:], ((0, 0), (0, 1)))
            between = _times(level.inverse, odd - _times(level.lower, x) - _times(level.upper, following))
            x = jnp.stack([x, between], axis=-1).reshape(self.width, -1)
        return self._vector(x)
