"""Evaluates a large team's network for a slice of the agents at a time.

It passes over its weights several times in each stage. Those of one slice stay in the processor's
cache meanwhile, and those of the whole team are never written out.
"""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.model.model import Arrays, Memory, Model
from covey.model.nodes import Node
from covey.solvers.stages import Factored

SLICE = 2**18  # the least number of weights in a slice


class Pending(NamedTuple):
    """The state `stages.combined(weights, y)`, not yet computed."""

    stages: Factored
    weights: Array
    y: Array

    def rows(self, start: Array, count: int) -> Array:
        own = (jax.lax.dynamic_slice_in_dim(part, start, count, -2) for part in self.stages)
        return Factored(*own).combined(self.weights, jax.lax.dynamic_slice_in_dim(self.y, start, count))


def suits_slices(node: Node, weights: int) -> bool:
    large = weights >= 2 * SLICE and jax.default_backend() == "cpu"
    return large and node.component.slow and node.component.agentwise


def in_slices(
    model: Model, node: Node, t: Array, state: tuple[Pending, ...], outputs: Arrays, memory: Memory
) -> tuple[Any, Any]:
    """The block's outputs and its rates."""
    block, agents = model.blocks[node.path], len(state[0].y)
    slices = min(agents, sum(part.y.size for part in state) // SLICE)
    size = -(-agents // slices)

    def one(start: Array) -> tuple[Any, Any]:
        def cut(value: Any) -> Any:
            per_agent = jnp.shape(value)[:1] == (agents,)
            return jax.lax.dynamic_slice_in_dim(value, start, size) if per_agent else value

        own = {name: cut(value) for name, value in block.settings.items() if block.declared[name].per_agent}
        view = block.view(settings=block.settings | own, context=block.context._replace(agents=size))
        few = copy.copy(model)
        few.blocks = {node.path: view}
        given = t, tuple(part.rows(start, size) for part in state), jax.tree.map(cut, outputs), memory
        return few.observe(node, *given)[0], few.call(node, "derivative", *given)

    def joined(parts: Array) -> Array:
        whole = parts[:-1].reshape(-1, *parts.shape[2:])
        return jnp.concatenate([whole, parts[-1, len(whole) - agents :]])

    # The last slice ends at the last agent, and so may overlap the one before.
    starts = jnp.minimum(jnp.arange(0, agents, size), agents - size)
    return jax.tree.map(joined, jax.lax.map(one, starts))  # type: ignore[no-any-return]
