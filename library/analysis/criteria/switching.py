"""Mean-square stability of a loop whose mode follows a Markov chain, or whose network loses messages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from covey.analysis.criteria.moments import LARGEST, grouped_radius, radius_of
from covey.analysis.criteria.verdicts import OUTCOMES, omissions
from covey.analysis.graph.facts import components
from covey.analysis.graph.splitting import blocks
from covey.analysis.linear.agents import plant_models
from covey.analysis.linear.agreement import differences_only
from covey.analysis.linear.equilibrium import exact_formation, starting_point
from covey.analysis.linear.jacobian import Point
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.lqr import MULTIPLES, lqr_gain
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import require_choices, require_invariance
from covey.analysis.linear.vector_field import Entry
from covey.analysis.refusals import NotTimeInvariant, Undecided, require_size
from covey.analysis.report import Condition, Report, fact
from covey.core.errors import ModelError
from covey.model.roles import ROLES

MARGINAL = 1e-10
RESTARTS = 40  # of the search for a radius under losses, where each step is costly


class Chain:
    """The modes that can occur in a loop, and the probabilities between them per `period`."""

    def __init__(self, loop: Loop) -> None:
        loop.require_team("a mean-square test")
        if loop.mode and loop.arrivals:
            raise Undecided("no test here covers losses on a graph that switches")
        node = loop.nodes[(loop.mode or loop.arrivals or loop.entry(ROLES.command)).path]
        self.loop, self.period = loop, node.clock.period if node.clock else 0.0
        if loop.mode is None:
            self.modes, self.transition = np.zeros(1, int), np.ones((1, 1))
        elif (transition := loop.transition) is None:
            raise ModelError(f"a mean-square test needs a Markov chain, but {node.title} has no transition")
        else:
            first = int(loop.vector_field.start[loop.mode])
            self.modes = np.sort(csgraph.breadth_first_order(transition > 0, first)[0])
            self.transition = transition[np.ix_(self.modes, self.modes)]

    def points(self, point: Point) -> list[Point]:
        mode = self.loop.mode
        return [point.fixing({mode: np.array(float(m))}) for m in self.modes] if mode else [point]

    def radius(self, point: Point, limit: int = LARGEST) -> float:
        if self.loop.arrivals:
            return self._with_losses(point, self.loop.arrivals, limit)
        return grouped_radius(self._maps(self.points(point)), self.transition, limit)

    def _with_losses(self, point: Point, arrivals: Entry, limit: int) -> float:
        """F is affine in the independent arrivals γ, so X ← E[F]·X·E[F]ᵀ + Σ var γ·(∂F/∂γ)·X·(∂F/∂γ)ᵀ."""
        chance = self.loop.vector_field.start[arrivals]
        patterns = chance, np.ones_like(chance), *(chance + step[:, None] for step in np.eye(len(chance)))
        mean, lossless, *each = self._maps([point.fixing({arrivals: came}) for came in patterns])
        derivatives = [(F - mean, p) for F, p in zip(each, chance.ravel(), strict=True)]
        if abs(mean + sum((1 - p) * F for F, p in derivatives) - lossless).max() > 1e-10 * abs(mean).max():
            raise Undecided("no test here covers dropped links that are compared with the current state")
        terms = [mean, *(np.sqrt(p * (1 - p)) * F for F, p in derivatives if F.nnz)]
        return grouped_radius(terms, np.ones((len(terms),) * 2), limit, RESTARTS)  # which sums the terms

    def _maps(self, points: list[Point]) -> list[Any]:
        """From one sample to the next, at each point."""
        maps = []
        for linear in map(Linear, points):
            model = linear.whole(self.period)
            if not model.dt:
                raise ModelError("a mean-square test needs a sampled loop or a Markov chain; use stability")
            if (self.loop.mode or self.loop.arrivals) and model.dt != self.period:
                raise NotTimeInvariant(
                    f"the links change every {self.period:g} s, within the loop's period of {model.dt:g} s, "
                    "so there is no time-invariant map per mode"
                )
            maps.append(sparse.csr_array(model.A))
        return differences_only(self.loop, maps, linear.lasting) if self.loop.is_leaderless else maps


class GainLoop:
    """A loop's plant under u = −(H ⊗ K)e, for any gains K."""

    def __init__(self, loop: Loop, limit: int = LARGEST) -> None:
        self.chain = Chain(loop)
        point = exact_formation(self.chain.points(starting_point(loop))[0])
        self.plants = plant_models(point, self.chain.period)
        assert loop.graph
        if not self.plants.dt or loop.is_leaderless:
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


def best_common_gain(team: GainLoop, limit: float = np.inf) -> tuple[np.ndarray, float]:
    """The first multiple of the LQR gain that is mean-square stable, or else the best, and its radius."""
    K = lqr_gain(team.plants, 1.0, 1.0) / np.mean([graph.H.diagonal().mean() for graph in team.graphs])
    tried = []
    for multiple in MULTIPLES:
        gain = np.clip(multiple * K, -limit, limit)
        tried.append((gain, float(team.radius(gain[None]))))
        if tried[-1][1] < 1:
            break
    return min(tried, key=lambda pair: pair[1])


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
    """Whether a loop with Markov switching or losses, linearised at exact formation, is mean-square stable.

    The options are `params`, `hold`, `include` and `slopes`, as for `linearize`.
    """
    loop = Loop(bd, **options)
    chain = Chain(loop)
    require_choices(loop, loop.mode, loop.arrivals)
    point = exact_formation(chain.points(starting_point(loop))[0])
    require_invariance(point)
    radius = chain.radius(point)
    verdict = radius_verdict(radius)
    rows = [radius_condition(radius)]
    if chain.period and radius > 0:
        rows.append(fact("growth of the RMS error, 1/s", float(np.log(radius) / (2 * chain.period))))
    title = f"In mean square the linearised loop is {verdict}"
    return MeanSquare(title, tuple(rows), omissions(loop), verdict, radius)
