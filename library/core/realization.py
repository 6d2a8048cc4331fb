"""Minimal state-space forms of transfer matrices. python-control needs Slycot for these."""

import itertools
import math
from fractions import Fraction

import numpy as np
from scipy import linalg

Matrices = list[np.ndarray]
"""A, B, C and D."""
Entry = tuple[np.ndarray, np.ndarray]
"""A numerator and a denominator of equal length, with the highest power first."""

RANK_TOLERANCES = 1e-6, 1e-8, 1e-10, 1e-12, 1e-14
RESPONSE_TOLERANCE = 1e-7


def minimal(rows: list[list[Entry]], is_discrete: bool) -> Matrices:
    """A realisation without the states that no input reaches or that no output shows.

    Rounding blurs which states those are, so a smaller system counts only if it has the same frequency
    response. Where none can go, the entries stay in controllable canonical form.
    """
    whole = _side_by_side(rows)
    if len(whole[0]) == 0:
        return whole
    # Fast sampling crowds the poles at z = 1, and polynomials in z − 1 keep them apart.
    is_crowded = is_discrete and np.trace(whole[0]) > len(whole[0]) / 2
    if is_crowded:
        rows = [[(_about_one(num), _about_one(den)) for num, den in row] for row in rows]
    A, B, C, D = _side_by_side(rows, balance=True)
    for tolerance in RANK_TOLERANCES:
        reached = _reachable(A, B, tolerance)
        kept = reached @ _reachable(reached.T @ A.T @ reached, (C @ reached).T, tolerance)
        if (size := kept.shape[1]) == len(whole[0]):
            break
        reduced = [kept.T @ A @ kept, kept.T @ B, C @ kept, D]
        if _responds_as(reduced, rows):
            return [reduced[0] + is_crowded * np.eye(size), *reduced[1:]]
    return whole


def _side_by_side(rows: list[list[Entry]], balance: bool = False) -> Matrices:
    """A realisation in which each entry has states of its own."""
    forms = [_canonical(*entry) for row in rows for entry in row]
    forms = [_balanced(*form) for form in forms] if balance else forms
    A, B, C, D = itertools.starmap(linalg.block_diag, zip(*forms, strict=True))
    outputs, inputs = len(rows), len(rows[0])
    spread, add = np.tile(np.eye(inputs), (outputs, 1)), np.repeat(np.eye(outputs), inputs, axis=1)
    return [A, B @ spread, add @ C, add @ D @ spread]


def _canonical(num: np.ndarray, den: np.ndarray) -> Matrices:
    """The controllable canonical form. SciPy's drops leading coefficients below 1e-14."""
    num, den, size = num / den[0], den / den[0], len(den) - 1
    A = np.eye(size, k=-1)
    A[:1] = -den[1:]
    return [A, np.eye(size, 1), (num[1:] - num[0] * den[1:])[None], num[None, :1]]


def _balanced(A: np.ndarray, B: np.ndarray, C: np.ndarray, D: np.ndarray) -> Matrices:
    """The same entry with states of like size, and its gain shared between B and C."""
    if not C.any():
        return [A[:0, :0], B[:0], C[:, :0], D]
    A, scaling = linalg.matrix_balance(A, permute=False)
    B, C = B / scaling.diagonal()[:, None], C @ scaling
    share = np.sqrt(linalg.norm(C) / linalg.norm(B))
    return [A, B * share, C / share, D]


def _about_one(coefficients: np.ndarray) -> np.ndarray:
    """The coefficients of p(1 + x), summed exactly since they all but cancel."""
    rising = list(enumerate(map(Fraction, coefficients[::-1])))
    return np.array([sum(c * math.comb(n, k) for n, c in rising) for k, _ in reversed(rising)], float)


def _reachable(A: np.ndarray, B: np.ndarray, tolerance: float) -> np.ndarray:
    """An orthonormal basis for B, AB, A²B, ..., by the staircase algorithm."""
    basis, sizes = np.zeros((len(A), 0)), linalg.norm(B, axis=0)
    new = B / np.where(sizes > 0, sizes, 1)
    A = A / (np.abs(A).max(initial=0) or 1)
    while new.size and basis.shape[1] < len(A):
        for _ in range(2):  # the second pass removes what rounding has left
            new = new - basis @ (basis.T @ new)
        directions, sizes, _ = linalg.svd(new, full_matrices=False)
        basis = np.hstack([basis, found := directions[:, sizes > tolerance]])
        new = A @ found
    return basis


def _responds_as(system: Matrices, rows: list[list[Entry]]) -> bool:
    """Whether it matches each entry at the frequency of every pole and zero."""
    A, B, C, D = system
    polynomials = [polynomial for row in rows for entry in row for polynomial in entry]
    radii = np.abs(np.concatenate([np.roots(polynomial) for polynomial in polynomials]))
    for s in np.exp(1j) * (radii[radii > 0] if radii.any() else np.ones(1)):
        wanted = np.array([[np.polyval(num, s) / np.polyval(den, s) for num, den in row] for row in rows])
        error = np.abs(C @ np.linalg.solve(s * np.eye(len(A)) - A, B) + D - wanted)
        if (error > RESPONSE_TOLERANCE * np.where(wanted == 0, np.abs(wanted).max(), np.abs(wanted))).any():
            return False
    return True
