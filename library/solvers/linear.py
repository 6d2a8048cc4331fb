"""Solves (I − hγJ)·k = r for the stiff states."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.model.model import when
from covey.solvers.ode import SMALL, Derived

Rates = Callable[[Array, Array], Array]
Solve = Callable[[Array], tuple[Array, Array]]
"""Gives the solution, and the iterations that it took."""

MAX_AGE = 8  # steps for which one matrix may serve
DRIFT = 0.02  # how far the step may move from the one that the matrix was made for
SLACK = 0.1  # an error of the stiff states, in tolerances, at which a worse matrix will do
SLACK_DRIFT = 0.3
IN_KERNEL = 200  # states for which an inverse within the loop's one kernel beats calling LAPACK
MILD = 0.3  # a norm of hγJ below which a large matrix is taken for I, and the step is explicit


def invert(matrix: Array) -> Array:
    """Gauss–Jordan elimination over the first two axes, in place and without pivoting.

    The matrix tends to I with the step, and a W-method tolerates an inexact inverse, so a bad
    pivot costs one rejected step.
    """
    size = len(matrix)
    index = jnp.arange(size).reshape(-1, *[1] * (matrix.ndim - 2))

    def pivot(k: Array, matrix: Array) -> tuple[Array, Array, Array]:
        """The matrix, and the column and row whose product eliminates unknown k and stores its inverse."""
        return matrix, matrix[:, k] - (index == k), (matrix[k] + (index == k)) / matrix[k, k]

    def eliminate(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, column, row = state
        return pivot(jnp.minimum(k + 1, size - 1), matrix - column[:, None] * row)

    if not size:
        return matrix
    # That product loses digits at a large pivot, so the diagonal is scaled to 1 first.
    diagonal = jnp.where(index[:, None] == index, matrix, 0.0).sum(axis=0)
    return jax.lax.fori_loop(0, size, eliminate, pivot(0, matrix / diagonal))[0] / diagonal[:, None]


def finite(slopes: Array) -> Array:
    """Any matrix will do, so an infinite slope, such as that of √x at 0, counts as none."""
    return jnp.where(jnp.isfinite(slopes), slopes, 0.0)


def linearized(rates: Rates, t: Array, z: Array) -> Rates:
    """The products with ∂f/∂t and J. A gradient treats them as constants, which a W-method allows."""
    return jax.lax.stop_gradient(jax.linearize(rates, t, z)[1])  # type: ignore[no-any-return]


def renewed(needed: Array, renew: Callable[[], Any], old: Any) -> Any:
    """`renew()` if it is needed. As a loop of at most one turn, since a branch would copy `old`."""
    return jax.lax.while_loop(lambda state: state[0], lambda _: (False, renew()), (needed, old))[1]


class LastStep(NamedTuple):
    """What the last step tells about the matrix that it used."""

    rejected: Array
    iterations: Array
    """Of its solves."""
    strain: Array
    """The largest error of a stiff state, in tolerances."""


class Factored(NamedTuple):
    factors: Derived
    step: Array
    age: Array
    norm: Array
    """Of J."""


class Dense:
    """Factorises the whole matrix, and keeps it for a few steps of the same length."""

    def __init__(self, size: int) -> None:
        self.size = size

    def workspace(self) -> Factored:
        factors = jax.eval_shape(self._factorise, jnp.zeros((self.size, self.size)))
        zero, never = jnp.zeros(()), jnp.asarray(jnp.inf, float)
        return Factored(
            Derived(jax.tree.map(jnp.zeros_like, factors)), zero, jnp.asarray(MAX_AGE, int), never
        )

    def _factorise(self, transposed: Array) -> Any:
        return invert(transposed) if self.size <= IN_KERNEL else jax.scipy.linalg.lu_factor(transposed)

    def _solve(self, factors: Any, rhs: Array) -> Array:
        return rhs @ factors if self.size <= IN_KERNEL else jax.scipy.linalg.lu_solve(factors, rhs, trans=1)

    def _is_mild(self, step: Array, norm: Array) -> Array:
        return self.size > SMALL and step * norm < MILD

    def _is_stale(self, old: Factored, step: Array, last: LastStep) -> Array:
        moved = jnp.abs(step - old.step)
        worn = last.rejected | (old.age >= MAX_AGE) | (moved > DRIFT * step)
        # Where slow states set the step, it changes often, and a new matrix would gain nothing.
        worn = jnp.where(last.strain < SLACK, (old.age >= 8 * MAX_AGE) | (moved > SLACK_DRIFT * step), worn)
        outgrown = last.rejected | (old.age >= 8 * MAX_AGE) | (step * old.norm >= MILD)
        return jnp.where(self._is_mild(old.step, old.norm), outgrown, worn)

    def prepare(
        self, old: Factored, rates: Rates, t: Array, z: Array, step: Array, tolerance: Array, last: LastStep
    ) -> tuple[Factored, Solve, Array]:
        """The workspace for the next step, the solver for this one, and ∂f/∂t."""

        # Outside the branch, or XLA would evaluate each sine again for every column.
        jacobian = linearized(rates, t, z)

        def renew() -> Factored:
            identity = jnp.eye(self.size)
            columns = finite(jax.vmap(lambda seed: jacobian(jnp.zeros(()), seed))(identity))
            norm = jnp.abs(columns).sum(axis=0).max(initial=0.0)
            factorise = partial(self._factorise, identity - step * columns)
            unused = jax.tree.map(jnp.zeros_like, old.factors.value)
            factors = when(self._is_mild(step, norm) ^ True, factorise, unused)
            return Factored(Derived(factors), step, jnp.zeros((), int), norm)

        new = renewed(self._is_stale(old, step, last), renew, old)
        implicit = self._is_mild(new.step, new.norm) ^ True
        return (
            new._replace(age=new.age + 1),
            lambda rhs: (when(implicit, partial(self._solve, new.factors.value, rhs), rhs), 0),
            finite(jacobian(jnp.ones(()), jnp.zeros_like(z))),
        )
