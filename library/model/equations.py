"""Calls one equation of one block, and checks what comes back."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component
from covey.core.errors import unknown
from covey.core.rank_one import RankOne


class ResultError(ValueError):
    """An equation returns the wrong number of values, which is no fault of its inputs."""


def evaluate(
    block: Component, equation: str, given: Mapping[str, Any], factored: bool = False
) -> tuple[Array, ...]:
    """One float array per output or state. `sample` gives the outputs, then the states.

    A `RankOne` rate is multiplied out, unless it is wanted `factored`.
    """
    if not block.has(equation):
        raise ValueError(f"it has states, so it needs a method {equation!r}")
    names = block.arguments(equation)
    for name in set(names) - given.keys():
        raise unknown("argument", name, [*block.inputs, *given], f"its method {equation}")
    result = getattr(block, equation)(**{name: given[name] for name in names})
    if block.opaque:
        return result if isinstance(result, tuple) else (result,)
    if equation == "sample":
        outputs, states = _outputs_and_states(result, block)
        return outputs + _like(states, block, given)
    if equation in ("derivative", "update"):
        return _like(_named(result, block.states, equation), block, given, factored)
    return _named(
        result, {"initial": block.states, "observe": block.outputs}.get(equation, {"value": ""}), equation
    )


def on_wires(values: Iterable[Array]) -> tuple[Array, ...]:
    """bdsim's wires turn a vector of one number into a scalar, and so do ours."""
    return tuple(value[0] if getattr(value, "shape", ()) == (1,) else value for value in values)


def _outputs_and_states(result: Any, block: Component) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    if not block.states:
        return _named(result, block.outputs, "sample"), ()
    if isinstance(result, tuple | list) and len(result) == 2:
        with contextlib.suppress(ResultError):
            return _named(result[0], block.outputs, "sample"), _named(result[1], block.states, "sample")
    groups = (_grouped(block.outputs), _grouped([f"next {name}" for name in block.states]))
    raise ResultError(
        f"its method sample must return a pair of the outputs and the next states, {_grouped(groups)}, "
        f"but returns {_outline(result)}"
    )


def _grouped(names: Collection[str]) -> str:
    return next(iter(names)) if len(names) == 1 else f"({', '.join(names)})"


def _outline(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(_outline, result))})"
    return "an array" if hasattr(result, "shape") else repr(result)


def _named(result: Any, names: Mapping[str, Any], equation: str) -> tuple[Array, ...]:
    values = (
        result if isinstance(result, tuple) or (isinstance(result, list) and len(names) != 1) else (result,)
    )
    if len(values) != len(names) or any(value is None for value in values):
        raise ResultError(
            f"its method {equation} must return {len(names)} values ({', '.join(names)}), "
            f"got {_outline(result):.60}"
        )
    return tuple(_floats(value) for value in values)


def _floats(value: Any) -> Any:
    """An array of floats, or a `RankOne` of such."""
    if isinstance(value, RankOne):
        return RankOne(*map(_floats, (value.column, value.row, value.leak)))
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
    return (jnp if traced else np).asarray(value, dtype=np.float64)


def _like(
    values: tuple[Array, ...], block: Component, given: Mapping[str, Any], factored: bool = False
) -> tuple[Array, ...]:
    """New values in the shapes of the states. A number, or one row for the whole team, is repeated."""
    shaped = []
    for name, value in zip(block.states, values, strict=True):
        shape = jnp.shape(given[name])
        mismatch = f"its state {name} has shape {shape}, but the equation for it gives"
        if isinstance(value, RankOne):
            if not value.fits(shape):
                raise ValueError(f"{mismatch} a RankOne of shapes {jax.tree.map(jnp.shape, vars(value))}")
            shaped.append(value if factored else value.at(given[name]))
        elif value.shape in ((), shape[1:], shape):
            shaped.append(value if value.shape == shape else jnp.broadcast_to(value, shape))
        else:
            raise ValueError(f"{mismatch} {value.shape}")
    return tuple(shaped)
