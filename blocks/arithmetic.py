"""Sums, gains, switches and integrators for whole teams. bdsim's own flatten or refuse matrices."""

from collections.abc import Mapping

import jax.numpy as jnp

from covey.core.component import Array, Port
from covey.core.errors import ModelError
from covey.core.layer import sign
from covey.core.parameters import option, parameter
from covey.layout import per_entry, per_row
from covey.modeling.block import ContinuousBlock, FunctionBlock, SourceBlock


def _signs(value: object, where: str) -> str:
    if not isinstance(value, str) or not value or value.strip("+-"):
        raise ModelError(f"{where}: expected one + or - for each input, such as '+-', got {value!r}")
    return value


def outside(value: Array, width: Array) -> Array:
    """`value`, or zero while its size is at most `width`."""
    return jnp.where(jnp.abs(value) > width, value, 0.0)


class TeamConstant(SourceBlock):
    """y = value"""

    outputs = {"y": "the value"}
    value: Array = parameter(0.0, "a number or an array")

    def observe(self) -> Array:
        return self.value


class TeamSum(FunctionBlock):
    """y = ±u1 ± u2 ± ..."""

    outputs = {"y": "the sum"}
    signs: str = option("++", "one + or - for each input", convert=_signs)

    @property
    def inputs(self) -> Mapping[str, str]:  # type: ignore[override]
        return {f"u{number}": f"a term with sign {sign}" for number, sign in enumerate(self.signs, 1)}

    def observe(self, inputs: list[Array]) -> Array:
        terms = [term if sign == "+" else -term for sign, term in zip(self.signs, inputs, strict=True)]
        return sum(terms[1:], terms[0])


class TeamGain(FunctionBlock):
    """y = K·u, entry by entry."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the scaled signal"}
    K: Array = parameter(1.0, "gain", per_entry=True)

    def observe(self, u: Array) -> Array:
        return per_entry(self, "K", u) * u


class TeamProduct(FunctionBlock):
    """y = u1·u2, entry by entry. A column scales each agent's row."""

    inputs = {"u1": "one factor", "u2": "the other factor"}
    outputs = {"y": "the product"}

    def observe(self, u1: Array, u2: Array) -> Array:
        return u1 * u2


class TeamSign(FunctionBlock):
    """y = sgn u

    On a continuous loop it is linear within a few solver tolerances of zero, so that a sliding
    mode is followed without chattering.
    """

    inputs = {"u": "any team signal"}
    outputs = {"y": "−1, 0 or 1"}

    def observe(self, u: Array, layer: Array) -> Array:
        return sign(u, layer)


class DeadZone(FunctionBlock):
    """y = 0 while |u| ≤ width, and u beyond."""

    inputs = {"u": "any team signal"}
    outputs = {"y": "the signal without its small values"}
    width: Array = parameter(0.005, "half the width of the zone", per_entry=True, at_least=0)

    def observe(self, u: Array) -> Array:
        return outside(u, per_entry(self, "width", u))


class TeamIntegrator(ContinuousBlock):
    """ẏ = u + correction, from y(0) = x0 + base(0)."""

    inputs = {
        "u": "the rate",
        "base": Port("read at t = 0 only, as a part of y(0)", default=0.0),
        "correction": Port("a part of the rate that may depend on y(0), as anti-windup does", default=0.0),
    }
    outputs = {"y": "the integral"}
    states = {"y": "the integral"}
    x0: Array = parameter(0.0, "start value; with one row per agent it is the whole of y(0)")

    def initial(self, u: Array, base: Array) -> Array:
        x0 = per_row(self, self.x0, "x0", jnp.shape(u)[1]) if jnp.ndim(u) == 2 and self.agents else self.x0
        return x0 + base + jnp.zeros_like(u)

    def derivative(self, u: Array, correction: Array) -> Array:
        return u + correction
