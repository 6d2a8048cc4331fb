"""State feedback u = −(H ⊗ K)e for a loop's plant and graph, checked on the whole team."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from covey.analysis.agents import plant_models
from covey.analysis.agreement import Pieces, without_common_motion
from covey.analysis.equilibrium import exact_formation, starting_point
from covey.analysis.graphs import reach_condition
from covey.analysis.loop import Loop
from covey.analysis.moments import mean_square_radius
from covey.analysis.refusals import LARGEST_DENSE
from covey.analysis.report import Report, fact
from covey.analysis.sampling import Matrices
from covey.analysis.splitting import deciding_eigenvalues, split
from covey.analysis.switching import GainLoop, radius_condition
from covey.analysis.verdicts import Poles
from covey.core.errors import ModelError
from covey.core.parameters import numbers

MULTIPLES = (1, 2, 0.5, 4, 0.25, 8, 0.125, 16, 1 / 16, 32, 1 / 32)  # of a first choice, in the order tried


class Infeasible(ModelError):
    """A design found no gains that meet the demand."""


def at_least_zero(value: Any, name: str) -> float:
    if numbers(value, name).size != 1 or np.asarray(value).item() < 0:
        raise ModelError(f"{name}: expected one number of at least 0, got {value!r:.60}")
    return float(np.asarray(value).item())


def team_to_design(bd: Any, params: Any, what: str) -> Loop:
    loop = Loop(bd, params)
    loop.require_team(what)
    if loop.graph and (row := reach_condition(loop.graph)).verdict != "holds":
        raise Infeasible(f"the design is infeasible: it needs that {row.name}")
    return loop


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


def _lqr(plants: Matrices, Q: Any, R: Any) -> np.ndarray:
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


def _closed(plants: Matrices, H: Any, K: np.ndarray) -> sparse.csr_array:
    own, fed = (sparse.block_diag(list(stack), "csr") for stack in (plants.A, plants.B @ K))
    return sparse.csr_array(own - fed @ sparse.kron(H, np.eye(K.shape[1]), "csr"))


@dataclass(frozen=True, repr=False, eq=False)
class LqrDesign(Report):
    K: np.ndarray
    """The LQR gain of one agent."""
    coupling: float
    """The strength c."""

    @property
    def gain(self) -> np.ndarray:
        """c·K, for `blocks.ConsensusGain`."""
        return self.coupling * self.K


def cooperative_lqr(bd: Any, Q: Any = 1.0, R: Any = 1.0, *, params: Any = None) -> LqrDesign:
    """One agent's LQR gain K, and a strength c with which u = −c(H ⊗ K)e stabilises the team.

    In continuous time any c ≥ 1/(2·min Re λ) serves identical agents, and twice that is chosen. For a
    sampled controller or unlike agents, other multiples are tried if it fails. Q and R are numbers,
    diagonals or matrices. The diagram's own controller is ignored, but for its clock.
    """
    loop = team_to_design(bd, params, "cooperative_lqr")
    assert loop.graph
    if len(loop.graph.modes) > 1:
        raise ModelError("cooperative_lqr is for one fixed graph; mean_square_gains is for a switching one")
    plants = plant_models(exact_formation(starting_point(loop)))
    values = deciding_eigenvalues(loop.graph, loop.is_leaderless).real
    K, weakest = _lqr(plants, Q, R), float(values.min()) if len(values) else 1.0
    owners = np.repeat(np.arange(loop.graph.size), K.shape[1])
    for multiple in MULTIPLES:
        strength = multiple / weakest
        team = _closed(plants, loop.graph.H, strength * K), owners, loop.graph, LARGEST_DENSE
        pieces = without_common_motion(*team, [owners >= 0]) if loop.is_leaderless else Pieces(split(*team))
        poles = Poles.of(plants._replace(A=s.matrices) for s in pieces.stacks).without_origin(pieces.drifting)
        if poles.verdict == "stable":
            rows = poles.condition(), fact("coupling strength", strength), fact("K", np.round(K, 6).tolist())
            return LqrDesign("Cooperative LQR", rows, (), K, strength)
    raise Infeasible(
        f"the design is infeasible: no strength from {min(MULTIPLES) / weakest:.3g} to "
        f"{max(MULTIPLES) / weakest:.3g} lets this gain stabilise the team. Try a larger R"
    )


def best_common_gain(team: GainLoop, limit: float = np.inf) -> tuple[np.ndarray, float]:
    """The first multiple of the LQR gain that is mean-square stable, or else the best, and its radius."""
    K = _lqr(team.plants, 1.0, 1.0) / np.mean([graph.H.diagonal().mean() for graph in team.graphs])
    tried = []
    for multiple in MULTIPLES:
        gain = np.clip(multiple * K, -limit, limit)
        tried.append((gain, float(team.radius(gain[None]))))
        if tried[-1][1] < 1:
            break
    return min(tried, key=lambda pair: pair[1])


def _improved(team: GainLoop, gains: np.ndarray, limit: float, target: float) -> tuple[np.ndarray, float]:
    def stop(intermediate_result: Any) -> None:
        if intermediate_result.fun < target:
            raise StopIteration

    found = optimize.minimize(
        lambda K: team.radius(K.reshape(gains.shape)),
        gains.ravel(),
        method="Nelder-Mead",
        bounds=optimize.Bounds(-limit, limit),
        callback=stop,
        options={"maxfev": 100 * gains.size, "fatol": 1e-9, "adaptive": True},
    )
    return found.x.reshape(gains.shape), found.fun


@dataclass(frozen=True, repr=False, eq=False)
class ModeGains(Report):
    per_mode: np.ndarray
    """(mode, input, state), for `blocks.ConsensusGain(per_mode=...)`."""
    radius: float


def mean_square_gains(
    bd: Any, decay: float = 0.0, limit: float | None = None, *, params: Any = None
) -> ModeGains:
    """A gain per mode with which the RMS error of a Markov-switched loop decays at `decay` per second.

    A local search from the LQR gain stops at the first gains that do. It tries one gain for all modes
    before it lets them differ. No entry exceeds `limit` in size.
    """
    loop = team_to_design(bd, params, "mean_square_gains")
    team, largest = GainLoop(loop), np.inf if limit is None else at_least_zero(limit, "limit")
    target = float(np.exp(-2 * at_least_zero(decay, "decay") * team.plants.dt)) - 1e-9
    common, radius = best_common_gain(team, largest)
    gains = common[None]
    for modes in (1, 1, *[len(team.graphs)] * 3):  # a simplex collapses on ridges, so it is restarted
        if radius >= target:
            gains, radius = _improved(team, np.broadcast_to(gains, (modes, *common.shape)), largest, target)
    gains = np.broadcast_to(gains, (len(team.graphs), *common.shape))
    maps = [_closed(team.plants, graph.H, K) for graph, K in zip(team.graphs, gains, strict=True)]
    radius = mean_square_radius(maps, team.chain.transition)
    rate = -np.log(radius) / (2 * team.plants.dt)
    if radius >= target:
        raise Infeasible(
            f"the design is infeasible as far as its search can tell: the best gains decay at {rate:.4g} "
            f"per second (radius {radius:.6g}), not at {decay:g}"
        )
    assert loop.graph
    per_mode = np.repeat(gains[:1], len(loop.graph.modes), axis=0)  # any gain serves a mode that never occurs
    per_mode[team.chain.modes] = gains
    rows = [radius_condition(radius), fact("decay of the RMS error, 1/s", float(rate))]
    rows += [fact(f"K in mode {mode}", np.round(K, 4).squeeze().tolist()) for mode, K in enumerate(per_mode)]
    return ModeGains("Gains per mode", tuple(rows), (), per_mode, radius)
