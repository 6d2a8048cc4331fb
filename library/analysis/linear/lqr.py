"""The optimal state feedback of one agent, from which the searches for a team's gain start."""

from typing import Any

import numpy as np
from scipy import linalg

from covey.analysis.linear.sampling import Matrices
from covey.analysis.refusals import Infeasible
from covey.core.errors import ModelError
from covey.core.parameters import numbers

MULTIPLES = (1, 2, 0.5, 4, 0.25, 8, 0.125, 16, 1 / 16, 32, 1 / 32)  # of a first choice, in the order tried


def _weight(value: Any, size: int, name: str) -> np.ndarray:
    given = numbers(value, name)
    matrix = given if given.shape == (size, size) else None
    if matrix is None and given.size in (1, size):
        matrix = np.eye(size) * given.ravel()
    if matrix is None or not np.allclose(matrix, matrix.T) or linalg.eigvalsh(matrix)[0] < -1e-12:
        raise ModelError(
            f"{name}: expected a number, {size} of them, or a symmetric {size}×{size} matrix, none negative"
        )
    return matrix


def lqr_gain(plants: Matrices, Q: Any, R: Any) -> np.ndarray:
    """The optimal gain of the mean agent."""
    A, B = plants.A.mean(axis=0), plants.B.mean(axis=0)
    Q, R = _weight(Q, len(A), "Q"), _weight(R, B.shape[1], "R")
    try:
        if not plants.dt:
            return np.linalg.solve(R, B.T @ linalg.solve_continuous_are(A, B, Q, R))
        P = linalg.solve_discrete_are(A, B, Q, R)
        return np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    except (np.linalg.LinAlgError, ValueError) as error:
        raise Infeasible(
            f"the design is infeasible: no gain stabilises one agent with this Q and R ({error})"
        ) from None
