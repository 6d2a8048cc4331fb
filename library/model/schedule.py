"""The one order of evaluation that the start, the flow, the ticks and analysis all follow."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from covey.core.errors import ModelError
from covey.model.nodes import Node, Signal

INITIAL = -1


class Step(NamedTuple):
    """Compute a block's "initial" state, its "early" outputs or all its "outputs".

    In an early step the node reads zeros in place of the inputs that are not known yet. Only its
    early outputs are then right, and no other is read before its last step.
    """

    kind: Literal["initial", "early", "outputs"]
    node: Node


class LoopError(ModelError):
    """The blocks at `paths` each wait for the one before."""

    def __init__(self, message: str, paths: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.paths = paths


def schedule(nodes: Mapping[str, Node]) -> tuple[Step, ...]:
    """The steps of all blocks, each after those whose results it needs."""

    def giver(signal: Signal) -> tuple[str, int]:
        path, name = signal
        early = nodes[path].early
        return path, next((i for i, e in enumerate(early) if name in e.outputs), len(early)) if early else 0

    first: list[Step] = []
    steps: dict[tuple[str, int], Step] = {}
    needs: dict[tuple[str, int], list[tuple[str, int]]] = {}
    for path, node in nodes.items():
        before = []
        if node.component.states and not node.start_is_given and (feeds := node.feeds("initial")):
            steps[path, INITIAL], needs[path, INITIAL] = Step("initial", node), list(map(giver, feeds))
            before = [(path, INITIAL)]
        elif node.component.states:
            first.append(Step("initial", node))
        for index, step in enumerate(_output_steps(node)):
            steps[path, index] = step
            needs[path, index] = [*map(giver, step.node.feeds("observe", "sample")), *before]
            before = [(path, index)]
    try:
        return (*first, *map(steps.__getitem__, graphlib.TopologicalSorter(needs).static_order()))
    except graphlib.CycleError as error:
        raise _loop_error(error.args[1]) from None


def _output_steps(node: Node) -> list[Step]:
    stand_ins = ({port: np.zeros(shape) for port, shape in early.unread.items()} for early in node.early)
    early = [Step("early", replace(node, sources={**node.sources, **zeros})) for zeros in stand_ins]
    return [*early, Step("outputs", node)]


def _loop_error(cycle: list[tuple[str, int]]) -> LoopError:
    paths = tuple(dict.fromkeys(path for path, _ in cycle))
    if starting := next((path for path, index in cycle if index == INITIAL), None):
        return LoopError(
            f"{starting} starts from its input, which depends on it through {' -> '.join(paths)}. "
            "Give it an x0 with one row per agent",
            paths,
        )
    loop = " -> ".join([*paths, paths[0]])
    return LoopError(f"algebraic loop: {loop}. Put a block with a state on it, such as a lag", paths)
