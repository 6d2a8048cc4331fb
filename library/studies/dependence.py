"""Whether a function follows its arguments smoothly or in steps, read from its traced program."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend import core

JUMPS = {"sign", "round", "floor", "ceil", "argmin", "argmax"}
COMPARISONS = {"lt", "le", "gt", "ge"}
NAN_TESTS = {"eq", "ne", "is_finite"}  # xarray's reductions make them, to skip what is missing
CHOICES = {"select_n", "gather", "dynamic_slice"}


class Dependence(enum.Flag):
    """The ways in which a value follows the arguments. A sum may have both."""

    NONE = 0
    SMOOTH = enum.auto()
    STEPS = enum.auto()


def dependence(function: Callable[..., Any], *args: Any) -> Dependence:
    jaxpr = jax.make_jaxpr(function)(*args).jaxpr
    return _joined(_through(jaxpr, [Dependence.SMOOTH] * len(jaxpr.invars)))


def _joined(parts: Iterable[Dependence]) -> Dependence:
    return functools.reduce(operator.or_, parts, Dependence.NONE)


def _through(jaxpr: core.Jaxpr, given: Sequence[Dependence]) -> list[Dependence]:
    known = dict(zip(jaxpr.invars, given, strict=True))

    def read(variables: Iterable[Any]) -> list[Dependence]:
        return [
            Dependence.NONE if isinstance(v, core.Literal) else known.get(v, Dependence.NONE)
            for v in variables
        ]

    for eqn in jaxpr.eqns:
        if eqn.primitive.name == "jit":
            results = _through(eqn.params["jaxpr"].jaxpr, read(eqn.invars))
        else:
            results = [_result(eqn, read(eqn.invars))] * len(eqn.outvars)
        known.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _result(eqn: core.JaxprEqn, operands: list[Dependence]) -> Dependence:
    name, whole = eqn.primitive.name, _joined(operands)
    if name in NAN_TESTS:
        return whole & Dependence.STEPS
    truncates = name == "convert_element_type" and eqn.params["new_dtype"].kind in "biu"
    if whole and (name in JUMPS | COMPARISONS or truncates):
        return Dependence.STEPS
    if name in CHOICES:
        # A choice among smooth values, as in a hinge, has the slope of the one chosen.
        chosen = _joined(operands[1:] if name == "select_n" else operands[:1])
        return chosen if Dependence.SMOOTH in chosen else whole
    return whole
