"""Solves linear systems with a graph's large, sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg as sparse_linalg

SMALL = 200  # up to this size, a factorisation is faster than an iterative solve
ITERATIONS = 400


class Inverse:
    """Applies the inverse of a definite matrix or an M-matrix to a vector.

    It first tries an iterative solve, which is quick on well-connected graphs, whose LU factors would be
    dense. If that does not converge, it factorises the matrix, which is cheap for the other graphs.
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
        # Such a matrix needs no pivoting, which would make the factors denser.
        self.factors = self.factors or sparse_linalg.splu(
            self.matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
        )
        return self.factors.solve(b)
