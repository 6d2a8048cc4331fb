"""What the users' code in a diagram computes today, and whether one trace can stand for it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from covey.core.component import Array, Component
from covey.core.errors import ModelError, NotCompilable
from covey.core.introspection import bytecode
from covey.engine import cache
from covey.engine.hidden_state import impure, stateless
from covey.engine.identity import foreign_code, jaxprs, shapes_of
from covey.engine.probe import require_same_on_numbers, runs_on_numbers
from covey.model.binding import Binder, blaming
from covey.model.equations import evaluate
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Scope
from covey.model.timing import CLOCKS


class Call(NamedTuple):
    """What one equation of one block was given."""

    arguments: Any
    """The shapes of the arguments."""
    blocks: set[str]
    """The block itself, and those that it asked for with `outer`."""
    parameters: set[str]


Calls = dict[tuple[str, str], Call]


def checked_fingerprint(key: Hashable, netlist: Netlist, nodes: list[Node], values: Mapping[str, Any]) -> str:
    """The `fingerprint` of these blocks of the structure `key`. Code is checked when it is first met."""
    with contextlib.suppress(ModelError):  # the shapes may have changed along with the code
        if (calls := cache.recall(("calls", key))) is not None:
            found = fingerprint(netlist, nodes, values, calls)
            if cache.recall(("pure", key, found)):
                return found
    calls = {}

    def track(values: Mapping[str, Any], t: Array) -> None:
        model = TrackingModel(netlist, values)
        model.calls = calls
        model.exercise(t)

    jax.eval_shape(track, values, np.float64(1))
    require_pure(netlist, nodes, values, calls)
    found = fingerprint(netlist, nodes, values, calls)
    cache.keep(("calls", key), calls)
    cache.keep(("pure", key, found), True)
    return found


class TrackingBinder(Binder):
    """Notes which blocks and parameters are asked for."""

    def __init__(self, netlist: Netlist, values: Mapping[str, Any]) -> None:
        super().__init__(netlist, values)
        self.blocks: set[str] = set()
        self.parameters: set[str] = set()

    def bind(self, node: Node) -> Component:
        self.blocks.add(node.path)
        return super().bind(node)

    def _value(self, value: Any, path: str, scope: Scope | None) -> Any:
        self.parameters.add(path)
        return super()._value(value, path, scope)


class TrackingModel(Model):
    """Notes how each equation is called, and refuses one that keeps hidden state."""

    calls: Calls

    def __init__(self, netlist: Netlist, values: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(netlist, values, *args, **kwargs)
        self.binders = {path: TrackingBinder(netlist, values) for path in self.nodes}
        self.blocks = {path: self.binders[path].bind(node) for path, node in self.nodes.items()}

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> Any:
        binder = self.binders[node.path]
        self.calls[node.path, equation] = Call(shapes_of(given), binder.blocks, binder.parameters)
        run, code = functools.partial(super().run, node, equation), foreign_code(node.component)
        if not code:
            return run(given)
        with stateless(node.title, [self.blocks[node.path], *code]):
            try:
                return jax.jit(run)(given)  # jitted, so that a constant start state is a tracer too
            except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError) as error:
                if not node.component.stock and runs_on_numbers(self.netlist, node, equation, given):
                    raise NotCompilable(
                        f"{node.title} uses NumPy or branches on a signal; jax.numpy would compile"
                    ) from error
                raise


def fingerprint(netlist: Netlist, nodes: list[Node], values: Mapping[str, Any], calls: Calls) -> str:
    """A digest of what these blocks compute today, with the globals and closures that they read."""
    paths = {node.path for node in nodes}
    calls = {key: call for key, call in calls.items() if call.blocks & paths}
    code = [found for node in nodes for found in foreign_code(node.component)]

    def equations(values: Mapping[str, Any], arguments: list[Any]) -> list[Any]:
        binder, results = Binder(netlist, values), []
        for (path, equation), given in zip(calls, arguments, strict=True):
            with blaming(netlist.nodes[path]):
                results.append(evaluate(binder.bind(netlist.nodes[path]), equation, given))
        return results

    asked = {CLOCKS}.union(*(call.parameters for call in calls.values()))
    read = {path: value for path, value in values.items() if path in asked}
    with stateless(nodes[0].title, code) as snapshot:
        traced = jax.make_jaxpr(equations)(read, [call.arguments for call in calls.values()])
    # Other code may trace to the same and yet differ on numbers, so it has to be checked anew.
    return digest(traced) + hashlib.sha256("".join(map(bytecode, snapshot.code)).encode()).hexdigest()


def digest(traced: Any) -> str:
    """Equal for jaxprs that compute the same."""
    found = hashlib.sha256(str(traced).encode())
    for jaxpr in jaxprs(traced):  # the text leaves out the values of arrays
        operands = [v for eqn in jaxpr.eqns for v in eqn.invars] + getattr(jaxpr, "jaxpr", jaxpr).outvars
        literals = [v.val for v in operands if isinstance(v, core.Literal)]
        for constant in (*getattr(jaxpr, "consts", ()), *literals):
            is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            found.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return found.hexdigest()


def require_pure(netlist: Netlist, nodes: list[Node], values: Mapping[str, Any], calls: Calls) -> None:
    """Refuse code that one trace cannot stand for."""
    for node in nodes:
        if fingerprint(netlist, [node], values, calls) != fingerprint(netlist, [node], values, calls):
            raise impure(node.title)
        for (path, equation), call in calls.items():
            if path == node.path and node.component.stock and (code := foreign_code(node.component)):
                with stateless(node.title, code):
                    block = Binder(netlist, netlist.values).bind(node)
                    require_same_on_numbers(node.title, block, equation, call.arguments)
