"""A plan that meets a deadline, and the gains that carry it out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.mpc_expected_cost import discretised
from covey.blocks.mpc_forecast import HorizonBlock
from covey.blocks.plants_linear import apply
from covey.core.component import Array, Port
from covey.core.parameters import option, outer, parameter
from covey.modeling.block import FunctionBlock
from covey.solvers.linear import invert


class DeadlinePlan(HorizonBlock):
    """u_i = −L[k]·e_i minimises Σ_k |u_i|² + penalty·Σ_s e_is²·[k·Ts ≥ deadline_s], for linear agents.

    L comes from the Riccati recursion, and stays at its last value after `horizon` samples.
    """

    inputs = {"error": "each agent's error"}
    outputs = {"u": Port("the planned input", ("agent", "input"))}
    states = {"L": "the gain at each sample"}
    deadlines: Array = parameter(
        outer("deadlines"), "from when each state's error costs", "s", ndim=1, at_least=0
    )
    penalty: Array = parameter(outer("penalty", 1000.0), "the weight of such an error", ndim=0, above=0)
    horizon: int = option(outer("horizon", 500), "how many samples the plan covers", at_least=1)

    def validate(self, duration: float) -> None:
        if self.deadlines.max() >= (covered := self.horizon * self.Ts):
            raise ValueError(
                f"deadlines must lie within the horizon, {covered:g} s, but reach {self.deadlines.max():g} s"
            )

    def initial(self) -> Array:
        A, B = discretised(self.outer("plant"), self.Ts, self.is_sampled("plant"))
        if len(self.deadlines) not in (1, len(A)):
            raise ValueError(f"deadlines must have one entry, or one for each of {len(A)} states")

        def earlier(P: Any, k: Array) -> tuple[Any, Array]:
            L = invert(np.eye(B.shape[1]) + B.T @ P @ B) @ B.T @ P @ A
            due = (k + 0.5) * self.Ts > self.deadlines
            return self.penalty * due * np.eye(len(A)) + (A - B @ L).T @ P @ (A - B @ L) + L.T @ L, L

        steps = np.arange(2 * int(self.horizon))  # the second half lets the last gain settle
        return jax.lax.scan(earlier, jnp.zeros_like(A), steps, reverse=True)[1][: int(self.horizon)]

    def sample(self, L: Array, error: Array, k: Array) -> tuple[Array, Array]:
        return -apply(jnp.asarray(L)[jnp.minimum(k, len(L) - 1)], self.rows(error, "error")), L


class MatchingGains(FunctionBlock):
    """K_i = −u_i·c_iᵀ/|c_i|², the least gain that turns agent i's coupled error c_i into u_i.

    It is scaled down where an entry would pass Kmax.
    """

    inputs = {"u": "the wanted input", "coupled": "H·error"}
    outputs = {"K": Port("each agent's gain", ("agent", "input", "state"), record=True)}
    Kmax: Array = parameter(outer("Kmax", 100.0), "the limit of each entry of K", ndim=0, above=0)

    def observe(self, u: Array, coupled: Array) -> Array:
        K = -u[:, :, None] * coupled[:, None, :]
        size = jnp.maximum((coupled**2).sum(axis=1), jnp.abs(K).max(axis=(1, 2)) / self.Kmax)
        return K / jnp.where(size > 0, size, 1.0)[:, None, None]
