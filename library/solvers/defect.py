"""Finds what a long step has passed over, by checking its interpolant against the model at the samples."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.core.rank_one import RankOne
from covey.model.model import when
from covey.solvers.method import Attempt, State, Task
from covey.solvers.ode import Ode
from covey.solvers.rounding import GOLDEN_ANGLE
from covey.solvers.tape import Operation, Tape

STRIDE = 2  # samples between checks
COVERED = 3  # a step of up to this many samples has a stage within any two of them
ALLOWED = 100.0  # tolerances: a smooth interpolant's defect is larger than the error of its step

# Polynomials and sines of the time and the states are never quiet at the stages and loud between them.
BAND_LIMITED = frozenset(
    """
    add add_any broadcast_in_dim concatenate convert_element_type copy cos cumsum dot_general dynamic_slice
    dynamic_update_slice gather mul neg pad reduce_sum reshape rev scatter scatter-add select_n sin slice
    split square squeeze stack stop_gradient sub tile transpose unstack
    """.split()  # noqa: SIM905
)


def may_hide_pulses(tape: Tape) -> bool:
    """Whether the rates on this tape can change briefly."""
    moving = tape.depending_on([*tape.inputs[:2], tape.inputs[2].histories])

    def is_band_limited(operation: Operation) -> bool:
        if operation.name == "div":
            return operation.operands[1] not in moving
        if operation.name == "integer_pow":
            return bool(0 <= operation.equation.params["y"] <= 4)
        if operation.name == "scan":
            return _is_band_limited(operation.equation.params["jaxpr"])
        return operation.name in BAND_LIMITED and operation.gives_floats

    return not all(is_band_limited(op) for op in tape.needed_for(tape.outputs.dy) if op.results[0] in moving)


def _is_band_limited(body: Any) -> bool:
    """For the body of a loop, in which any float may move."""
    operations = (Operation(equation, [], []) for equation in body.eqns)
    return all(
        _is_band_limited(op.equation.params["jaxpr"])
        if op.name in ("jit", "scan")
        else (op.name in BAND_LIMITED and op.gives_floats) or not op.takes_a_float
        for op in operations
    )


def has_missed(ode: Ode, task: Task, attempt: Attempt, tolerance: Array, dt: Array, wanted: Array) -> Array:
    """Whether the rates at the samples within a step disagree with its interpolant."""
    t, t1, memory = jax.lax.stop_gradient((task.t, task.t1, task.memory))
    first, last = jnp.floor(t / (STRIDE * dt)).astype(int) + 1, jnp.ceil(t1 / (STRIDE * dt)).astype(int)

    def add_defect(k: Array, total: State) -> State:
        time = k * STRIDE * dt
        y, slopes = jax.jvp(attempt.at, (time,), (1.0,))
        # With these weights smooth defects do not add up, and the halves of a doublet do not cancel.
        weight = jnp.cos(GOLDEN_ANGLE * (k - first))
        parts = zip(total, ode.rates(time, y, memory).dy, slopes, strict=True)
        return jax.lax.stop_gradient(  # type: ignore[no-any-return]
            [
                old if isinstance(rate, RankOne) else old + weight * (rate - slope)
                for old, rate, slope in parts
            ]
        )

    def check() -> Array:
        vector, *others = jax.lax.fori_loop(
            first, last, add_defect, [jnp.zeros(part.shape) for part in task.y]
        )
        sizes = (t1 - t) * ode.measure([attempt.damp(vector), *others], outliers=True)
        return ~(sizes <= ALLOWED * tolerance).all()

    return when(wanted & (t1 - t > COVERED * dt), check, jnp.asarray(False))
