"""The error that a step may make in each quantity.

It goes by how much the quantity has lately moved, and not by its value. So it does not depend on units
or on the origin, and it shrinks as a signal decays, down to what rounding leaves of the signal.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp

from covey.core.component import Array, Scalar
from covey.solvers.method import Method

CHATTER = 0.01  # an error, relative to the change, that no smooth signal has
LOOSE = 1e-3  # the relative error in a signal that is too faint to show, but may yet grow
FAINT = 1e-19  # of the distance travelled: the tolerance below which LOOSE takes over
NOTHING = 1e-100  # of the distance travelled: where a decay is no longer followed
UNMOVED = 1e-24  # of the largest distance travelled: an entry that has moved less is still at rest
DEEP = 1e-11  # of the distance travelled: an amplitude that may decay by more than e in a step
ROUGH_STEPS, JUMP_STEPS = 4, 32
FLOAT_DECAY = 36.0  # e-folds in the digits of a float


class Scale(NamedTuple):
    """What the steps so far tell of each quantity's size."""

    amplitude: Array
    duration: Array
    """The time in which the motion of that amplitude turned by a radian."""
    travelled: Array


class Motion(NamedTuple):
    """The `measure`d sizes of one step."""

    t: Array
    h: Array
    change: Array
    bend: Array
    error: Array
    smooth_steps: Array
    """How many steps have been accepted since one failed by far, as at a jump in a rate."""


def steps_per_radian(method: Method | type[Method], rtol: Array) -> Array:
    """How many steps the method takes while a sine turns by one radian, or a decay falls by e."""
    return jnp.maximum(1.0, (method.error_constant / (method.safety * rtol)) ** (1 / method.order))


def rescaled(old: Scale, motion: Motion, steps: Array, period: Array, chatter: Scalar) -> Scale:
    """The scale after a step, for a method that takes `steps` per radian. `period` is the fastest clock's."""
    travelled = old.travelled + motion.change
    # A sine's amplitude shows in its slope, or at a crest in its curvature. A steady drift does not count.
    now = jnp.clip(steps * motion.change, steps**2 * motion.bend, 4 * steps**3 * motion.bend)
    # An amplitude fades on the time scale of the motion that had it, so a few short steps do not erase it.
    fading = jnp.maximum(
        2 * motion.h / old.duration, jnp.where(motion.smooth_steps < ROUGH_STEPS, 0.0, 0.3 / steps)
    )
    fading = jnp.where(old.amplitude < DEEP * travelled, jnp.maximum(fading, 1.5), fading)
    # A transient that is gone by the next tick need not be followed down.
    fading = jnp.where(period > 0, jnp.minimum(fading, FLOAT_DECAY * motion.h / period), fading)
    # Rest tells nothing new, and neither does chatter, whose size is that of the tolerance. Where an
    # error above `chatter` shows that it holds up the steps, the amplitude goes back to its largest.
    is_telling = (motion.error < CHATTER * motion.change) & (old.duration > 0)
    remembered = old.amplitude * jnp.where(
        is_telling,
        jnp.exp(-fading),
        1 + 0.1 * (motion.error > jnp.maximum(chatter, 10 * CHATTER * motion.change)),
    )
    # A signal that comes to rest in finite time cannot be followed to its end.
    is_ending = (motion.h < 1e-9 * motion.t) & (now < 1e-7 * travelled) & (motion.smooth_steps > JUMP_STEPS)
    remembered = jnp.where(is_ending & (motion.change > 0), travelled, remembered)
    duration = jnp.where(now > 0.3 * remembered, steps * motion.h, old.duration)
    return Scale(jnp.minimum(jnp.maximum(now, remembered), travelled), duration, travelled)


def transient_share(scale: Scale, share: float, most: float) -> Array:
    """A `share` of the distance travelled, but at `most` so many times the present amplitude."""
    return jnp.minimum(share * scale.travelled, most * scale.amplitude)


def tolerances(scale: Scale, alike: Array, motion: Motion, rtol: Array, dt: Array) -> Array:
    """For the step that has led to `scale`. An entry of a field may go by the amplitude of those `alike`."""
    t, h, change, bend, _, smooth_steps = motion
    farthest = scale.travelled.max(initial=0.0)
    # Ahead of a front, entries rise from nothing like high powers of t, and soon dwarf their errors.
    is_steep = (change * t > 2.5 * h * scale.travelled) & (change**2 < 3.3 * bend * scale.travelled)
    emerging = is_steep & (change**2 > 1.8 * bend * scale.travelled) & (scale.travelled < 1e-4 * farthest)
    loose = LOOSE * jnp.minimum(jnp.maximum(change, bend), 4 * bend)
    loose = jnp.where(emerging, loose, jnp.minimum(loose, FAINT * scale.travelled + rtol * alike))
    # A jump from rest has no scale but its own, so it is located as closely as the time's digits allow.
    jump = jnp.where(
        (smooth_steps < JUMP_STEPS) & (h > 0), 1e-13 * jnp.maximum(t, 1e-6 * dt) * change / h, 0.0
    )
    unmoved = UNMOVED * farthest + UNMOVED**0.5 * alike
    unmoved = jnp.where(scale.travelled < unmoved, unmoved, 0.0)
    floor = jump + unmoved + NOTHING * scale.travelled + 1e-300
    return jnp.maximum(rtol * scale.amplitude, loose) + floor
