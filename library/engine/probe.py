"""Calls users' code on numbers, as bdsim's engine would, to compare that with its trace."""

from __future__ import annotations

import copy
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from covey.core.component import Component
from covey.core.errors import NotCompilable
from covey.model.binding import Binder, as_arrays
from covey.model.equations import evaluate
from covey.model.netlist import Netlist
from covey.model.nodes import Node

SIZES = (1e-3, 1.0, 30.0, 1e4)
_ONE_AT_A_TIME = threading.RLock()  # threads that overlap would leave each other's warning filters behind


def _trials(shapes: Any) -> Iterator[tuple[float, Any]]:
    """Random arguments as bdsim would pass them: of each size, positive, negative and of mixed signs."""
    rng = np.random.default_rng(0)
    for size in SIZES:
        for low, high in ((0.1, 1.0), (-1.0, -0.1), (-1.0, 1.0)):
            leaves, layout = jax.tree.flatten(shapes)
            drawn = [rng.uniform(low * size, high * size, leaf.shape or None) for leaf in leaves]
            yield size, jax.tree.unflatten(layout, drawn)


def runs_on_numbers(netlist: Netlist, node: Node, equation: str, traced: dict[str, Any]) -> bool:
    """Whether an equation that has failed on these tracers takes NumPy arrays of their shapes."""
    with _ONE_AT_A_TIME, jax.ensure_compile_time_eval(), warnings.catch_warnings(action="ignore"):
        given = {
            name: jax.random.key(0) if name == "key" else jax.tree.map(_ones_like, value)
            for name, value in traced.items()
        }
        try:
            evaluate(Binder(netlist, as_arrays(netlist.values)).bind(node), equation, given)
        except Exception:
            return False
    return True


def _ones_like(value: Any) -> Any:
    return np.ones(np.shape(value), jax.typeof(value).dtype)[()]


def require_same_on_numbers(title: str, block: Component, equation: str, shapes: Any) -> None:
    """Refuse to compile an equation whose trace gives other results than its code gives on numbers.

    That happens if the code checks a type, catches an error or writes into an array.
    """
    traced = jax.jit(lambda given: evaluate(block, equation, given))
    for size, given in _trials(shapes):
        passed = copy.deepcopy(given)
        try:
            with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
                expected = evaluate(block, equation, passed)
        except NotCompilable as error:
            if isinstance(error.__cause__, IndexError):  # JAX would take the last entry instead
                raise NotCompilable(f"{title} fails on numbers: {error.__cause__}") from error
            continue  # the numbers are outside its domain, or it is written for JAX alone
        if not all(jax.tree.leaves(jax.tree.map(np.array_equal, given, passed))):
            raise NotCompilable(f"{title} changes its input in place")
        for got, wanted in zip(traced(given), expected, strict=True):
            if got.shape != wanted.shape or not np.allclose(got, wanted, 1e-6, 1e-9 * size, equal_nan=True):
                raise NotCompilable(f"{title} gives other values when it is traced than on numbers")
