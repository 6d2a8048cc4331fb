"""Gives each block the values of its parameters, and what it learns from its diagram."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from covey.core.component import Component, Context
from covey.core.errors import ModelError, NotCompilable
from covey.core.parameters import REQUIRED, Expression, Outer, Parameter
from covey.graph.graph import Graph
from covey.model.checks import require_all_used
from covey.model.equations import ResultError
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope, join
from covey.model.timing import traced_clock

_NEEDS_NUMBERS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def as_arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    """Parameter values as a program takes them."""
    return {path: value.links if isinstance(value, Graph) else value for path, value in values.items()}


@contextlib.contextmanager
def blaming(node: Node, detail: Callable[[], str] = str) -> Iterator[None]:
    """Turns a failure in a block's own code into an error that names the block."""
    try:
        yield
    except _NEEDS_NUMBERS as error:
        raise NotCompilable(
            f"{node.title} uses NumPy or branches on a signal; jax.numpy would compile"
        ) from error
    except (ValueError, TypeError, IndexError) as error:
        if str(error).startswith(node.title) or isinstance(error, NotCompilable):
            raise
        message = str(error).strip().partition("\n")[0].rstrip(".")
        more = "" if isinstance(error, ResultError) else detail()
        raise ModelError(f"{node.title}: {message}{more}") from error


class Binder:
    """Evaluates bound parameters from `values`, which are NumPy arrays or traced ones."""

    def __init__(self, netlist: Netlist, values: Mapping[str, Any]) -> None:
        self.netlist, self.values = netlist, values
        self.agents = netlist.graph.size if netlist.graph else None

    def bind(self, node: Node) -> Component:
        """The node's block as its equations see it."""
        with blaming(node):
            return self._bind(node.component, node.home, node)

    def _bind(self, component: Component, home: str, node: Node) -> Component:
        settings = {}
        for name, value in component.settings.items():
            if isinstance(value, Component):
                settings[name] = self._bind(value, join(home, name), node)
            else:
                settings[name] = bound = self._value(value, join(home, name), node.scope)
                declared = component.declared[name]
                if (
                    isinstance(value, Expression)
                    and declared.traced
                    and not declared.convert
                    and hasattr(bound, "shape")
                ):
                    settings[name] = declared.shaped(bound, name)
        period = traced_clock(node.clock, self.netlist, self.values).period if node.clock else None
        context = Context(node.path, self.agents, period, partial(self.outer, node.scope))
        return component.view(settings=settings, context=context)

    def _value(self, value: Any, path: str, scope: Scope | None) -> Any:
        if isinstance(value, Expression):
            return value.evaluate(lambda reference: self.outer(scope, reference.name, reference.fallback))
        return self.values.get(path, value)

    def outer(self, scope: Scope | None, name: str, fallback: Any = REQUIRED) -> Any:
        """The parameter or block called `name` in `scope`, or in the nearest scope around it."""
        for level in scope.chain() if scope else ():
            child = level.children.get(name)
            if level.settings.get(name) is not None and (child is None or level.declared[name].traced):
                return self._value(level.settings[name], join(level.home, name), level.parent)
            if isinstance(child, Node):
                return self.bind(child)
            if child and child.component:
                return child.component  # a subsystem has no equations, but may declare its order
        if fallback is REQUIRED:
            raise ValueError(f"it needs {name!r}, which no enclosing diagram has")
        return np.asarray(fallback, float) if isinstance(fallback, int | float) else fallback


def owner_of(value: Any, scope: Scope | None) -> list[str]:
    """The paths of the parameters that a bound one follows. Empty if it is free."""
    owners = []
    references: list[Outer] = list(value.references()) if isinstance(value, Expression) else []
    for reference in references:
        for level in scope.chain() if scope else ():
            if (setting := level.settings.get(reference.name)) is not None:
                owners += owner_of(setting, level.parent) or [join(level.home, reference.name)]
                break
    return owners


def validate(netlist: Netlist, duration: float) -> None:
    """Every check that needs the numbers: bounds of bound parameters, team sizes, each block's own."""
    require_all_used(netlist)
    binder = Binder(netlist, netlist.values)
    for scope in netlist.scopes:
        for name in scope.settings:
            _check_team(
                scope.declared[name],
                binder.values.get(join(scope.home, name)),
                scope.home,
                binder.agents,
            )
    for node in netlist.nodes.values():
        if not _has_checks(node.component):
            continue  # binding takes time, and a diagram may have hundreds of blocks
        bound = binder.bind(node)
        for name, value in bound.settings.items():
            declared = bound.declared[name]
            if (
                isinstance(node.component.settings[name], Expression)
                and value is not None
                and declared.traced
            ):
                declared.clean(value, join(node.path, name))
            _check_team(declared, value, node.home, binder.agents)
        with blaming(node):
            bound.validate(duration)


def _has_checks(block: Component) -> bool:
    if type(block).validate is not Component.validate:
        return True
    return not block.stock and any(
        block.declared[name].per_agent or isinstance(value, Expression | Component)
        for name, value in block.settings.items()
    )


def _check_team(declared: Parameter, value: Any, home: str, agents: int | None) -> None:
    if declared.per_agent and agents and np.ndim(value) and len(value) != agents:
        expected = f"expected one number, or one for each of {agents} agents"
        raise ModelError(f"{join(home, declared.name)}: {expected}, got {len(value)}")
