"""What makes two diagrams the same program: their structure, and whose code they run."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from covey.core.component import Component
from covey.core.introspection import bytecode, variables
from covey.core.parameters import Expression
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope
from covey.model.timing import ticks_with_all

PLAIN = str | int | float | slice | types.EllipsisType
BOOKKEEPING = {
    "adapter",
    "node",
    "nin",
    "nout",
    "inputs",
    "outputs",
    "states",
    "edits",
    "subsystem",
    "outports",
}


def _is_our_function(value: Any) -> bool:
    return value.__globals__.get("__name__", "").startswith("covey.")


def _is_our_class(cls: type) -> bool:
    """Whether it is covey's, and nobody has replaced a method of it."""
    return cls.__module__.startswith("covey.") and all(
        _is_our_function(value) for value in vars(cls).values() if type(value) is types.FunctionType
    )


@functools.cache
def _class_attributes(cls: type) -> frozenset[str]:
    return frozenset(name for name in dir(cls) if not name.startswith("_")) - BOOKKEEPING


class Describer:
    """Turns settings into plain data. Code that is not covey's goes into `foreign`, as it may change."""

    def __init__(self) -> None:
        self.foreign: list[Any] = []
        self._is_our_class = functools.cache(_is_our_class)

    def __call__(self, value: Any) -> Any:
        if value is None or isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, Component):
            return self._component(value)
        if isinstance(value, Expression):
            return self(value.function), self(value.operands)
        if isinstance(value, list | tuple):
            return tuple(map(self, value))
        if isinstance(value, np.ndarray | np.generic):
            return value.shape, value.dtype.str, value.tobytes()
        module = getattr(value, "__module__", None) or ""
        if isinstance(value, types.FunctionType) and _is_our_function(value):
            if not variables(value) and value.__defaults__ is None:
                return module, value.__qualname__, bytecode(value.__code__)
        elif module == "_operator" or (isinstance(value, type) and module.startswith("covey.")):
            return repr(value)
        self.foreign.append(value)
        return getattr(value, "__qualname__", type(value).__qualname__)

    def _component(self, component: Component) -> Any:
        cls: type = type(component)
        own = vars(component)
        if not all(map(self._is_our_class, cls.__mro__[: cls.__mro__.index(Component)])):
            self.foreign.append(cls)
        settings = tuple(
            (name, self(setting))
            for name, setting in component.settings.items()
            if not component.declared[name].traced or isinstance(setting, Expression)
            if name != "clock"  # the netlist has resolved it
        )
        replaced = tuple((name, self(own[name])) for name in sorted(own.keys() & _class_attributes(cls)))
        ports = tuple(component.inputs), tuple(component.outputs), tuple(component.states)
        order = getattr(cls, "order", None)  # other blocks read a plant's
        marks = component.slow, component.hot, order if isinstance(order, int) else None
        return cls.__module__, cls.__qualname__, ports, marks, settings, replaced

    def with_code(self, value: Any) -> tuple[Any, list[Any]]:
        """The description of a value, and the code in it that is not covey's."""
        self.foreign = []
        return self(value), self.foreign


def foreign_code(component: Component) -> list[Any]:
    """The user's classes, functions and objects that a block uses, and the options they may get."""
    code = Describer().with_code(component)[1]
    options = [value for name, value in component.settings.items() if not component.declared[name].traced]
    return code and code + [value for value in options if isinstance(value, list | tuple | np.ndarray)]


def structure(netlist: Netlist, any_period: bool = False) -> tuple[Any, list[Node]]:
    """A key that ignores the values of parameters, and the blocks whose code the key does not cover."""
    describe, scopes, nodes, foreign = Describer(), [], [], []
    with_user_code: set[Scope | None] = set()
    clocks: dict[Any, Any] = {
        clock: (index, ticks_with_all(clock, netlist.clocks)) if any_period else clock
        for index, clock in enumerate(netlist.clocks)
    }
    for scope in netlist.scopes:
        described, code = describe.with_code(
            [
                (name, value)
                for name, value in scope.settings.items()
                if isinstance(value, Expression)
                or not (scope.declared[name].traced or isinstance(value, Component) or name == "clock")
                if not (any_period and scope is netlist.top and name == "period")
            ]
        )
        scopes.append((scope.path, described, getattr(scope.component, "order", None)))
        if code or scope.parent in with_user_code:
            with_user_code.add(scope)
    for node in netlist.nodes.values():
        described, code = describe.with_code(node.component)
        reads = tuple(node.component.reads("observe", "sample"))
        nodes.append(
            (node.path, node.home, clocks.get(node.clock), tuple(node.sources.values()), reads, described)
        )
        if code or node.scope in with_user_code:
            foreign.append(node)
    return (tuple(scopes), tuple(nodes)), foreign


def shapes_of(tree: Any) -> Any:
    """The tree with each array replaced by its shape and dtype."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.typeof(leaf).dtype), tree)


def jaxprs(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr and all those within it."""
    yield jaxpr
    for eqn in jaxpr.eqns:
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple | list) else (value,):
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from jaxprs(inner)
