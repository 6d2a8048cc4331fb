"""A traced function as a flat list of primitive operations, to inspect it or to run it with changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

WHOLE = "searchsorted"  # a call that stays one operation, as its inside is a loop


class Operation(NamedTuple):
    """One primitive. Its operands and results are slots of the tape."""

    equation: Any
    operands: list[int]
    results: list[int]

    @property
    def name(self) -> str:
        return WHOLE if self.equation.params.get("name") == WHOLE else str(self.equation.primitive.name)

    @property
    def takes_floats(self) -> bool:
        return all(jnp.issubdtype(v.aval.dtype, jnp.floating) for v in self.equation.invars)

    @property
    def takes_a_float(self) -> bool:
        return any(jnp.issubdtype(v.aval.dtype, jnp.floating) for v in self.equation.invars)

    @property
    def gives_floats(self) -> bool:
        return all(jnp.issubdtype(v.aval.dtype, jnp.floating) for v in self.equation.outvars)

    def apply(self, *values: Any) -> list[Any]:
        primitive = self.equation.primitive
        result = primitive.bind(*values, **primitive.get_bind_params(self.equation.params))
        return list(result) if primitive.multiple_results else [result]


class Tape:
    """The operations of `function(*args)` that its result needs, with jitted calls written out."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        self.values: list[Any] = jax.tree.leaves(args)
        """Of each slot: an argument, a constant, or None for the result of an operation."""
        self.operations: list[Operation] = []
        self.inputs = jax.tree.unflatten(jax.tree.structure(args), range(len(self.values)))
        """The slots of the arguments, in their structure."""
        results = self._record(traced, range(len(self.values)))
        self.outputs = jax.tree.unflatten(jax.tree.structure(shapes), results)
        self.operations = self.needed_for(results)

    def _slot(self, value: Any = None) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _record(self, traced: Any, arguments: Iterable[int]) -> list[int]:
        jaxpr = traced.jaxpr
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        slots |= zip(jaxpr.constvars, map(self._slot, traced.consts), strict=True)

        def find(variable: Any) -> int:
            return self._slot(variable.val) if isinstance(variable, core.Literal) else slots[variable]

        for equation in jaxpr.eqns:
            operation = Operation(equation, [find(v) for v in equation.invars], [])
            if operation.name == "jit":
                operation.results.extend(self._record(equation.params["jaxpr"], operation.operands))
            else:
                operation.results.extend(self._slot() for _ in equation.outvars)
                self.operations.append(operation)
            slots |= zip(equation.outvars, operation.results, strict=True)
        return [find(v) for v in jaxpr.outvars]

    def needed_for(self, slots: Any) -> list[Operation]:
        """The operations that lead to these slots, in order."""
        needed, found = set(jax.tree.leaves(slots)), []
        for operation in reversed(self.operations):
            if needed.intersection(operation.results):
                needed.update(operation.operands)
                found.append(operation)
        return found[::-1]

    def depending_on(self, slots: Any) -> set[int]:
        """These slots, and all that are computed from them."""
        found = set(jax.tree.leaves(slots))
        for operation in self.operations:
            if found.intersection(operation.operands):
                found.update(operation.results)
        return found

    def run(
        self,
        arguments: Sequence[Any],
        wanted: Any,
        apply: Callable[..., list[Any]] = Operation.apply,
    ) -> Any:
        """The values in the `wanted` slots, with `apply(operation, *operands)` in place of each operation."""
        given = jax.tree.leaves(arguments)
        values = given + self.values[len(given) :]
        for operation in self.needed_for(wanted):
            results = apply(operation, *(values[slot] for slot in operation.operands))
            for slot, result in zip(operation.results, results, strict=True):
                values[slot] = result
        return jax.tree.map(values.__getitem__, wanted)
