"""bdsim's blocks with states, continuous and sampled."""

from __future__ import annotations

import inspect
from functools import lru_cache, partial
from typing import Any

import bdsim.blocks
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Scalar
from covey.core.errors import NotCompilable
from covey.core.parameters import option
from covey.stock.base import Stock, limited, number


class Dynamic(Stock):
    x0: Array = number("the state at t = 0")

    def initial(self) -> Array:
        return self.x0

    def observe(self, x: Array) -> Array:
        return x


class Accumulator(Dynamic):
    gain: Array = number("gain of the input")
    min: Array = number("lower limit of the state", None)
    max: Array = number("upper limit of the state", None)


class Integrator(Accumulator):
    """The state stays at a limit while the input pushes against it."""

    def __init__(self, block: bdsim.Block) -> None:
        if block.enable:
            raise NotCompilable("its enable input resets its state")
        super().__init__(block)

    def validate(self, duration: float) -> None:
        if (self.min is not None and (self.x0 < self.min).any()) or (
            self.max is not None and (self.x0 > self.max).any()
        ):
            raise ValueError(f"x0 = {self.x0} lies outside its limits, {self.min} and {self.max}")

    def observe(self, x: Array) -> Array:
        return limited(x, self.min, self.max)

    def derivative(self, x: Array, inputs: list[Array]) -> Array:
        rate = self.gain * jnp.ravel(inputs[0])
        if rate.shape != x.shape:
            raise ValueError(f"its x0 has {x.size} entries, but its input has {rate.size}")
        if self.min is not None:
            rate = jnp.where((x <= self.min) & (rate < 0), 0.0, rate)
        return rate if self.max is None else jnp.where((x >= self.max) & (rate > 0), 0.0, rate)


class SampledIntegrator(Accumulator):
    band: Array = number("the size of the input from which on the state is reset", None)
    enable: Any = option(None, "a function of (t, inputs, x) that resets the state where it is false")

    def __init__(self, block: bdsim.Block) -> None:
        # PID_S wraps its I_band in a function of bdsim's that cannot be traced.
        if getattr(block.enable, "__module__", "") == type(block).__module__:
            super().__init__(
                block, band=inspect.getclosurevars(block.enable).nonlocals["I_band"], enable=None
            )
        else:
            super().__init__(block, band=None)

    def update(self, t: Array, x: Array, inputs: list[Array]) -> Array:
        following = limited(x + self.gain * self.period * inputs[0], self.min, self.max)
        if self.band is not None:
            return jnp.where(jnp.abs(inputs[0]) < self.band, following, 0.0)
        return (
            following
            if self.enable is None
            else jnp.where(self.call(self.enable, t, inputs, x), following, 0.0)
        )


class Hold(Dynamic):
    def update(self, inputs: list[Array]) -> Array:
        return jnp.ravel(inputs[0])


class Difference(Hold):
    gain: Array = number("gain of the output")

    def observe(self, x: Array, inputs: list[Array]) -> Array:  # type: ignore[override]
        return self.gain * (inputs[0] - x) / self.period


class Hysteresis(Dynamic):
    switch_on: Array = number("the input at which it switches on")
    switch_off: Array = number("the input at which it switches off")
    output_on: Array = number("the output while on")
    output_off: Array = number("the output while off")

    def update(self, x: Array, inputs: list[Array]) -> Array:
        (u,) = inputs
        is_on = (u >= self.switch_on) | ((u > self.switch_off) & (x == self.output_on))
        return jnp.where(is_on, self.output_on, self.output_off)


def _times(matrix: Array, vector: Array) -> Array:
    """matrix @ vector, in a form that fuses with the arithmetic around it."""
    if matrix.shape[1:] != vector.shape:
        raise ValueError(f"expected {matrix.shape[1]} numbers, one on each input, got {vector.size}")
    return (matrix * vector).sum(axis=1)


class StateSpace(Dynamic):
    """The same equation gives the rate of a continuous system and the next state of a sampled one."""

    A: Array = number("state matrix")
    B: Array = number("input matrix")
    C: Array = number("output matrix")
    D: Array = number("feedthrough matrix", None)

    def observe(self, x: Array, inputs: list[Array]) -> Array:  # type: ignore[override]
        y = _times(self.C, x)
        return y if self.D is None else y + _times(self.D, jnp.stack(inputs).ravel())

    def derivative(self, x: Array, inputs: list[Array]) -> Array:
        return _times(self.A, x) + _times(self.B, jnp.stack(inputs).ravel())

    update = derivative


class TransferFunction(Dynamic):
    """In bdsim's canonical forms, so that x0 and the recorded states mean the same."""

    num: Array = number("numerator")
    den: Array = number("denominator")
    form: str = option(description="'ccf' for the controllable form, 'ocf' for the observable one")
    order: str = option(description="'forward' numbers the states the other way round")

    def observe(self, x: Array, inputs: list[Array]) -> Array:  # type: ignore[override]
        return _output(self.num, self.den, x, inputs, self.form, self.order)

    def derivative(self, x: Array, inputs: list[Array]) -> Array:
        if jnp.size(inputs[0]) != 1:
            raise ValueError("expected one number on its input")
        return _rate(self.num, self.den, x, inputs[0], self.form, self.order)

    update = derivative


def transfer_function(block: bdsim.Block) -> Stock:
    """bdsim computes with the matrices, which someone may have assigned to since."""
    made = _matrices_of(tuple(block.num.tolist()), tuple(block.den.tolist()), block.form, block.order)
    return TransferFunction(block) if _matrices(block) == made else StateSpace(block)


def _matrices(block: bdsim.Block) -> bytes:
    return b"".join(np.asarray(m).tobytes() for m in (block.A, block.B, block.C, block.D) if m is not None)


@lru_cache(maxsize=4096)
def _matrices_of(num: tuple[float, ...], den: tuple[float, ...], form: str, order: str) -> bytes:
    return _matrices(bdsim.blocks.LTI_SISO(num, den, form=form, order=order))


def _coefficients(num: Array, den: Array) -> tuple[Array, Array, Scalar]:
    """a, c and d in num/den = c(s)/(sⁿ + a(s)) + d."""
    a, b = den[1:] / den[0], num / den[0]
    if len(num) == len(den):
        return a, b[1:] - b[0] * a, b[0]
    return a, jnp.pad(b, (len(a) - len(b), 0)), 0.0


# Jitted, so that blocks of one order share a trace.
@partial(jax.jit, static_argnums=(4, 5))
def _output(num: Array, den: Array, x: Array, inputs: list[Array], form: str, order: str) -> Array:
    (_, c, d), x = _coefficients(num, den), x[::-1] if order == "forward" else x
    y = (c * x).sum() if form == "ccf" else x[0]
    return y + d * inputs[0] if inputs else y


@partial(jax.jit, static_argnums=(4, 5))
def _rate(num: Array, den: Array, x: Array, u: Array, form: str, order: str) -> Array:
    way = -1 if order == "forward" else 1
    (a, c, _), x, u = _coefficients(num, den), x[::way], jnp.ravel(u)
    if form == "ccf":
        return jnp.concatenate([u - (a * x).sum(), x[:-1]])[::way]
    return (jnp.append(x[1:], 0.0) - a * x[0] + c * u)[::way]
