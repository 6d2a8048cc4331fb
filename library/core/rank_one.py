"""The form of most tuning laws. Declaring it spares the solver most of its passes over the weights."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from covey.core.component import Array, Scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RankOne:
    """The rate column·rowᵀ − leak·W of a state W of shape (agents, rows, columns), for each agent.

    `derivative` may return it in place of that array. The column is (agents, rows), the row
    (agents, columns), and the leak one number or (agents, 1).
    """

    column: Array
    row: Array
    leak: Scalar = 0.0

    def at(self, matrix: Array) -> Array:
        """The rate as an array, where the state is `matrix`."""
        return self.column[..., None] * self.row[..., None, :] - jnp.expand_dims(self.leak, -1) * matrix

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether it can be the rate of a state of this shape."""
        factors = jnp.shape(self.column), jnp.shape(self.row)
        return (
            len(shape) == 3
            and factors == (shape[:2], shape[::2])
            and jnp.shape(self.leak) in ((), (shape[0], 1))
        )
