"""Extreme eigenvalues and singular values of a graph's large, sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from covey.graph.inverse import SMALL, Inverse


def _dominant(product: Any, size: int) -> float:
    """The eigenvalue of largest size of a symmetric operator."""
    operator = sparse_linalg.LinearOperator((size, size), product, dtype=float)
    return float(sparse_linalg.eigsh(operator, 1, v0=np.linspace(1, 2, size), tol=1e-10)[0][0])


def extreme_eigenvalue(symmetric: Any, least: bool, floor: float = 0.0) -> float:
    """The least or greatest eigenvalue of a symmetric matrix that has none below `floor`."""
    if (size := symmetric.shape[0]) <= SMALL:
        return float(linalg.eigvalsh(symmetric.toarray())[0 if least else -1])
    reach = abs(symmetric).sum(axis=1).max()
    beyond = floor - 1e-13 * reach if least else reach * (1 + 1e-9)
    return float(beyond + 1 / _dominant(Inverse(symmetric - beyond * sparse.eye_array(size)), size))


def singular_range(matrix: Any) -> tuple[float, float]:
    """The least and the greatest singular value of an M-matrix."""
    if (size := matrix.shape[0]) <= SMALL:
        values = linalg.svdvals(matrix.toarray())
        return float(values[-1]), float(values[0])
    # Forming the square would lose the least, and fill in around a hub.
    inverse, transposed = Inverse(matrix), Inverse(matrix.T)
    least = _dominant(lambda x: inverse(transposed(x)), size) ** -0.5
    return least, extreme_eigenvalue(sparse.block_array([[None, matrix], [matrix.T, None]]), False)
