"""What makes two diagrams the same program: their structure, and what their users' code computes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core

from covey.component import Component
from covey.engine.binding import Binder, blaming
from covey.engine.equations import evaluate
from covey.engine.model import Model
from covey.engine.netlist import Netlist, Node
from covey.errors import NotCompilable
from covey.parameters import Expression

Calls = dict[tuple[str, str], Any]
"""The shapes of the arguments of each (block, equation)."""


def _is_ours(code: Any) -> bool:
    module = getattr(code, "__module__", None) or ""
    return module == "_operator" or module.startswith("covey.")


def _describe(value: Any, foreign: list[Any]) -> Any:
    """A setting as plain data. Code that is not covey's goes into `foreign`, as it may change at any time."""
    if isinstance(value, Component):
        settings = [
            (name, _describe(setting, foreign))
            for name, setting in value.settings.items()
            if not value.declared[name].traced or isinstance(setting, Expression)
        ]
        ports = tuple(value.inputs), tuple(value.outputs), tuple(value.states), value.slow
        return _describe(type(value), foreign), ports, tuple(settings)
    if isinstance(value, Expression):
        return _describe(value.function, foreign), _describe(value.operands, foreign)
    if isinstance(value, list | tuple):
        return tuple(_describe(item, foreign) for item in value)
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if value is None or isinstance(value, str | int | float | slice | type(...)):
        return repr(value)
    if not (callable(value) and _is_ours(value) and getattr(value, "__closure__", None) is None):
        foreign.append(value)
    return getattr(value, "__qualname__", type(value).__qualname__)


def structure(netlist: Netlist) -> tuple[Any, list[Node]]:
    """A key that ignores the values of parameters, and the blocks whose code the key cannot vouch for."""
    shared: list[Any] = []
    scopes = tuple(
        (scope.path, name, _describe(value, shared if isinstance(value, Expression) else []))
        for scope in netlist.scopes
        for name, value in scope.settings.items()
        if isinstance(value, Expression | str | int | float)
    )
    nodes, foreign = [], []
    for node in netlist.nodes.values():
        code = list(shared)
        reads = tuple(node.component.reads("observe", "sample"))
        nodes.append(
            (
                node.path,
                node.home,
                node.clock,
                tuple(node.sources.values()),
                reads,
                _describe(node.component, code),
            )
        )
        foreign += [node] if code else []
    return (scopes, tuple(nodes)), foreign


def shapes_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.typeof(leaf).dtype), tree)


class Listening(Model):
    """Notes the shapes with which each equation is called."""

    calls: Calls

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> Any:
        self.calls[node.path, equation] = shapes_of(given)
        return super().run(node, equation, given)


def fingerprint(netlist: Netlist, nodes: list[Node], values: Mapping[str, Any], calls: Calls) -> str:
    """A digest of what these blocks compute today, with the globals and closures that they read."""

    def equations(values: Mapping[str, Any], arguments: Calls) -> list[Any]:
        results = []
        for (path, equation), given in arguments.items():
            with blaming(netlist.nodes[path]):
                results.append(evaluate(Binder(netlist, values).bind(netlist.nodes[path]), equation, given))
        return results

    paths = {node.path for node in nodes}
    traced = jax.make_jaxpr(equations)(
        values, {key: given for key, given in calls.items() if key[0] in paths}
    )
    digest = hashlib.sha256(str(traced).encode())
    for jaxpr in jaxprs(traced):  # the text leaves out the values of arrays
        literals = [v.val for eqn in jaxpr.eqns for v in eqn.invars if isinstance(v, core.Literal)]
        for constant in (*getattr(jaxpr, "consts", ()), *literals):
            is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def require_pure(netlist: Netlist, nodes: list[Node], values: Mapping[str, Any], calls: Calls) -> None:
    """Refuse code that computes something else each time it is called: one trace would freeze it."""
    for node in nodes:
        if fingerprint(netlist, [node], values, calls) != fingerprint(netlist, [node], values, calls):
            raise NotCompilable(f"{node.title} keeps hidden state or draws its own random numbers")


def jaxprs(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr and all those within it."""
    yield jaxpr
    for eqn in jaxpr.eqns:
        for value in eqn.params.values():
            for inner in value if isinstance(value, tuple | list) else (value,):
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield from jaxprs(inner)
