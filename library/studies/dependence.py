"""Whether a function follows its arguments smoothly or in steps, read from its traced program."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax

from covey.solvers.tape import Operation, Tape

JUMPS = {"sign", "round", "floor", "ceil", "argmin", "argmax", "searchsorted"}
COMPARISONS = {"lt", "le", "gt", "ge"}
NAN_TESTS = {"eq", "ne", "is_finite"}  # xarray's reductions make them, to skip what is missing
CHOICES = {"select_n", "gather", "dynamic_slice"}


class Dependence(enum.Flag):
    """The ways in which a value follows the arguments. A sum may have both."""

    NONE = 0
    SMOOTH = enum.auto()
    STEPS = enum.auto()


def dependence(function: Callable[..., Any], *args: Any) -> Dependence:
    """How the result of `function(*args)` follows the arguments."""
    tape = Tape(function, *args)
    known = dict.fromkeys(jax.tree.leaves(tape.inputs), Dependence.SMOOTH)

    def read(slots: Any) -> list[Dependence]:
        return [known.get(slot, Dependence.NONE) for slot in jax.tree.leaves(slots)]

    for operation in tape.operations:
        known |= dict.fromkeys(operation.results, _result(operation, read(operation.operands)))
    return _joined(read(tape.outputs))


def _joined(parts: Iterable[Dependence]) -> Dependence:
    return functools.reduce(operator.or_, parts, Dependence.NONE)


def _result(operation: Operation, operands: list[Dependence]) -> Dependence:
    name, whole = operation.name, _joined(operands)
    if name in NAN_TESTS:
        return whole & Dependence.STEPS
    truncates = name == "convert_element_type" and operation.equation.params["new_dtype"].kind in "biu"
    if whole and (name in JUMPS | COMPARISONS or truncates):
        return Dependence.STEPS
    if name in CHOICES:
        # A choice among smooth values, as in a hinge, has the slope of the one chosen.
        chosen = _joined(operands[1:] if name == "select_n" else operands[:1])
        return chosen if Dependence.SMOOTH in chosen else whole
    return whole
