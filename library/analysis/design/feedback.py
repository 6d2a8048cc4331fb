"""State feedback u = −(H ⊗ K)e for a loop's plant and graph, checked on the whole team."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse

from covey.analysis.criteria.moments import mean_square_radius
from covey.analysis.criteria.switching import GainLoop, best_common_gain, radius_condition
from covey.analysis.criteria.verdicts import Poles
from covey.analysis.graph.facts import reach_condition
from covey.analysis.graph.splitting import deciding_eigenvalues, split
from covey.analysis.linear.agents import plant_models
from covey.analysis.linear.agreement import Pieces, without_common_motion
from covey.analysis.linear.equilibrium import exact_formation, starting_point
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.lqr import MULTIPLES, lqr_gain
from covey.analysis.linear.sampling import Matrices
from covey.analysis.refusals import LARGEST_DENSE, Infeasible
from covey.analysis.report import Report, fact
from covey.core.errors import ModelError
from covey.core.parameters import numbers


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
    K, weakest = lqr_gain(plants, Q, R), float(values.min()) if len(values) else 1.0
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
