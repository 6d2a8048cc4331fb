"""Moves a point until some of its rates and signals are zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from covey.analysis.linear.jacobian import Point, jacobian
from covey.analysis.linear.vector_field import Entry

ITERATIONS = 50
SMALL = 150  # up to here a dense solve is the faster


def _least_squares(matrix: sparse.csr_array, weights: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """The shortest x that brings matrix·x closest to rhs, with weighted rows."""
    if max(matrix.shape) <= SMALL:
        return linalg.lstsq(matrix.toarray() * weights[:, None], weights * rhs, cond=1e-13)[0]
    matrix, (top, bottom) = matrix * weights[:, None], map(sparse.eye_array, matrix.shape)
    # The normal equations, damped by 1e-18, without squaring the condition number.
    system = sparse.block_array([[1e-7 * top, matrix], [matrix.T, -1e-11 * bottom]], format="csc")
    return sparse_linalg.spsolve(system, np.r_[weights * rhs, np.zeros(matrix.shape[1])])[len(rhs) :]


def _moved(point: Point, unknowns: Sequence[Entry], step: np.ndarray) -> Point:
    states, fixed, added = dict(point.states), dict(point.fixed), dict(point.added)
    for entry, part in point.loop.parts(unknowns, step).items():
        values = states if entry.kind == "state" else fixed if entry in fixed else added
        values[entry] = values.get(entry, 0.0) + part
    return replace(point, states=states, fixed=fixed, added=added)


def solve(
    point: Point,
    unknowns: Sequence[Entry],
    residual: Callable[[Point], np.ndarray],
    jacobian_at: Callable[[Point], sparse.csr_array],
) -> Point:
    """The nearest point where the residual is least, by damped Gauss–Newton steps."""
    for _ in range(ITERATIONS if unknowns else 0):
        error, small = residual(point), 1e-12 * (1 + np.abs(point.arguments[1]).max())
        if not error.any() or not np.isfinite(error).all() or not (matrix := jacobian_at(point)).nnz:
            break
        sizes = np.sqrt((matrix * matrix).sum(axis=1))
        weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-14 * sizes.max())
        step = _least_squares(matrix, weights, -error)
        while np.abs(step).max() > small:
            trial = _moved(point, unknowns, step)
            if np.linalg.norm(weights * residual(trial)) < np.linalg.norm(weights * error):
                break
            step /= 2
        else:
            break
        point = trial
        if np.abs(weights * residual(point)).max() <= small:
            break
    return point


def rate_jacobian(
    point: Point, states: Sequence[Entry], more: Sequence[Entry], columns: Sequence[Entry], coupled: bool
) -> Any:
    """The Jacobian of the `rate` of some states, then of `more` signals."""
    matrix, vector_field = jacobian(point, [*states, *more], columns, coupled), point.loop.vector_field
    periods = np.zeros(vector_field.size)
    for entry in states:
        if clock := point.loop.nodes[entry.path].clock:
            periods[vector_field.slices[entry]] = clock.period
    if not periods.any():
        return matrix
    rows = vector_field.indices([*states, *more])
    own = sparse.diags_array(np.sign(periods), format="csr")[rows][:, vector_field.indices(columns)]
    return sparse.csr_array((matrix - own) / np.where(periods > 0, periods, 1)[rows, None])
