"""Declared parameters and their checks."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core.errors import ModelError, unknown
from covey.core.expressions import REQUIRED, Expression, Outer, gathered
from covey.core.labels import split_labels, with_labels


def outer(name: str, fallback: Any = REQUIRED) -> Any:
    """Bind to the nearest enclosing parameter called `name`, or to `fallback` if there is none."""
    return Outer(name, fallback)


def expression(function: Callable[..., Any], *operands: Any) -> Any:
    """Bind to `function(*operands)`, a `jax.numpy` function of enclosing parameters."""
    return Expression(function, operands)


def numbers(value: Any, where: str, finite: bool = True) -> np.ndarray:
    """`value` as a read-only float64 array of our own."""
    try:
        given = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if given.dtype.kind not in "biufO" or value is None:
            raise TypeError
        array = np.where(value.mask, np.nan, given) if np.ma.is_masked(value) else given.astype(float)
    except (TypeError, ValueError):
        raise ModelError(
            f"{where}: expected real numbers in rows of equal length, got {value!r:.80}"
        ) from None
    bad = ~np.isfinite(array) if finite else np.isnan(array)
    if bad.any():
        raise ModelError(f"{where}: expected finite numbers, got {_first(array, bad)}")
    array.flags.writeable = False
    return array


def square(value: Any, where: str) -> np.ndarray:
    matrix = np.atleast_2d(numbers(value, where))
    if matrix.shape != (len(matrix),) * 2:
        raise ModelError(f"{where}: expected a square matrix, got shape {matrix.shape}")
    return matrix


def _first(array: np.ndarray, bad: np.ndarray) -> str:
    index = np.argwhere(bad)[0].tolist()
    return f"{array[bad][0]:g}" + (f" at index {index}" if index else "")


@dataclass
class Parameter:
    """One declared setting. Numbers are traced; an option is part of the diagram's structure."""

    default: Any
    description: str
    unit: str = ""
    traced: bool = True
    ndim: int | None = None
    per_agent: bool = False
    per_entry: bool = False
    above: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    finite: bool = True
    choices: tuple[Any, ...] | None = None
    convert: Callable[[Any, str], Any] | None = None
    private: bool = False
    """True for a diagram's parameter that only counts as read by a block that `follows` it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Configurable | None, owner: type) -> Any:
        return self if instance is None else instance.settings[self.name]

    def __set__(self, instance: Configurable, value: Any) -> None:
        instance.assign(self.name, value)

    def clean(self, value: Any, where: str) -> Any:
        """`value` in the one form that equations see, or an error that says what is wrong."""
        if value is REQUIRED:
            raise ModelError(f"{where} is required ({self.description})")
        value = gathered(value) if self.traced else value
        optional = self.default is None or getattr(self.default, "fallback", REQUIRED) is None
        if (value is None and optional) or isinstance(value, Expression):
            return value
        if self.traced:
            value, labels = split_labels(value)
            cleaned = (self.convert or self._numbers)(value, where)
            is_turned = self.per_agent and len(labels) == 2 and len(labels[0]) == 1 < len(labels[1])
            return with_labels(cleaned, labels[1:] if is_turned else labels, self.per_entry)
        if self.convert is not None:
            return self.convert(value, where)
        if self.choices is not None and (isinstance(value, np.ndarray) or value not in self.choices):
            raise unknown("choice", value, map(str, self.choices), where)
        if self.at_least is not None:
            count = self._within_bounds(numbers(value, where), where).squeeze()
            if count.ndim or count % 1:
                raise ModelError(f"{where}: expected a whole number, got {value!r}")
            return int(count)
        return value

    def _numbers(self, value: Any, where: str) -> np.ndarray:
        return self._within_bounds(self.shaped(numbers(value, where, self.finite), where), where)

    def shaped(self, array: Any, where: str) -> Any:
        """An array, which may be traced, with the axes that are declared."""
        is_vector = array.size == max(array.shape, default=1)
        if self.per_agent and is_vector:
            return array.reshape(() if array.size == 1 else (-1, 1))
        if (self.ndim == 0 or self.per_entry) and array.size == 1:
            return array.reshape(())
        if self.ndim == 1 and is_vector:
            return array.reshape(-1)
        if self.ndim == 2 and array.ndim <= 2:
            return array.reshape((1,) * (2 - array.ndim) + array.shape)
        if not self.per_agent and self.ndim in (None, array.ndim):
            return array
        kinds = {0: "one number", 1: "a vector", 2: "a matrix", None: "one number, or one per agent"}
        raise ModelError(
            f"{where}: expected {kinds.get(self.ndim, f'{self.ndim} axes')}, got shape {array.shape}"
        )

    def _within_bounds(self, array: np.ndarray, where: str) -> np.ndarray:
        bounds = (
            ("above", self.above, operator.le),
            ("at least", self.at_least, operator.lt),
            ("at most", self.at_most, operator.gt),
        )
        for words, bound, breaks in bounds:
            if bound is not None and (bad := breaks(array, bound)).any():
                shown = array[:, 0] if self.per_agent and array.ndim else array
                raise ModelError(
                    f"{where}: expected {words} {bound:g}, got {_first(shown, bad.reshape(shown.shape))}"
                )
        return array


def parameter(default: Any = REQUIRED, description: str = "", unit: str = "", **checks: Any) -> Any:
    """Declare a number or an array. Changing its value never recompiles.

    `per_agent=True` takes one number, or one per agent, which equations see as a column.
    `per_entry=True` also takes one per axis or a table; equations read it with `layout.per_entry`.
    `ndim` fixes the number of axes; `above`, `at_least` and `at_most` bound the values;
    `finite=False` admits infinity; `convert(value, where)` replaces all of these checks.
    """
    return Parameter(default, description, unit, **checks)


def option(default: Any = REQUIRED, description: str = "", **checks: Any) -> Any:
    """Declare a setting that shapes the program: a size, a choice, a function or a block.

    `choices` lists the allowed values, and `at_least` asks for a whole number.
    """
    return Parameter(default, description, traced=False, **checks)


class Configurable:
    """Anything that owns parameters: a block, a subsystem or a diagram."""

    declared: dict[str, Parameter]
    settings: dict[str, Any]

    @property
    def title(self) -> str:
        """What error messages call this."""
        return type(self).__name__

    def assign(self, name: str, value: Any, where: str = "") -> None:
        """Check a value and store it."""
        if name not in self.declared:
            raise unknown("parameter", name, self.declared, where.rpartition(".")[0] or self.title)
        # A new dict each time, so that a shallow copy of the owner is a snapshot.
        cleaned = self.declared[name].clean(value, where or f"{self.title}.{name}")
        vars(self)["settings"] = {**self.settings, name: cleaned}
