"""Extreme eigenvalues and singular values of a graph's large, sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

SMALL = 200  # up to here LAPACK beats iterating
ITERATIONS = 400


class Inverse:
    """Of a definite matrix or an M-matrix.

    Iteration is quick on well-knit graphs, whose factors would fill in. The others factor well.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.factors: Any = None

    def __call__(self, b: np.ndarray) -> np.ndarray:
        if self.factors is None and len(b) > SMALL:
            jacobi = sparse.diags_array(1 / self.matrix.diagonal())
            with np.errstate(all="ignore"):
                x, _ = sparse_linalg.bicgstab(self.matrix, b, rtol=1e-12, maxiter=ITERATIONS, M=jacobi)
                if np.abs(self.matrix @ x - b).max() <= 1e-9 * np.abs(b).max():
                    return x
        # Such a matrix needs no pivots, which would fill the factors in.
        self.factors = self.factors or sparse_linalg.splu(
            self.matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
        )
        return self.factors.solve(b)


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
