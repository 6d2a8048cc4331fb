"""The cost that each candidate gain would bring (5, 6), exactly or by rollouts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.control_gains import feedback
from covey.blocks.mpc_forecast import HorizonBlock, Replica
from covey.blocks.switching import next_mode
from covey.core.component import Array, Component, Port, Scalar
from covey.core.parameters import option, outer, parameter

OVERFLOW = 1e60
"""The cost of a gain that must not be used. It is finite, so that a run can record it."""


def capped(J: Array) -> Array:
    return jnp.where(jnp.abs(J) < OVERFLOW, J, OVERFLOW)


def on_demand(search: Array, compute: Any, otherwise: Any = None) -> Any:
    """`compute()` during a search. Between searches the work is skipped, for `otherwise` or zeros."""
    compute = jax.jit(compute)  # so that it is traced once
    if otherwise is None:
        otherwise = jax.tree.map(jnp.zeros_like, compute.eval_shape())
    return jax.lax.cond(search > 0, compute, lambda: otherwise)


SEARCH = Port("1 during a search; at 0 the block does no work", default=1.0)


class Situation(NamedTuple):
    """What a prediction starts from. The fields are the predictor's inputs, and the time."""

    t: Scalar
    x: Array
    error: Array
    mode: Array
    spread: Array
    motion: Array
    key: Array


class PredictorBlock(HorizonBlock):
    """J = E[Σ_{k<h} Ts(|e_k|² + r|u_k|²) + f|e_h|²] under u = −(H ⊗ K)e, for each candidate K.

    With `weighting="graph"`, the paper's Σ_{k=1..h} ½e_kᵀ((H + Hᵀ) ⊗ I)e_k stands for Σ Ts|e_k|².
    A predictor of your own needs only `cost(self, K, now)`, which gives J for one gain.
    """

    inputs = {
        "candidates": "gains, stacked along the first axis",
        "x": "the agents' states",
        "error": "each agent's error",
        "mode": Port("which graph is in force, from 0", default=0.0),
        "search": SEARCH,
        "spread": Port("average over starts that scatter about the error with this deviation", default=0.0),
        "motion": Port("the leader's forecast, from a Forecast block", default=0.0),
        "scenario": Port("the seed of random draws; the block's own if negative", default=-1.0),
    }
    outputs = {"J": Port("the cost of each candidate", ("candidate",))}
    r: Array = parameter(outer("r", 0.3), "weight of the input", ndim=0, at_least=0)
    f: Array = parameter(outer("f", 30.0), "weight of the last error", ndim=0, at_least=0)
    weighting: str = option(outer("weighting", "identity"), "of the error", choices=("identity", "graph"))
    model: Any = option(None, "the plant block to predict with; the loop's plant by default")

    def follows(self, name: str) -> bool:
        return name == "transition" or super().follows(name)

    @property
    def plant(self) -> Component:
        model = self.outer("plant", None) if self.model is None else self.model
        if not isinstance(model, Component) or model.stock:
            raise ValueError("it needs a covey block as the loop's 'plant', or as its own model=")
        return model

    @property
    def chances(self) -> Array:
        """The transition matrix over one step. Without one, the mode is taken to stay."""
        transition, chain = self.outer("transition", None), self.outer("switching", None)
        if transition is None:
            return np.eye(self.outer("graph").mode_count)
        ticks = self.Ts / ((isinstance(chain, Component) and chain.context.period) or self.Ts)
        if abs(ticks - round(ticks)) > 1e-9 * ticks:
            raise ValueError(f"its loop's period, {self.Ts:g} s, must be a multiple of the modes' period")
        return jnp.linalg.matrix_power(transition, round(ticks))

    def situation(self, inputs: list[Array], t: Scalar, key: Array) -> tuple[Array, Array, Situation]:
        """The candidates, whether to predict at all, and the rest of the inputs."""
        K, x, error, mode, search, spread, motion, scenario = map(jnp.asarray, inputs)
        seed = jnp.where(scenario < 0, jax.random.randint(key, (), 0, 2**31), scenario).astype(int)
        x, error = self.rows(x, "x"), self.rows(error, "error")
        if K.ndim < 2 or K.shape[-1] != error.shape[1]:
            raise ValueError(f"candidates must have shape (count, inputs, {error.shape[1]})")
        now = Situation(t, x, error, mode.astype(int), spread, motion, jax.random.key(seed))
        return K[None] if K.ndim == 2 else K, search, now

    def cost(self, K: Array, now: Situation) -> Array:
        raise ValueError("a predictor needs a method cost(self, K, now)")

    def sample(self, inputs: list[Array], t: Array, key: Array) -> Any:
        candidates, search, now = self.situation(inputs, t, key)
        return on_demand(search, lambda: capped(jax.vmap(lambda K: self.cost(K, now))(candidates)))


class RolloutCost(PredictorBlock):
    """J as the mean over `paths` simulations of any plant, each with its own random modes.

    All candidates meet the same paths. The work grows with the graph's edges, so large teams suit it.
    """

    outputs = {**PredictorBlock.outputs, "standard_error": Port("of each J", ("candidate",))}
    paths: int = option(8, "how many simulations to average", at_least=1)
    umax: Array = parameter(outer("umax", np.inf), "the limit of each input", ndim=0, above=0, finite=False)

    def rollout(self, K: Array, now: Situation, key: Array) -> Array:
        """The cost along one path."""
        graph, horizon, chances = self.outer("graph"), int(self.horizon), self.chances
        replica = Replica(self.plant, self.Ts, self.is_sampled("plant"))
        start_key, mode_key = jax.random.split(key)
        motion = now.motion if now.motion.ndim else np.zeros(horizon + 1)

        def errors(k: Array, states: Any, mode: Array) -> tuple[Array, Array]:
            error = replica.output(now.t + k * self.Ts, states) - (now.x - now.error) - jnp.asarray(motion)[k]
            return error, graph.couple(error, mode)

        def advance(carry: Any, draw: Array) -> Any:
            k, states, mode, J = carry
            error, coupled = errors(k, states, mode)
            u = jnp.clip(feedback(K, coupled), -self.umax, self.umax)
            weighted = coupled * (k > 0) if self.weighting == "graph" else self.Ts * error
            J += (error * weighted).sum() + self.Ts * self.r * (u**2).sum()
            states = replica.advance(now.t + k * self.Ts, states, u=u)
            return (k + 1, states, next_mode(chances, mode, draw), J), None

        states = replica.states_at(
            jnp.asarray(now.t), now.x + now.spread * jax.random.normal(start_key, now.x.shape)
        )
        draws = jax.random.uniform(mode_key, (horizon,))
        start: Any = 0, states, now.mode, 0.0
        (*end, J), _ = jax.lax.scan(advance, start, draws)
        error, coupled = errors(*end)
        return J + (error * (self.f * error + (self.weighting == "graph") * coupled)).sum()

    def sample(self, inputs: list[Array], t: Array, key: Array) -> Any:
        candidates, search, now = self.situation(inputs, t, key)

        def average() -> tuple[Array, Array]:
            keys = jax.random.split(now.key, self.paths)
            costs = jax.vmap(lambda K: jax.vmap(lambda key: self.rollout(K, now, key))(keys))(candidates)
            return capped(costs.mean(axis=1)), capped(costs.std(axis=1) / np.sqrt(max(1, self.paths - 1)))

        return on_demand(search, average)
