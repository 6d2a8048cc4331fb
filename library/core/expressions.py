"""Values that are computed from the parameters of an enclosing subsystem or diagram."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.errors import ModelError

REQUIRED: Any = ...


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Expression]:
    def apply(self: Expression, *others: Any) -> Expression:
        return Expression(function, (*others, self) if reflected else (self, *others))

    return apply


def _module(operands: tuple[Any, ...]) -> Any:
    return jnp if any(isinstance(operand, jax.Array) for operand in operands) else np


def _call(name: str, *operands: Any) -> Any:
    return getattr(_module(operands), name)(*operands)


def _stacked(*entries: Any) -> Any:
    return _module(entries).array(entries)


def gathered(value: Any) -> Any:
    """A list that holds expressions, at any depth, as one expression. Anything else as it is."""
    if not isinstance(value, list | tuple):
        return value
    entries = tuple(map(gathered, value))
    return Expression(_stacked, entries) if any(isinstance(e, Expression) for e in entries) else value


@dataclass(frozen=True, eq=False)
class Expression:
    """A value computed from the parameters of an enclosing subsystem or diagram."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __pow__, __neg__ = _operator(operator.pow), _operator(operator.neg)

    __abs__, __getitem__ = _operator(operator.abs), _operator(operator.getitem)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Expression:
        if method != "__call__" or options or not hasattr(jnp, ufunc.__name__):
            self._refuse()
        return Expression(_call, (ufunc.__name__, *operands))

    def _refuse(self, *others: Any) -> NoReturn:
        raise ModelError(
            "a parameter has no value while wiring. Declare it with covey.option to branch on it, "
            "or compute with covey.expression(function, parameter, ...)"
        )

    __bool__ = __float__ = __index__ = __iter__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self._refuse() if isinstance(other, int | float) else self is other

    def evaluate(self, lookup: Callable[[Outer], Any]) -> Any:
        return self.function(*(o.evaluate(lookup) if isinstance(o, Expression) else o for o in self.operands))

    def references(self) -> Iterator[Outer]:
        for operand in self.operands:
            if isinstance(operand, Expression):
                yield from operand.references()


class Outer(Expression):
    """The nearest enclosing parameter called `name`."""

    name: str
    fallback: Any

    def __init__(self, name: str, fallback: Any = REQUIRED) -> None:
        vars(self).update(function=Outer, operands=(name, fallback), name=name, fallback=fallback)

    def __repr__(self) -> str:
        return f"outer({self.name!r})"

    def evaluate(self, lookup: Callable[[Outer], Any]) -> Any:
        return lookup(self)

    def references(self) -> Iterator[Outer]:
        yield self
