"""The parts of RISE feedback. Numbers in brackets are the equations of Aryankia and Selmic."""

import jax.numpy as jnp

from covey.blocks.arithmetic import outside
from covey.blocks.coupling import position_and_velocity
from covey.core.component import Array, Component, Port
from covey.core.parameters import outer, parameter
from covey.layout import per_entry
from covey.modeling.block import ContinuousBlock, FunctionBlock


def norm1(zeta: Array) -> Array:
    """‖ζ_i‖₁ of each agent, as a column."""
    return jnp.abs(zeta).sum(axis=1, keepdims=True)


def filtered_error(block: Component, coupled: Array) -> Array:
    """ζ = δ + k1·e (34), with the block's k1."""
    e, delta = position_and_velocity(block, coupled)
    return delta + per_entry(block, "k1", e) * e


class FilteredError(FunctionBlock):
    """ζ = δ + k1·e (34)"""

    inputs = {"coupled": "[e, δ] = H·error"}
    outputs = {"zeta": Port("the filtered error ζ", ("agent", "axis"), "{v}", record=True)}
    k1: Array = parameter(
        outer("k1", 4.0), "the rate at which e decays once ζ is zero", "1/s", per_entry=True
    )

    def observe(self, coupled: Array) -> Array:
        return filtered_error(self, coupled)


class AdaptiveGain(ContinuousBlock):
    """κ = ‖ζ‖₁ − ‖ζ(0)‖₁ + k2 ∫ ‖ζ‖₁ dt (49), where the integrand is zero within the dead zone."""

    inputs = {"zeta": "the filtered error ζ"}
    outputs = {"kappa": Port("the adaptive gain κ", ("agent",), record=True)}
    states = {"integral": Port("κ − ‖ζ‖₁", ("agent",))}
    adaptive = True
    k2: Array = parameter(outer("k2", 37.5), "the gain of the integral", "1/s", per_agent=True)
    dead_zone: Array = parameter(
        outer("dead_zone", 0.005), "the ‖ζ‖₁ up to which κ rests", per_agent=True, at_least=0
    )

    def initial(self, zeta: Array) -> Array:
        return -norm1(zeta)

    def derivative(self, zeta: Array) -> Array:
        return self.k2 * outside(norm1(zeta), self.dead_zone)

    def observe(self, integral: Array, zeta: Array) -> Array:
        return norm1(zeta) + integral
