"""Adaptive steps: whether one is accepted, and how long the next will be."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.model.model import Memory
from covey.solvers.ode import Attempt, Ode, Solver, State, Task

TOO_LARGE = 1e100
FIRST_STEP = 1e-6
KEEP = 1.2  # a step that could grow by less stays as it is, so that the solver's matrix serves again
# The tolerances by which one agent of a large team may be off: step after step, and once, as at a switch.
STEADY, OUTLIER = 10.0, 100.0


class Stepper(NamedTuple):
    """What one step leaves for the next."""

    h: Array
    ideal: Array
    """The length at which the last accepted step would just have met the tolerance."""
    rejected: Array
    credit: Array
    """How far each entry of a large team may be off in the next step, in tolerances."""
    workspace: Any


class Step(NamedTuple):
    t: Array
    """Its end."""
    attempt: Attempt
    peak: State
    accepted: Array
    free: Array
    """The solver chose its length, and not an event or `max_step`."""
    worst: Array
    """The number of the block with the largest error."""
    stuck: Array
    overflow: Array
    stepper: Stepper


def first_stepper(ode: Ode, workspace: Any) -> Stepper:
    credit = jnp.full(ode.team_size, OUTLIER, float)
    return Stepper(jnp.asarray(FIRST_STEP, float), jnp.zeros(()), jnp.asarray(False), credit, workspace)


def _growth(stepper: Stepper, h: Array, error: Array, order: float) -> tuple[Array, Array]:
    """The next step as a multiple of this one, and the new `ideal`."""
    accepted, ideal = error <= 1, jax.lax.stop_gradient(h * jnp.maximum(error, 0.01) ** (-1 / order))
    # An ideal step that has shrunk is expected to go on shrinking, which spares many rejections.
    trend = jnp.where(accepted & (ideal < stepper.ideal), jnp.maximum(ideal / stepper.ideal, 0.8), 1.0)
    factor = jnp.clip(0.9 * error ** (-1 / order) * trend, 0.2, jnp.where(stepper.rejected, 1.0, 5.0))
    kept = accepted & (factor > 0.95) & (factor < KEEP)
    return jnp.where(kept, 1.0, factor), jnp.where(accepted, ideal, stepper.ideal)


def take_step(
    ode: Ode,
    solver: Solver,
    stepper: Stepper,
    span: tuple[Array, Array],
    max_step: Array,
    y: State,
    peak: State,
    memory: Memory,
    jumped: Array,
) -> Step:
    """Try one step from the start of `span`, at most to its end. Tolerances go by each state's `peak`."""
    (t, limit), rtol, atol = span, ode.model.rtol, ode.model.atol
    h = jnp.minimum(stepper.h, max_step)
    clipped = t + 1.01 * h >= limit
    t1 = jnp.where(clipped, limit, t + h)
    tolerance = atol + rtol * peak[0]
    attempt = solver.attempt(Task(t, t1, y, memory, stepper.workspace, tolerance, stepper.rejected, jumped))
    # Slow states count as they were before the step, so that their new values need not be stored twice.
    sizes = ode.sizes([attempt.y[0], *y[1:]])
    peak = [jnp.maximum(old, new) for old, new in zip(peak, sizes, strict=True)]
    # Overflow counts as an infinite error, so that a run ends at the time and in the block where it begins.
    pairs = zip(ode.sizes(attempt.error), peak, strict=True)
    ratios = [jnp.where(size <= TOO_LARGE, error / (atol + rtol * size), jnp.inf) for error, size in pairs]
    errors = ode.worst(ratios, stepper.credit)
    errors = jnp.where(jnp.isnan(errors), jnp.inf, errors)
    error = errors.max()
    accepted = error <= 1
    factor, ideal = _growth(stepper, t1 - t, error, solver.order)
    following = jax.lax.stop_gradient(jnp.maximum((t1 - t) * factor, jnp.where(accepted & clipped, h, 0.0)))
    stuck = following < 1e-14 * jnp.maximum(t, FIRST_STEP)
    free = ~accepted | (~clipped & (h < max_step))
    saved = jnp.where(accepted, STEADY - ratios[0][: ode.team_size], 0.0)
    credit = jnp.minimum(stepper.credit + saved, OUTLIER)
    after = Stepper(following, ideal, ~accepted, credit, attempt.workspace)
    return Step(
        t1, attempt, peak, accepted, free, ode.owner(jnp.argmax(errors)), stuck, jnp.isinf(error), after
    )
