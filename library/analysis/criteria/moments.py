"""The spectral radius of the second moments of a linear system that jumps between modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg as sparse_linalg

from covey.analysis.graph.facts import components
from covey.analysis.graph.splitting import blocks, distinct
from covey.analysis.refusals import Undecided, require_size
from covey.core.errors import ModelError
from covey.core.parameters import numbers

EXPLICIT = 300  # rows of the second-moment matrix up to which it is formed
LARGEST = 1000  # states that all act on each other; the moments take their square
STEPS = 16  # at a time: over one short sample the eigenvalues crowd too closely to tell the largest


def _explicit(F: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """For a stack with the axes (..., mode, n, n)."""
    rows = len(transition) * F.shape[-1] ** 2
    moments = np.einsum("ij,...iab,...icd->...jacibd", transition, F, F).reshape(*F.shape[:-3], rows, rows)
    return np.abs(np.linalg.eigvals(moments)).max(axis=-1)


def _matrix_free(F: np.ndarray, transition: np.ndarray, restarts: int | None) -> float:
    modes, size = F.shape[:2]
    maps = [sparse.csr_array(one) if np.count_nonzero(one) < 0.1 * one.size else one for one in F]

    def step(moments: np.ndarray) -> np.ndarray:
        moved = [one @ (one @ X).T for one, X in zip(maps, moments.reshape(F.shape), strict=True)]
        return (transition.T @ np.reshape(moved, (modes, -1))).ravel()

    def advance(moments: np.ndarray) -> np.ndarray:
        for _ in range(STEPS):
            moments = step(moments) / rough
        return moments

    start, rough = np.tile(np.eye(size).ravel(), modes), 1.0
    for n in range(2 * STEPS):  # a rough radius keeps the powers near 1
        if not (growth := np.abs(start := step(start)).max()):
            return 0.0
        start, rough = start / growth, rough * growth ** (1 / STEPS if n >= STEPS else 0)
    operator = sparse_linalg.LinearOperator((F.size, F.size), advance, dtype=float)
    # The map keeps moments positive, so the radius is itself an eigenvalue, and the rightmost.
    try:
        values = sparse_linalg.eigs(operator, 3, which="LR", v0=start, ncv=30, tol=1e-10, maxiter=restarts)[0]
    except sparse_linalg.ArpackNoConvergence:
        raise Undecided("the second moments change too little in a sample to find their radius") from None
    return float(rough * np.abs(values).max() ** (1 / STEPS))


def radius_of(F: np.ndarray, transition: np.ndarray, restarts: int | None = None) -> Any:
    """The radius for each set of matrices in a dense stack with the axes (..., mode, n, n)."""
    if len(transition) * F.shape[-1] ** 2 <= EXPLICIT:
        return _explicit(F, transition)
    sets = F.reshape(-1, *F.shape[-3:])
    return np.reshape([_matrix_free(one, transition, restarts) for one in sets], F.shape[:-3])


def grouped_radius(
    F: Sequence[Any], transition: np.ndarray, limit: int = LARGEST, restarts: int | None = None
) -> float:
    """The states fall into groups that act on each other one way only, and the worst group decides."""
    F = [sparse.csr_array(one) for one in F]
    radius = 0.0
    for groups in components(sum(abs(one) for one in F)):
        require_size(groups.shape[1], "the mean-square test of this loop", limit)
        stack = np.stack([blocks(one, groups, groups) for one in F], axis=1)
        radius = max(radius, float(radius_of(distinct(stack), transition, restarts).max()))
    return radius


def mean_square_radius(F: Any, transition: Any) -> float:
    """The factor by which E‖x‖² grows a step, for x[k + 1] = F[mode]·x[k]. Below 1 it is stable.

    `transition[i, j]` is the probability that mode j follows mode i.
    """
    chain = np.atleast_2d(numbers(transition, "transition"))
    maps = [one if sparse.issparse(one) else np.atleast_2d(numbers(one, "F")) for one in F]
    if chain.shape != (len(maps),) * 2 or (chain < 0).any() or np.abs(chain.sum(axis=1) - 1).max() > 1e-6:
        raise ModelError(
            f"transition: expected {len(maps)} rows of {len(maps)} probabilities that sum to 1, "
            f"one for each matrix in F, got {chain.tolist()!r:.80}"
        )
    if {one.shape for one in maps} != {(maps[0].shape[0],) * 2}:
        raise ModelError(f"F: expected square matrices of one size, got {[one.shape for one in maps]}")
    return grouped_radius(maps, chain)
