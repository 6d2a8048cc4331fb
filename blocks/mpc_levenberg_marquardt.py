"""Least squares by Levenberg–Marquardt, in a form that compiles into the loop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.solvers.linear import invert

FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-3, 1e-12, 1e10
CLOSE_ENOUGH = 1e-10  # a sum of squares at which targets of unit size are met
INLINE = 32  # larger systems go to LAPACK, which keeps the loop from being one kernel


class Fit(NamedTuple):
    weights: Array
    residuals: Array
    loss: Array
    """Summed once: two compiled sums may differ in the last bit, which would pass for progress."""
    damping: Array


def _solve(matrix: Array, rhs: Array) -> Array:
    if len(rhs) <= INLINE:
        return (invert(matrix) * rhs).sum(axis=1)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(matrix), rhs)


def least_squares(
    residuals: Callable[[Array], Array], jacobian: Callable[[Array], Array], weights: Array, epochs: int
) -> Array:
    """The weights after at most `epochs` steps. Each lowers the loss, so a failed fit changes nothing."""

    def fit_at(weights: Array, damping: Array) -> Fit:
        misses = residuals(weights)
        return Fit(weights, misses, (misses**2).sum(), damping)

    def epoch(carry: tuple[int, Fit]) -> tuple[int, Fit]:
        count, fit = carry
        J = jacobian(fit.weights)
        dual = len(J) < J.shape[1]  # (JᵀJ + μI)⁻¹Jᵀ = Jᵀ(JJᵀ + μI)⁻¹, so solve the smaller system
        gram, rhs = (J @ J.T, fit.residuals) if dual else (J.T @ J, fit.residuals @ J)

        def attempt(failed: Fit) -> Fit:
            step = _solve(gram + failed.damping * np.eye(len(gram)), rhs)
            return fit_at(fit.weights - (step @ J if dual else step), 10 * failed.damping)

        trial = jax.lax.while_loop(
            lambda trial: ~(trial.loss < fit.loss) & (trial.damping <= MOST_DAMPING), attempt, fit
        )
        better = trial._replace(damping=jnp.maximum(trial.damping / 100, LEAST_DAMPING))
        stuck = fit._replace(damping=trial.damping)
        return count + 1, jax.tree.map(lambda a, b: jnp.where(trial.loss < fit.loss, a, b), better, stuck)

    def unfinished(carry: tuple[int, Fit]) -> Array:
        return (carry[0] < epochs) & (carry[1].loss > CLOSE_ENOUGH) & (carry[1].damping <= MOST_DAMPING)

    return jax.lax.while_loop(unfinished, epoch, (0, fit_at(weights, jnp.asarray(FIRST_DAMPING))))[1].weights
