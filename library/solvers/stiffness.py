"""Whether an explicit method or the Rosenbrock method would be faster from here on."""

from __future__ import annotations

import jax.numpy as jnp

from covey.core.component import Array
from covey.solvers.method import Attempt, Method
from covey.solvers.ode import SMALL, Ode
from covey.solvers.rosenbrock import Rosenbrock
from covey.solvers.tolerance import CHATTER, Motion, steps_per_radian

STABILITY = 1.5  # h·|λ| from which stability, and not accuracy, limits an explicit step
FEW_STEPS = 2000  # so many explicit steps are over before the stiff program would have compiled
MANY_STEPS = 100_000  # with so many to go, the Rosenbrock method is worth a try in any case
NOISE = 1e4  # in tolerances: a change that is smaller says nothing of the solution's pace


def suits_the_other(
    ode: Ode,
    method: Method,
    attempt: Attempt,
    motion: Motion,
    tolerance: Array,
    sliding: Array,
    rtol: Array,
    end: Array,
) -> Array:
    """The verdict of one accepted step. `sliding` is true while a sign's input is in its boundary layer."""

    def largest(sizes: Array) -> Array:
        return (sizes / tolerance).max(initial=0.0)

    direction, image = (largest(ode.measure(part)) for part in attempt.probe())
    fastest = motion.h * image / direction  # h·|λ|
    if method.implicit:
        is_smooth = ((motion.error < CHATTER * motion.change) | (motion.error < 0.1 * tolerance)).all()
        return (fastest < STABILITY) & is_smooth & ~sliding
    steps_left = (end - motion.t) / motion.h
    radians = 2 * (motion.bend / (motion.change + NOISE * tolerance)).max(initial=0.0)
    cost = 2.0 if sum(part.size for part in attempt.y) <= SMALL else 8.0  # of its steps, in explicit ones
    pays = cost * radians * steps_per_radian(Rosenbrock, rtol) < 1
    is_stiff = jnp.where(
        steps_left > MANY_STEPS, pays | (fastest > STABILITY), pays & (fastest > 10 * radians)
    )
    return (sliding | is_stiff) & (steps_left > FEW_STEPS)
