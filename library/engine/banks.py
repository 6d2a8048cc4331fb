"""Computes many blocks of one kind together, so that a large diagram compiles as a small one does."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import partialmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component
from covey.engine.identity import Describer, shapes_of
from covey.model.equations import evaluate, on_wires
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Source

FEWEST = 6  # with fewer blocks, gathering their inputs costs more than a bank saves


class Bank(Component):
    """Several blocks of one kind, computed as one.

    The members are its settings, by path. Each member has a row in its states and outputs.
    """

    def __init__(self, members: list[Node], feeds: dict[str, list[tuple[str, int | None]]]) -> None:
        """`feeds[port][member]` is the bank's input for that port, and the row there if it has rows."""
        self.settings = {node.path: node.component for node in members}
        self.first, self.feeds = members[0].component, feeds
        self.outputs, self.states = self.first.outputs, self.first.states
        self.inputs = {name: "" for feed in feeds.values() for name, _ in feed}

    def has(self, equation: str) -> bool:
        return equation == "observe" or self.first.has(equation)

    def arguments(self, equation: str) -> tuple[str, ...]:
        return "t", "since", *(() if equation == "initial" else self.states), *self.reads(equation)

    def reads(self, *equations: str) -> list[str]:
        ports = self.first.reads(*equations)
        return list(dict.fromkeys(name for port in ports for name, _ in self.feeds[port]))

    def _gathered(self, port: str, given: Mapping[str, Array]) -> Array:
        feed = self.feeds[port]
        parts = {
            name: jnp.asarray(given[name])[None if row is None else ...] for name, row in dict(feed).items()
        }
        starts = dict(zip(parts, np.cumsum([0, *map(len, parts.values())]), strict=False))
        rows, pool = (
            np.array([starts[name] + (row or 0) for name, row in feed]),
            jnp.concatenate([*parts.values()]),
        )
        return pool[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else pool[rows]

    def _each(self, equation: str, t: Array, since: Array, **given: Array) -> tuple[Array, ...]:
        members = list(self.settings.values())
        settings = jax.tree.map(lambda *values: jnp.stack(values), *map(_traced, members))
        states = {name: given[name] for name in self.states if name in given}
        ports = [self._gathered(port, given) for port in self.first.reads(equation)]

        def one(settings: dict[str, Any], states: dict[str, Array], ports: list[Array]) -> tuple[Array, ...]:
            block = members[0].view(settings=members[0].settings | settings)
            if not block.has(equation):
                return on_wires(states[name] for name in block.outputs)
            named = dict(zip(block.reads(equation), ports, strict=True))
            values = evaluate(block, equation, {"t": t, "since": since, "inputs": ports} | named | states)
            return on_wires(values) if equation == "observe" else values

        return jax.vmap(one, axis_size=len(members))(settings, states, ports)

    initial = partialmethod(_each, "initial")
    observe = partialmethod(_each, "observe")
    derivative = partialmethod(_each, "derivative")


class Row(Component):
    """Takes the place of a bank's member in the netlist, and picks that member's row of the outputs."""

    def __init__(self, member: Component, row: int) -> None:
        self.settings, self.row = {}, row
        self.inputs, self.outputs = {f"all {name}": "" for name in member.outputs}, member.outputs

    def observe(self, inputs: list[Array]) -> tuple[Array, ...]:
        return tuple(jax.lax.index_in_dim(rows, self.row, keepdims=False) for rows in inputs)


def _traced(block: Component) -> dict[str, Any]:
    return {name: value for name, value in block.settings.items() if block.declared[name].traced}


def _is_plain(node: Node) -> bool:
    """Whether it is continuous, and needs nothing of the engine but its own states and inputs."""
    block = node.component
    asked = {name for equation in ("initial", "observe", "derivative") for name in block.arguments(equation)}
    special = (
        asked & {"key", "layer", "delay_history"}
        or block.has("halt")
        or block.has("next_break")
        or block.reads("initial")
    )
    nested = node.home != node.path or any(isinstance(value, Component) for value in block.settings.values())
    return bool(block.outputs) and not (node.clock or block.slow or special or nested)


def _large_groups(keyed: Iterable[tuple[Hashable, Node]]) -> list[list[Node]]:
    groups = defaultdict(list)
    for key, node in keyed:
        groups[key].append(node)
    return [group for group in groups.values() if len(group) >= FEWEST]


def _like_blocks(netlist: Netlist, values: Mapping[str, Any], apart: Collection[str]) -> list[list[Node]]:
    """Groups of blocks with the same equations and shapes, none of which waits for another's output."""
    depth: dict[str, int] = {}
    for node in netlist.order:
        depth[node.path] = 1 + max(map(depth.__getitem__, node.upstream("observe", "sample")), default=0)
    describe = Describer()

    def kind(node: Node) -> Hashable:
        described, code = describe.with_code(node.component)
        objects = tuple(id(value) for value in code if not (isinstance(value, dict) and not value))
        scope = None if node.component.stock else node.scope  # `outer` reads the scope
        return (
            described,
            objects,
            depth[node.path],
            tuple(node.component.reads("observe")),
            scope,
        )

    plain = (node for node in netlist.nodes.values() if node.path not in apart and _is_plain(node))
    if not (groups := _large_groups((kind(node), node) for node in plain)):
        return []

    def arrays(values: Mapping[str, Any]) -> dict[str, Any]:
        model = Model(netlist, values)
        x, _, outputs = model.start()
        return {
            node.path: (
                _traced(model.blocks[node.path]),
                x.get(node.path),
                [model.read(source, outputs) for source in node.sources.values()],
            )
            for group in groups
            for node in group
        }

    shapes = shapes_of(jax.eval_shape(arrays, values))
    return _large_groups(
        ((n, repr(shapes[node.path])), node) for n, group in enumerate(groups) for node in group
    )


def banked(netlist: Netlist, values: Mapping[str, Any], recorded: Iterable[Source]) -> Netlist:
    """The netlist with a `Bank` for each group of like blocks.

    A diagram with a graph stays as it is, since each of its blocks computes a whole team already.
    """
    shown = {
        s[0] for s in recorded if isinstance(s, tuple) and s[1] not in netlist.nodes[s[0]].component.outputs
    }
    has_early = any(node.early for node in netlist.nodes.values())  # a bank's outputs come all at once
    groups = [] if netlist.graph or has_early else _like_blocks(netlist, values, shown)
    if not groups:
        return netlist
    names = [f"{group[0].path} and its like" for group in groups]
    place = {
        node.path: (name, row)
        for name, group in zip(names, groups, strict=True)
        for row, node in enumerate(group)
    }
    nodes = dict(netlist.nodes)
    for name, group in zip(names, groups, strict=True):
        inputs: dict[Source, str] = {}
        feeds = defaultdict(list)
        for row, node in enumerate(group):
            for port, source in node.sources.items():
                bank, at = (
                    place.get(source[0], (source[0], None)) if isinstance(source, tuple) else ("", None)
                )
                source = (bank, source[1]) if isinstance(source, tuple) else source
                feeds[port].append((inputs.setdefault(source, f"input {len(inputs)}"), at))
            sources: dict[str, Source] = {
                f"all {output}": (name, output) for output in node.component.outputs
            }
            nodes[node.path] = dataclasses.replace(node, component=Row(node.component, row), sources=sources)
        sources = {port: source for source, port in inputs.items()}
        members = tuple(node.path for node in group)
        nodes[name] = Node(name, "", Bank(group, feeds), group[0].scope, None, sources, stands_for=members)
    return netlist.with_nodes(nodes, same_loops=True)  # a bank joins paths, and so seems to close loops
