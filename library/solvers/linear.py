"""Solves (I − hγJ)·k = r for the stiff states."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.solvers.method import Cached, Task

Rates = Callable[[Array, Array], Array]
Solve = Callable[[Array], tuple[Array, Array]]
"""Gives the solution, and the iterations that it took."""

MAX_AGE = 8  # steps for which one matrix may serve
DRIFT = 0.02  # how far the step may move from the one that the matrix was made for
SLACK = 0.1  # an error of the stiff states, in tolerances, at which a worse matrix will do
SLACK_DRIFT = 0.3
SQUARINGS = 24
IN_KERNEL = 200  # states for which an inverse within the loop's one kernel beats calling LAPACK


def invert(matrix: Array) -> Array:
    """Gauss–Jordan elimination over the first two axes, in place and without pivoting.

    The matrix tends to I with the step, and a W-method tolerates an inexact inverse, so a bad
    pivot costs one rejected step.
    """
    size = len(matrix)
    index = jnp.arange(size).reshape(-1, *[1] * (matrix.ndim - 2))

    def pivot(k: Any, matrix: Array) -> tuple[Array, Array, Array]:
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


def finite(values: Array) -> Array:
    """Zero for what is not finite. Any matrix will do, so the slope of √x at 0 may count as none."""
    return jnp.where(jnp.isfinite(values), values, 0.0)


def linearized(rates: Rates, t: Array, z: Array) -> Rates:
    """The products with ∂f/∂t and J. A gradient treats them as constants, which a W-method allows."""
    return jax.lax.stop_gradient(jax.linearize(rates, t, z)[1])  # type: ignore[no-any-return]


def renewed(needed: Array, renew: Callable[[], Any], old: Any) -> Any:
    """`renew()` if it is needed. As a loop of at most one turn, since a branch would copy `old`."""
    start: Any = needed, old
    return jax.lax.while_loop(lambda state: state[0], lambda _: (False, renew()), start)[1]


class LastStep(NamedTuple):
    """What the previous step tells about the matrix that it used."""

    iterations: Array
    """How many its solves took."""
    error: Array
    """The largest error of a stiff state, in tolerances."""


class Prepared(NamedTuple):
    """The linear algebra of one step."""

    workspace: Any
    solve: Solve
    damp: Callable[[Array], Array]
    """A cheap and rough `solve`."""
    drift: Array
    """∂f/∂t."""
    damps_growth: Callable[[], Array] | None = None
    """Whether J has a mode that grows so fast that this step would damp it."""


class LinearSolver(Protocol):
    """A way to solve with I − step·J."""

    def workspace(self) -> Any:
        """Arrays in the shapes of what it keeps between steps."""

    def prepare(self, old: Any, rates: Rates, task: Task, step: Array, last: LastStep) -> Prepared:
        """Renew the `old` workspace if it no longer serves."""


def _damps_growth(inverse: Array) -> Array:
    """I − (I − sJ)⁻¹ has an eigenvalue beyond the unit circle just where s·Re λ > ½. Powers show it."""
    power = jax.lax.fori_loop(0, SQUARINGS, lambda _, m: m @ m, jnp.eye(len(inverse)) - finite(inverse))
    return ~(jnp.abs((power * np.eye(len(inverse))).sum()) <= 2 * len(inverse))


class Factorisation(NamedTuple):
    factors: Cached
    step: Array
    age: Array


class Dense:
    """Factorises the whole matrix, and keeps it for a few steps of the same length."""

    def __init__(self, size: int) -> None:
        self.size = size

    def workspace(self) -> Factorisation:
        factors = jax.eval_shape(lambda: self._factorise(lambda seed: seed))
        return Factorisation(Cached(jax.tree.map(jnp.zeros_like, factors)), jnp.zeros(()), jnp.zeros((), int))

    def _factorise(self, product: Callable[[Array], Array]) -> Any:
        transposed = jax.vmap(product)(jnp.eye(self.size))
        return invert(transposed) if self.size <= IN_KERNEL else jax.scipy.linalg.lu_factor(transposed)

    def _solve(self, factors: Any, rhs: Array) -> Array:
        return rhs @ factors if self.size <= IN_KERNEL else jax.scipy.linalg.lu_solve(factors, rhs, trans=1)

    def _is_stale(self, old: Factorisation, task: Task, step: Array, last: LastStep) -> Array:
        moved = jnp.abs(step - old.step)
        worn = task.rejected | (old.age >= MAX_AGE) | (moved > DRIFT * step)
        # Where slow states set the step, it changes often, and a new matrix would gain nothing.
        return task.reviewed | jnp.where(last.error < SLACK, moved > SLACK_DRIFT * step, worn)

    def prepare(self, old: Factorisation, rates: Rates, task: Task, step: Array, last: LastStep) -> Prepared:
        # Outside the branch, or XLA would evaluate each sine again for every column.
        jacobian = linearized(rates, task.t, task.y[0])

        def renew() -> Factorisation:
            factors = self._factorise(lambda seed: seed - step * finite(jacobian(jnp.zeros(()), seed)))
            return Factorisation(Cached(factors), step, jnp.zeros((), int))

        new = renewed(self._is_stale(old, task, step, last), renew, old)
        return Prepared(
            new._replace(age=new.age + 1),
            lambda rhs: (self._solve(new.factors.value, rhs), jnp.zeros((), int)),
            lambda rhs: self._solve(new.factors.value, rhs),
            finite(jacobian(jnp.ones(()), jnp.zeros(self.size))),
            partial(_damps_growth, new.factors.value) if isinstance(new.factors.value, jax.Array) else None,
        )
