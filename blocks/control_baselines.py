"""Standard forms of the two baselines of Aryankia and Selmic, who do not give their laws."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from covey.blocks.control_linear import CONTROL, COUPLED
from covey.blocks.control_rise import filtered_error
from covey.blocks.coupling import position_and_velocity
from covey.core.component import Array, Port
from covey.core.parameters import parameter
from covey.layout import per_entry
from covey.modeling.block import ContinuousBlock

CORNER = 1.5
MOST_CORNERS = 12  # states, for 4,096 centres


class GaussianNetworkBlock(ContinuousBlock):
    """A controller that learns the weights W of φ = exp(−‖x − centre‖²/width²), from W(0) = 0."""

    inputs = {"coupled": COUPLED, "x": "the agents' states"}
    outputs = {"u": CONTROL}
    states = {"W": Port("output weights", ("agent", "centre", "axis"))}
    adaptive = True
    k: Array = parameter(382.0, "gain on ζ", per_entry=True)
    k1: Array = parameter(4.0, "gain of the filtered error ζ = δ + k1·e", "1/s", per_entry=True)
    centres: Any = parameter(
        None, "one row per Gaussian; the corners ±1.5 of the state space by default", ndim=2
    )
    width: Array = parameter(3.0, "width of the Gaussians", ndim=0, above=0)

    def basis(self, x: Array) -> Array:
        """φ, as (agents, centres, 1)."""
        centres, states = self.centres, x.shape[1]
        if centres is None and states > MOST_CORNERS:
            raise ValueError(
                f"the default centres serve up to {MOST_CORNERS} states, not {states}; give centres"
            )
        if centres is None:
            centres = np.array(list(itertools.product((-CORNER, CORNER), repeat=states)))
        if centres.shape[1] != states:
            raise ValueError(
                f"centres must have one column for each of {states} states, not {centres.shape[1]}"
            )
        return jnp.exp(-((x[:, None] - centres) ** 2).sum(axis=2, keepdims=True) / self.width**2)

    def feedback(self, W: Array, x: Array, coupled: Array) -> Array:
        """−kζ − Wᵀφ"""
        zeta = filtered_error(self, coupled)
        return -per_entry(self, "k", zeta) * zeta - (W * self.basis(x)).sum(axis=1)

    def learning(self, W: Array, x: Array, drive: Array, F: Array, rho: Array) -> Array:
        """F(φ·driveᵀ − ρW)"""
        return self.basis(x) * (F * drive)[:, None] - jnp.reshape(F * rho, (-1, 1, 1)) * W

    def initial(self, x: Array, coupled: Array) -> Array:
        return jnp.zeros_like(self.basis(x) * filtered_error(self, coupled)[:, None])


class RbfAdaptive(GaussianNetworkBlock):
    """u = −kζ − Wᵀφ and Ẇ = F(φζᵀ − ρW), with Gaussians φ of the agent's own state."""

    F: Array = parameter(200.0, "learning rate", per_agent=True, at_least=0)
    rho: Array = parameter(0.01, "leakage of the weights", per_agent=True, at_least=0)

    def derivative(self, W: Array, x: Array, coupled: Array) -> Array:
        return self.learning(W, x, filtered_error(self, coupled), self.F, self.rho)

    def observe(self, W: Array, x: Array, coupled: Array) -> Array:
        return self.feedback(W, x, coupled)


class CooperativeAdaptive(GaussianNetworkBlock):
    """u_i = −kζ_i − (k1/H_ii)δ_i − W_iᵀφ_i and Ẇ_i = F((H_ii/q_i)φ_iζ_iᵀ − ρW_i), after Das and Lewis.

    q = H⁻¹1, so the leader must reach every agent. H of a switching graph is the mean over its modes.
    """

    F: Array = parameter(2000.0, "learning rate", per_agent=True, at_least=0)
    rho: Array = parameter(0.001, "leakage of the weights", per_agent=True, at_least=0)

    def validate(self, duration: float) -> None:
        if lost := self.outer("graph").unreached:
            raise ValueError(
                f"its law needs q = H⁻¹1, which does not exist: no leader reaches agent {lost[0]!r}"
            )

    def derivative(self, W: Array, x: Array, coupled: Array) -> Array:
        links = self.outer("graph")
        return self.learning(W, x, links.degrees / links.q * filtered_error(self, coupled), self.F, self.rho)

    def observe(self, W: Array, x: Array, coupled: Array) -> Array:
        delta = position_and_velocity(self, coupled)[1]
        return (
            self.feedback(W, x, coupled) - per_entry(self, "k1", delta) / self.outer("graph").degrees * delta
        )
