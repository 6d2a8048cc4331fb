"""Finds where the rates switch in time, in any code: a `where`, `interp`, `mod` or `floor` of t."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.model.model import Memory
from covey.solvers.linear import finite
from covey.solvers.method import State
from covey.solvers.tape import WHOLE, Operation, Tape

FIRST_STRIDE = 2.0**-10  # of a sample; the strides double, so that a fast wave's first edge is not passed
HALVINGS = 70
CLOSE = 4e-15  # numbers that differ by less, relative to their size, count as equal


class Relation(NamedTuple):
    """What decides an operation's branch."""

    branch: Array
    distance: Array
    """A smooth function that is constant where the branch changes. It gives that time its gradient."""


def _comparison(a: Array, b: Array) -> Relation:
    margin = CLOSE * finite(jnp.abs(a) + jnp.abs(b))  # or two equal signals would switch at each rounding
    return Relation(1.0 * (a - b > margin) - (b - a > margin), a - b)


def _relations(operation: Operation, operands: list[Array], results: list[Array]) -> list[Relation]:
    match operation.name, operands:
        case "lt" | "le" | "gt" | "ge" | "max" | "min", [a, b]:
            return [_comparison(a, b)]
        case "clamp", [low, a, high]:
            return [_comparison(a, low), _comparison(a, high)]
        case "sign" | "abs", [a]:
            return [Relation(jnp.sign(a), a)]
        case "floor" | "ceil" | "round" | "convert_element_type", [a]:
            return [Relation(results[0], a)]
        case "rem", [a, b]:
            return [Relation(jnp.trunc(a / b), a / b)]
        case name, [table, a] if name == WHOLE:
            below, above = (
                a - jnp.asarray(table)[jnp.clip(results[0] - k, 0, len(table) - 1)] for k in (1, 0)
            )
            return [Relation(results[0], jnp.where(jnp.abs(below) <= jnp.abs(above), below, above))]
    return []


def _may_switch(operation: Operation) -> bool:
    if operation.name in ("convert_element_type", WHOLE):
        return operation.takes_floats and not operation.gives_floats
    names = "lt", "le", "gt", "ge", "max", "min", "clamp", "sign", "abs", "floor", "ceil", "round", "rem"
    return operation.name in names and operation.takes_floats


class Switches:
    """The relations on the tape of a model's rates that depend on the time, and on no continuous state."""

    def __init__(self, tape: Tape) -> None:
        time, y, memory = tape.inputs
        timed = tape.depending_on(time) - tape.depending_on([y, memory.histories])
        self.tape = tape
        self.operations = [
            op for op in tape.needed_for(tape.outputs.dy) if op.results[0] in timed and _may_switch(op)
        ]

    def __bool__(self) -> bool:
        return bool(self.operations)

    def _at(self, t: Array, y: State, memory: Memory) -> Relation:
        """All relations as two vectors, in the order in which they are computed."""
        values = self.tape.run([t, y, memory], [(op.operands, op.results) for op in self.operations])
        found = [r for op, own in zip(self.operations, values, strict=True) for r in _relations(op, *own)]
        parts = zip(*found, strict=True)
        return Relation(*(jnp.concatenate([jnp.ravel(a).astype(float) for a in part]) for part in parts))

    def next_after(self, y: State, memory: Memory, horizon: Array, dt: Array) -> Array:
        """The first time after `memory.since` at which a branch changes, if that is before `horizon`."""
        horizon = jax.lax.stop_gradient(horizon)

        def search(state: tuple[Any, ...]) -> tuple[Any, ...]:
            """Strides ahead until a branch differs, then halves the last stride."""
            low, high, stride, halvings, first, changed = state
            time = jnp.where(jnp.isinf(high), jnp.minimum(low + stride, horizon), (low + high) / 2)
            branches = jax.lax.stop_gradient(self._at(time, y, memory).branch)
            first = jnp.where(stride > 0, first, branches)
            differs = jnp.abs(branches - first) > 0
            return (
                jnp.where(differs.any(), low, time),
                jnp.where(differs.any(), time, high),
                jnp.clip(2 * stride, FIRST_STRIDE * dt, dt),
                halvings + jnp.isfinite(high),
                first,
                jnp.where(differs.any(), jnp.argmax(differs), changed),
            )

        def is_open(state: tuple[Any, ...]) -> Array:
            low, high, _, halvings, *_ = state
            return jnp.where(
                jnp.isinf(high), low < horizon, (high - low > 5e-16 * high) & (halvings < HALVINGS)
            )

        since, count = jax.lax.stop_gradient(memory.since) * (1 + 10 * CLOSE), jnp.zeros((), int)
        branches = jnp.zeros(jax.eval_shape(self._at, since, y, memory).branch.shape)
        start = since, jnp.asarray(jnp.inf, float), jnp.zeros(()), count, branches, count
        low, high, *_, changed = jax.lax.while_loop(is_open, search, start)

        # A parameter moves the switch by its effect on the distance, over the distance's slope in time.
        time = jnp.where(jnp.isinf(high), low, high)
        distance, slope = jax.jvp(lambda t: self._at(t, y, memory).distance[changed], (time,), (1.0,))
        shift = finite(distance - jax.lax.stop_gradient(distance))
        return high - shift * jax.lax.stop_gradient(finite(1 / slope))
