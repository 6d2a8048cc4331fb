"""How much of a rate is rounding error, which no step can resolve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Scalar
from covey.core.rank_one import RankOne
from covey.model.model import Memory
from covey.solvers.linear import finite
from covey.solvers.method import State
from covey.solvers.stages import rank_one_size
from covey.solvers.tape import Operation, Tape

ROUNDING = 8 * float(np.finfo(float).eps)  # the relative error of a number, with a margin
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def scattered(sizes: Sequence[Array], draw: Scalar) -> State:
    """Each entry times a number between −2 and 2 that is as good as random, and new for each `draw`."""

    def of(number: int, part: Array) -> Array:
        index = jnp.arange(part.size, dtype=float).reshape(part.shape) + number + 1
        turns = index * (index * math.sqrt(0.5) + (draw % 1024 + 1) * math.sqrt(3))
        return 4 * (turns - jnp.floor(turns) - 0.5) * part

    return [of(number, part) for number, part in enumerate(sizes)]


def change_of_rates(
    tape: Tape, t: Array, y: State, memory: Memory, moved: State, blur: dict[str, Array]
) -> State:
    """The first-order change of the rates on `tape` if the states are `moved` and every sum is rounded anew.

    The input of a sign is moved by its `blur` while it is in its layer. A `RankOne` rate gives one
    number per agent, and its state stays as it is.
    """
    rates, is_learned = tape.outputs, [isinstance(rate, RankOne) for rate in tape.outputs.dy]
    learned = tape.depending_on([slot for slot, held in zip(tape.inputs[1], is_learned, strict=True) if held])
    moving = tape.depending_on(tape.inputs[:2]) - learned
    signs = {rates.switching[name]: name for name in blur}

    def perturbed(t: Array, free: State, unit: Array) -> State:
        def apply(operation: Operation, *values: Any) -> list[Any]:
            results, slot = operation.apply(*values), operation.results[0]
            if name := signs.get(slot):
                is_inside = jnp.abs(results[0]) < memory.layers[name]
                return [results[0] + unit * jnp.where(is_inside, blur[name], 0.0)]
            if operation.name in ("add", "sub") and operation.gives_floats and slot in moving:
                size = jax.lax.stop_gradient(finite(jnp.abs(values[0]) + jnp.abs(values[1])))
                return [results[0] + unit * ROUNDING * (1.5 + math.cos(GOLDEN_ANGLE * slot)) / 4 * size]
            return results

        states = [old if held else new for old, new, held in zip(y, free, is_learned, strict=True)]
        found = tape.run([memory.within(t), states, memory._replace(until=None)], rates.dy, apply)
        return [rank_one_size(rate.column, rate.row) if isinstance(rate, RankOne) else rate for rate in found]

    return [finite(change) for change in jax.jvp(perturbed, (t, y, 0.0), (ROUNDING * t, moved, 1.0))[1]]
