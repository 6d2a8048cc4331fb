"""bdsim's blocks without states: arithmetic, routing, users' functions and sinks."""

from __future__ import annotations

from typing import Any

import bdsim
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.core.errors import NotCompilable
from covey.core.layer import sign
from covey.core.parameters import option
from covey.stock.base import Stock, number

WRAPS = {
    "r": lambda angle: angle,
    "c": lambda angle: jnp.mod(angle + np.pi, 2 * np.pi) - np.pi,
    "C": lambda angle: jnp.mod(angle, 2 * np.pi),
}


class Sum(Stock):
    signs: str = option(description="one + or - for each input")
    mode: str | None = option(None, "how each row wraps as an angle")

    def __init__(self, block: bdsim.Block) -> None:
        if set(block.mode or "") - WRAPS.keys():
            raise NotCompilable(f"of the modes in {block.mode!r}, only r, c and C have a compiled form")
        super().__init__(block)

    def observe(self, inputs: list[Array]) -> Array:
        terms = [term if sign == "+" else -term for sign, term in zip(self.signs, inputs, strict=True)]
        total = sum(terms[1:], terms[0])
        if self.mode is None:
            return total
        if not jnp.ndim(total):
            return WRAPS[self.mode[0]](total)
        if len(self.mode) != len(total):
            raise ValueError(f"its mode {self.mode!r} needs one letter for each of {len(total)} rows")
        return jnp.stack([WRAPS[letter](row) for letter, row in zip(self.mode, total, strict=True)])


class Prod(Stock):
    """An array multiplies as a matrix, and divides as its inverse."""

    ops: str = option(description="one * or / for each input")

    def observe(self, inputs: list[Array]) -> Array:
        product: Any = None
        for op, factor in zip(self.ops, inputs, strict=True):
            if jnp.ndim(factor):
                factor = factor if op == "*" else jnp.linalg.inv(factor)
                product = factor if product is None else jnp.matmul(product, factor)
            else:
                product = (jnp.multiply if op == "*" else jnp.divide)(
                    1.0 if product is None else product, factor
                )
        return product


class Gain(Stock):
    K: Array = number("gain")
    product: str = option(description="of an array: 'K @ u', 'u @ K', or '*' entry by entry")

    def __init__(self, block: bdsim.Block) -> None:
        is_matrix = isinstance(block.K, np.ndarray) and block.K.ndim
        super().__init__(block, product="*" if not is_matrix else "K @ u" if block.premul else "u @ K")

    def observe(self, inputs: list[Array]) -> Array:
        (u,) = inputs
        if self.product == "*" or not jnp.ndim(u):
            return u * self.K
        return self.K @ u if self.product == "K @ u" else u @ self.K


class Pow(Stock):
    p: Array = number("exponent")

    def observe(self, inputs: list[Array]) -> Array:
        return jnp.power(inputs[0], self.p)


class MatrixPow(Stock):
    p: int = option(description="exponent")

    def observe(self, inputs: list[Array]) -> Array:
        (u,) = inputs
        return jnp.linalg.matrix_power(u, self.p) if jnp.ndim(u) else u**self.p


def power(block: bdsim.Block) -> Stock:
    if not block.matrix:
        return Pow(block)
    if not float(block.p).is_integer():
        raise NotCompilable("it takes a fractional power of a matrix")
    return MatrixPow(block, p=int(block.p))


class Sqrt(Stock):
    def observe(self, inputs: list[Array]) -> Array:
        return jnp.sign(inputs[0]) * jnp.sqrt(jnp.abs(inputs[0]))


class Abs(Stock):
    def observe(self, inputs: list[Array]) -> Array:
        return jnp.abs(inputs[0])


class Sign(Stock):
    def observe(self, inputs: list[Array], layer: Array) -> Array:
        return sign(inputs[0], layer)


class Clip(Stock):
    min: Array = number("lower limit", None)
    max: Array = number("upper limit", None)

    def observe(self, inputs: list[Array]) -> Array:
        return jnp.clip(inputs[0], self.min, self.max)


class Deadband(Stock):
    d: Array = number("half the width of the band, or its two edges")

    def observe(self, inputs: list[Array]) -> Array:
        edges = self.d if jnp.ndim(self.d) else (-self.d, self.d)
        return inputs[0] - jnp.clip(inputs[0], edges[0], edges[1])


class Mux(Stock):
    def observe(self, inputs: list[Array]) -> Array:
        return jnp.concatenate([jnp.ravel(u) for u in inputs])


class DeMux(Stock):
    def observe(self, inputs: list[Array]) -> tuple[Array, ...]:
        if jnp.shape(inputs[0])[:1] != (len(self.outputs),):
            raise ValueError(f"expected {len(self.outputs)} entries or rows, one for each output")
        return tuple(inputs[0])


class Index(Stock):
    index: Any = option(description="a number, a slice or a list of numbers")

    def __init__(self, block: bdsim.Block) -> None:
        index = block.index
        if not isinstance(index, slice):
            if np.ndim(index) > 1 or np.asarray(index).dtype.kind not in "iu":
                raise NotCompilable("its index is not made of whole numbers")
            index = np.squeeze(index).tolist()
        super().__init__(block, index=index)

    def observe(self, inputs: list[Array]) -> Array:
        rows = np.arange(len(inputs[0]))[
            self.index
        ]  # NumPy refuses an index out of range; JAX would clamp it
        return inputs[0][rows if isinstance(self.index, list) else self.index]


class Transpose(Stock):
    def observe(self, inputs: list[Array]) -> Array:
        (u,) = inputs
        return u[:, None] if jnp.ndim(u) == 1 else jnp.transpose(u)


class Function(Stock):
    func: Any = option(description="a function of the inputs, or one for each output")
    fargs: Any = option(description="further arguments")
    fkwargs: Any = option(description="keyword arguments")

    def __init__(self, block: bdsim.Block) -> None:
        if block.persistent:
            raise NotCompilable("it keeps hidden state, as persistent=True asks")
        super().__init__(block)

    def observe(self, inputs: list[Array]) -> tuple[Array, ...]:
        def apply(function: Any) -> Any:
            return self.call(function, *inputs, *self.fargs, **self.fkwargs)

        result = apply(self.func) if callable(self.func) else [apply(function) for function in self.func]
        return tuple(result) if isinstance(result, list | tuple) else (result,)


class Display(Stock):
    """A sink that only shows or drops its inputs. The Dataset holds what it would show."""


class Stop(Stock):
    func: Any = option(None, "gives the value that ends the run once it is positive")

    def halt(self, inputs: list[Array]) -> Array:
        metric = inputs[0] if self.func is None else self.call(self.func, inputs[0])
        if jnp.size(metric) != 1:
            raise ValueError(f"expected one number to stop on, got shape {jnp.shape(metric)}")
        return jnp.reshape(metric, ())
