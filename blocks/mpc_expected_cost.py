"""The exact predictor for linear agents: a coupled Lyapunov recursion over the modes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.mpc_forecast import integrate
from covey.blocks.mpc_predictors import OVERFLOW, PredictorBlock, Situation, capped, on_demand
from covey.blocks.plants_linear import LinearAgents
from covey.core.component import Array, Component

LARGEST_TEAM = 128  # states in all; the work grows with their cube
UNROLLED = 12  # up to this size, products that are written out beat the library's several times


def product(left: Array, right: Array) -> Array:
    """left @ right over the last two axes."""
    if left.shape[-1] > UNROLLED:
        return left @ right
    terms = [left[..., k, None] * right[..., None, k, :] for k in range(left.shape[-1])]
    return sum(terms[1:], terms[0])


def discretised(plant: Component, step: float, euler: bool) -> tuple[Array, Array]:
    """A and B of one agent over one step."""
    if not isinstance(plant, LinearAgents):
        raise ValueError(
            f"it needs LinearAgents, but the plant is {plant.title}; give it a linear model=, "
            "or predict with blocks.RolloutCost()"
        )
    n, m = plant.matrix("B").shape
    drive = jnp.pad(plant.matrix("B"), ((0, 0), (n, 0)))
    both = integrate(lambda _, y: product(plant.A, y) + drive, 0.0, jnp.eye(n, n + m), step, euler)
    return both[:, :n], both[:, n:]


class ExpectedCost(PredictorBlock):
    """J = eᵀP_m·e + spread²·tr P_m, after P_i ← W_i + F_iᵀ(Σ_j Π_ij P_j)F_i for each step of the horizon.

    F_i is the closed loop in mode i, and W_i the cost of a step. The agents' nonlinearity, the
    disturbance and the input limit are left out. A moving leader adds a constant entry to e.
    """

    states = {"gains": "the last candidates", "P": "their cost matrices, which serve until they change"}
    hot = True

    def validate(self, duration: float) -> None:
        size = (self.agents or 1) * len(getattr(self.plant, "A", ()))
        if size > LARGEST_TEAM:
            raise ValueError(
                f"it takes teams of up to {LARGEST_TEAM} states, but this has {size}; "
                "predict with blocks.RolloutCost()"
            )

    def initial(self, inputs: list[Array], key: Array) -> tuple[Array, Array]:
        candidates, _, now = self.situation(inputs, 0.0, key)
        size = now.error.size + (now.motion.ndim > 0)
        return np.full(candidates.shape, OVERFLOW), np.zeros((len(candidates), len(self.chances), size, size))

    def cost_matrices(self, K: Array, now: Situation) -> Array:
        """P of one gain in each mode."""
        graph, (agents, n), horizon = self.outer("graph"), now.error.shape, int(self.horizon)
        A, B = discretised(self.plant, self.Ts, self.is_sampled("plant"))
        if (len(A), B.shape[1]) != (n, K.shape[-2]):
            raise ValueError(
                f"each gain must have shape {B.T.shape} to fit its model, but has {K.shape[-2:]}"
            )
        team, identity, chances = np.eye(agents), np.eye(agents * n), self.chances
        H = jnp.stack([graph.couple(team, mode) for mode in range(graph.mode_count)])
        K = jnp.broadcast_to(K, (agents, *K.shape[-2:]))

        def coupled(gains: Array) -> Array:
            """H ⊗ K in each mode, where each agent's rows take its own gain."""
            return (H[:, :, None, :, None] * gains[:, :, None, :]).reshape(len(H), -1, agents * n)

        F, HK = jnp.kron(team, A) - coupled(product(B, K)), coupled(K)
        Q, last = self.Ts * jnp.asarray(identity), jnp.zeros(())
        if self.weighting == "graph":
            HI = coupled(np.broadcast_to(np.eye(n), (agents, n, n)))
            Q = last = (HI + HI.mT) / 2  # counted from step 1 to the last, not from step 0
        W = Q + self.Ts * self.r * product(HK.mT, HK)
        end, last = (jnp.broadcast_to(matrix, F.shape) for matrix in (self.f * identity + last, last))
        if now.motion.ndim:
            F, W, end, last = (jnp.pad(matrix, ((0, 0), (0, 1), (0, 1))) for matrix in (F, W, end, last))
            goal = now.x - now.error + now.motion[:, None]
            drift = (product(goal[:-1], A.T) - goal[1:]).reshape(horizon, -1)
            drift = jnp.pad(drift, ((0, 0), (0, 1)), constant_values=1.0)

        def earlier(steps: Array, P: Array) -> Array:
            Fk = F + drift[horizon - 1 - steps, :, None] * np.eye(F.shape[1])[-1] if now.motion.ndim else F
            expected: Any = sum(chances[:, j, None, None] * P[j] for j in range(len(P)))
            return W + product(Fk.mT, product(expected, Fk))

        P = jax.lax.fori_loop(0, horizon, earlier, end) - last
        return jnp.where((jnp.abs(P) < OVERFLOW).all(), P, OVERFLOW)

    def sample(self, gains: Array, P: Array, inputs: list[Array], t: Array, key: Array) -> Any:  # type: ignore[override]
        candidates, search, now = self.situation(inputs, t, key)
        stale = (search > 0) & ((candidates != gains).any() | (now.motion.ndim > 0))
        gains, P = on_demand(
            stale,
            lambda: (capped(candidates), jax.vmap(lambda K: self.cost_matrices(K, now))(candidates)),
            (gains, P),
        )

        def costs() -> Array:
            extra = P.shape[-1] - now.error.size
            e = jnp.pad(now.error.ravel(), (0, extra), constant_values=1.0)
            moments = e[:, None] * e + now.spread**2 * np.diag([1.0] * now.error.size + [0.0] * extra)
            J = (P[:, now.mode] * moments).sum(axis=(1, 2))
            return jnp.where(P[:, 0, 0, 0] < OVERFLOW, capped(J), OVERFLOW)

        return on_demand(search, costs), (gains, P)
