"""Mean-square stability of a loop whose mode follows a Markov chain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from covey.analysis.agents import distinct, plant_models
from covey.analysis.graphs import components, require_size
from covey.analysis.jacobian import Point
from covey.analysis.linear import Linear
from covey.analysis.loop import Loop, NotTimeInvariant
from covey.analysis.operating import require_choices, require_invariance
from covey.analysis.points import exact_formation, starting_point
from covey.analysis.report import Condition, Report, fact
from covey.analysis.sampling import is_lasting
from covey.analysis.splitting import blocks, by_agent
from covey.analysis.verdicts import AGREEMENT, OUTCOMES, is_leaderless
from covey.errors import ModelError
from covey.parameters import numbers

EXPLICIT = 300  # rows of the second-moment matrix up to which it is formed
LARGEST = 1000  # states that all act on each other; the moments take their square
STEPS = 16  # at a time: over one short sample the eigenvalues crowd too closely to tell the largest
MARGINAL = 1e-10


def _explicit(F: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """For a stack with the axes (..., mode, n, n)."""
    rows = len(transition) * F.shape[-1] ** 2
    moments = np.einsum("ij,...iab,...icd->...jacibd", transition, F, F).reshape(*F.shape[:-3], rows, rows)
    return np.abs(np.linalg.eigvals(moments)).max(axis=-1)


def _matrix_free(F: np.ndarray, transition: np.ndarray) -> float:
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
    values = sparse_linalg.eigs(operator, 3, which="LR", v0=start, ncv=30, tol=1e-10)[0]
    return float(rough * np.abs(values).max() ** (1 / STEPS))


def radius_of(F: np.ndarray, transition: np.ndarray) -> Any:
    """The radius for each set of matrices in a dense stack with the axes (..., mode, n, n)."""
    if len(transition) * F.shape[-1] ** 2 <= EXPLICIT:
        return _explicit(F, transition)
    sets = F.reshape(-1, *F.shape[-3:])
    return np.reshape([_matrix_free(one, transition) for one in sets], F.shape[:-3])


def _radius(F: Sequence[Any], transition: np.ndarray, limit: int = LARGEST) -> float:
    """The states fall into groups that act on each other one way only, and the worst group decides."""
    F = [sparse.csr_array(one) for one in F]
    radius = 0.0
    for groups in components(sum(abs(one) for one in F)):
        require_size(groups.shape[1], "the mean-square test of this loop", limit)
        stack = np.stack([blocks(one, groups, groups) for one in F], axis=1)
        radius = max(radius, float(radius_of(distinct(stack), transition).max()))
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
    return _radius(maps, chain)


class Chain:
    """The modes that can occur in a loop, and the probabilities between them per `period`."""

    def __init__(self, loop: Loop) -> None:
        loop.require_team("a mean-square test")
        assert loop.graph
        node = loop.nodes[(loop.mode or loop.entry("controller.u")).path]
        self.loop, self.period = loop, node.clock.period if node.clock else 0.0
        if loop.mode is None:
            self.modes, self.transition = np.zeros(1, int), np.ones((1, 1))
        elif (transition := loop.setting(node.path, "transition")) is None:
            raise ModelError(f"a mean-square test needs a Markov chain, but {node.title} has no transition")
        else:
            first = int(loop.instant.start[loop.mode])
            self.modes = np.sort(csgraph.breadth_first_order(transition > 0, first)[0])
            self.transition = transition[np.ix_(self.modes, self.modes)]

    def points(self, point: Point) -> list[Point]:
        mode = self.loop.mode
        return [point.fixing({mode: np.array(float(m))}) for m in self.modes] if mode else [point]

    def radius(self, point: Point, limit: int = LARGEST) -> float:
        maps = []
        for linear in map(Linear, self.points(point)):
            model = linear.whole(self.period)
            if not model.dt:
                raise ModelError("a mean-square test needs a sampled loop or a Markov chain; use stability")
            if self.loop.mode and model.dt != self.period:
                raise NotTimeInvariant(
                    f"the modes change every {self.period:g} s, within the loop's period of {model.dt:g} s, "
                    "so there is no time-invariant map per mode"
                )
            lasting = [e for e, role in zip(linear.variables, linear.roles, strict=True) if is_lasting(role)]
            maps.append(self._disagreement(sparse.csr_array(model.A), self.loop.owners(lasting)))
        return _radius(maps, self.transition, limit)

    def _disagreement(self, F: sparse.csr_array, owners: np.ndarray) -> Any:
        """Without a leader, the map of the differences to the first agent."""
        if not is_leaderless(self.loop) or (owners < 0).any():
            return F
        indices, same = by_agent(owners, owners.max() + 1), sparse.eye_array(len(owners), format="csr")
        others = same[indices[1:].ravel()]
        differences = others - same[np.tile(indices[0], len(indices) - 1)]
        reduced = differences @ F @ others.T
        return reduced if abs(reduced @ differences - differences @ F).max() < 1e-12 * abs(F).max() else F


class GainLoop:
    """A loop's plant under u = −(H ⊗ K)e, for any gains K."""

    def __init__(self, loop: Loop, limit: int = LARGEST) -> None:
        self.chain = Chain(loop)
        point = exact_formation(self.chain.points(starting_point(loop))[0])
        self.plants = plant_models(point, self.chain.period)
        assert loop.graph
        if not self.plants.dt or is_leaderless(loop):
            raise ModelError("expected a sampled loop with a leader, such as switching_consensus()")
        self.graphs = [loop.graph.modes[mode] for mode in self.chain.modes]
        self._groups: list[tuple[np.ndarray, np.ndarray]] = []
        for groups in components(sum(graph.adjacency for graph in self.graphs)):
            require_size(
                groups.shape[1] * self.plants.A.shape[-1], "the mean-square test of this loop", limit
            )
            H = np.stack([blocks(graph.H, groups, groups) for graph in self.graphs], axis=1)
            A = np.einsum("gaij,ab->gaibj", self.plants.A[groups], np.eye(groups.shape[1]))
            HB = np.einsum("gmab,gaiu->gmaibu", H, self.plants.B[groups])
            both = np.concatenate([A.reshape(len(A), -1), HB.reshape(len(A), -1)], axis=1)
            kinds = np.unique(both, axis=0, return_index=True)[1]
            self._groups += zip(A[kinds], HB[kinds], strict=True)

    def radius(self, K: np.ndarray) -> Any:
        """For gains with the axes (..., mode, input, state)."""
        K = np.broadcast_to(K, (*K.shape[:-3], len(self.graphs), *K.shape[-2:]))
        radii = []
        for A, HB in self._groups:
            F, size = A - np.einsum("maibu,...muj->...maibj", HB, K), len(A) * A.shape[1]
            radii.append(radius_of(F.reshape(*K.shape[:-2], size, size), self.chain.transition))
        return np.max(radii, axis=0)


def radius_verdict(radius: float) -> str:
    return "marginal" if abs(radius - 1) <= MARGINAL else "stable" if radius < 1 else "unstable"


def radius_condition(radius: float, where: str = "") -> Condition:
    return Condition(f"mean-square spectral radius{where}", "< 1", radius, OUTCOMES[radius_verdict(radius)])


@dataclass(frozen=True, repr=False, eq=False)
class MeanSquare(Report):
    verdict: str
    """"stable", "marginal" or "unstable"."""
    radius: float
    """The factor by which the mean of the squared error grows a sample."""


def mean_square(bd: Any, **options: Any) -> MeanSquare:
    """Whether a loop with Markov switching, linearised at exact formation, is mean-square stable.

    The options are `params`, `hold`, `include` and `slopes`, as for `linearize`.
    """
    loop = Loop(bd, **options)
    chain = Chain(loop)
    require_choices(loop, loop.mode)
    point = exact_formation(chain.points(starting_point(loop))[0])
    require_invariance(point)
    radius = chain.radius(point)
    verdict = radius_verdict(radius)
    rows = [radius_condition(radius)]
    if chain.period and radius > 0:
        rows.append(fact("growth of the RMS error, 1/s", float(np.log(radius) / (2 * chain.period))))
    notes = (AGREEMENT,) * is_leaderless(loop)
    return MeanSquare(f"In mean square the linearised loop is {verdict}", tuple(rows), notes, verdict, radius)
