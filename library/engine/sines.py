"""Sine and cosine as polynomials, several times faster than the C library that XLA calls for each number."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from covey.core.component import Array

LARGEST = 1e6  # up to here the reduction by multiples of π is exact
PI_PARTS = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21  # the first two have 33 bits
TAYLOR = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10, 0, -1)]


def sine(x: Array, shift: float = 0.0) -> Array:
    """sin(x + shift·π) within three units of the last place, and NaN beyond `LARGEST`."""
    turns = jnp.floor(x / math.pi + shift + 0.5)
    r = x
    for part in PI_PARTS:
        r = r - (turns - shift) * part
    series = TAYLOR[0]
    for coefficient in TAYLOR[1:]:
        series = series * (r * r) + coefficient
    sign = 1 - 2 * turns + 4 * jnp.floor(turns / 2)
    return jnp.where(jnp.abs(x) <= LARGEST, sign * (r + r * (r * r) * series), jnp.nan)


def with_fast_sines(function: Callable[[], Any]) -> Any:
    """`function()` within a trace, with `sine` in place of its own sines and cosines."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def replaced(eqn: Any) -> Any:
        shift = {"sin": 0.0, "cos": 0.5}.get(eqn.primitive.name)
        if shift is None or eqn.invars[0].aval.dtype != float:
            return eqn
        flat = jax.jit(lambda x: sine(x.ravel(), shift).reshape(x.shape))  # one long axis vectorises best
        (call,) = jax.make_jaxpr(flat)(eqn.invars[0].aval).eqns
        return call.replace(invars=eqn.invars, outvars=eqn.outvars)

    jaxpr = traced.jaxpr.replace(eqns=[replaced(eqn) for eqn in traced.jaxpr.eqns])
    return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(traced.replace(jaxpr=jaxpr))())
