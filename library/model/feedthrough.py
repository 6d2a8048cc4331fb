"""Finds which inputs a block really waits for, where that takes more than its argument names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

from covey.core.errors import ModelError
from covey.model.binding import Binder, as_arrays
from covey.model.model import Arrays, Model
from covey.model.netlist import Netlist
from covey.model.nodes import Early, Node, Signal

Shape = tuple[int, ...]


def with_given_starts(netlist: Netlist) -> Netlist:
    """Marks the blocks whose x0 is their whole initial state, so that their start waits for no input."""
    given = {
        path: replace(node, start_is_given=True)
        for path, node in netlist.nodes.items()
        if node.component.settings.get("x0") is not None and node.component.reads("initial")
        if Binder(netlist, netlist.values).bind(node).given_start() is not None
    }
    return netlist.with_nodes({**netlist.nodes, **given}) if given else netlist


def before_several_outputs(netlist: Netlist) -> dict[str, Node]:
    """The blocks with several outputs, and all that they wait for. Only a loop among these can be opened."""
    several = [path for path, node in netlist.nodes.items() if len(node.component.outputs) > 1]
    found = netlist.ancestors(several, lambda node: node.upstream("initial", "observe", "sample"))
    return {path: node for path, node in netlist.nodes.items() if path in found}


def with_early_outputs(netlist: Netlist) -> Netlist:
    """Opens each loop that passes through an output which does not depend on the loop's input."""
    early: dict[str, list[Early]] = {}
    jax.eval_shape(lambda values: _Search(Model(netlist, values), early).run(), as_arrays(netlist.values))
    return netlist.with_nodes(
        {path: replace(node, early=tuple(early.get(path, ()))) for path, node in netlist.nodes.items()}
    )


class _Search:
    """Evaluates whichever blocks it can. When all the others wait, it traces them for `early` outputs."""

    def __init__(self, model: Model, early: dict[str, list[Early]]) -> None:
        self.model, self.memory, self.early = model, model.empty_memory(), early
        self.waiting = dict(model.nodes)
        self.states: Arrays = {}
        self.outputs: Arrays = {}
        self.known: set[Signal] = set()

    def run(self) -> None:
        moved = True
        while moved:
            advanced = [self._advance(node) for node in list(self.waiting.values())]
            moved = any(advanced) or any(map(self._find_early, self.waiting.values()))

    def _missing(self, node: Node, *equations: str) -> list[str]:
        sources = ((port, node.sources[port]) for port in node.component.reads(*equations))
        return [port for port, source in sources if isinstance(source, tuple) and source not in self.known]

    def _advance(self, node: Node) -> bool:
        """Take the block's next step, if all that it needs is known."""
        if node.component.states and node.path not in self.states:
            if not node.start_is_given and self._missing(node, "initial"):
                return False
            self.states[node.path] = self.model.initial(node, self.outputs, self.memory)
            return True
        if self._missing(node, "observe", "sample"):
            return False
        self.early[node.path] = [self._confirmed(node, early) for early in self.early.get(node.path, ())]
        self._publish(node, self._observe(node, {}), tuple(node.component.outputs))
        del self.waiting[node.path]
        return True

    def _publish(self, node: Node, values: Any, names: tuple[str, ...]) -> None:
        self.outputs[node.path] = values
        self.known |= {(node.path, name) for name in names}

    def _observe(self, node: Node, inputs: Mapping[str, Any]) -> Any:
        fed = replace(node, sources={**node.sources, **inputs})
        return self.model.observe(fed, 0.0, self.states.get(node.path), self.outputs, self.memory)[0]

    def _find_early(self, node: Node) -> bool:
        """The missing inputs have no shape yet, so take any that the equation accepts, and confirm later."""
        if len(node.component.outputs) < 2 or (node.component.states and node.path not in self.states):
            return False
        for shape in self._likely_shapes(node):
            unread = dict.fromkeys(self._missing(node, "observe", "sample"), shape)
            with contextlib.suppress(ModelError):
                names = self._independent(node, unread)
                if {(node.path, name) for name in names} <= self.known:
                    return False
                self.early.setdefault(node.path, []).append(Early(names, unread))
                self._publish(node, self._observe(node, _zeros(unread)), names)
                return True
        return False

    def _likely_shapes(self, node: Node) -> Iterator[Shape]:
        block = self.model.blocks[node.path]
        arrays = [*self.states.get(node.path, ()), *jax.tree.leaves(block.settings)]
        shapes = [array.shape for array in arrays if hasattr(array, "shape")]
        sizes = sorted({1, 2, 3}.union(*shapes))
        yield from dict.fromkeys([*shapes, (), *((size,) for size in sizes)])
        yield from ((block.agents, size) for size in sizes if block.agents)

    def _independent(self, node: Node, unread: Mapping[str, Shape]) -> tuple[str, ...]:
        """The outputs that no chain of operations in the traced equation links to these inputs."""
        jaxpr = jax.make_jaxpr(lambda inputs: self._observe(node, inputs))(_zeros(unread)).jaxpr
        reached = set(jaxpr.invars)

        def is_reached(value: Any) -> bool:
            return not isinstance(value, core.Literal) and value in reached

        for operation in jaxpr.eqns:
            if any(map(is_reached, operation.invars)):
                reached.update(operation.outvars)
        pairs = zip(node.component.outputs, jaxpr.outvars, strict=True)
        return tuple(name for name, value in pairs if not is_reached(value))

    def _confirmed(self, node: Node, early: Early) -> Early:
        """With the true shapes of the inputs, and without the outputs that depend on those shapes."""
        unread = {port: np.shape(self.model.read(node.sources[port], self.outputs)) for port in early.unread}
        tried, true = (self._observe(node, _zeros(shapes)) for shapes in (early.unread, unread))
        pairs = zip(node.component.outputs, tried, true, strict=True)
        alike = {name for name, a, b in pairs if np.shape(a) == np.shape(b)}
        return Early(tuple(n for n in self._independent(node, unread) if n in alike), unread)


def _zeros(shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
    return {port: np.zeros(shape) for port, shape in shapes.items()}
