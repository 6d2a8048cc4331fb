"""Adaptive steps: whether one is accepted, how long the next will be, and whether the method still suits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array
from covey.model.model import Memory, when
from covey.solvers.defect import COVERED, has_missed, may_hide_pulses
from covey.solvers.layers import Approach, Reading, next_width, wobble
from covey.solvers.linear import finite
from covey.solvers.method import Attempt, Method, State, Task
from covey.solvers.ode import Ode
from covey.solvers.rounding import ROUNDING, change_of_rates, scattered
from covey.solvers.stiffness import suits_the_other
from covey.solvers.tape import Tape
from covey.solvers.tolerance import Motion, Scale, rescaled, steps_per_radian, tolerances, transient_share

TOO_LARGE = 1e100
KEEP = 1.2  # a step that could grow by less stays as it is, so that an implicit method's matrix serves again
FAR = 30.0  # a scaled error that tells of a jump
MOST_NUDGES = 200
REVIEW_STEPS = 16  # between estimates of the rounding noise and of the stiffness
WOBBLE = 0.05
BLUR = 0.3  # of a boundary layer: what the states need not resolve while they slide


class Limits(NamedTuple):
    """What a run asks of its steps."""

    rtol: Array
    atol: Array
    max_step: Array
    dt: Array
    end: Array
    period: Array
    """That of the fastest clock, or zero."""


class Noise(NamedTuple):
    """The error that each quantity inherits in a step of length h, from rounding and from the others."""

    error: Array
    h: Array


class Sliding(NamedTuple):
    """The signs after a step."""

    widths: dict[str, Array]
    approaches: dict[str, Approach]
    is_inside: Array
    """True if any input lies within its layer."""
    wobble: Array


class Counts(NamedTuple):
    """Of the steps since the method took over."""

    attempts: Array
    reviewed: Array
    """The number of the attempt at which the noise and the stiffness were last estimated."""
    smooth: Array
    """The accepted steps since one failed by far, as at a jump in a rate."""
    nudges: Array
    """The Euler steps that were taken where no other step had a finite error."""
    votes: Array
    """By how many the recent reviews for the other kind of method outnumber those against it."""


class Accepted(NamedTuple):
    """What is kept of the last accepted step."""

    error: Array
    """Its largest error, in tolerances."""
    ideal: Array
    """The length at which it would just have met the tolerance."""
    scale: Scale
    tolerance: Array
    approaches: dict[str, Approach]


class Stepper(NamedTuple):
    """What one step leaves for the next. A method starts with zeros in all of it."""

    counts: Counts
    rejected: Array
    """True if the previous step was rejected."""
    last: Accepted
    noise: Noise
    growth_rate: Array
    """One over the longest step that an unstable mode allows, or zero."""
    workspace: Any


def handed_over(old: Stepper, first: Stepper) -> Stepper:
    """What a method starts with when it takes over from another."""
    return first._replace(last=old.last)


class Step(NamedTuple):
    """An attempt, judged. After a rejection, t, y and the layers are as before it."""

    t: Array
    y: State
    at: Callable[[Array], State]
    watched: dict[float, list[Array]]
    accepted: Array
    free: Array
    """True if the error set its length, and not an event or `max_step`."""
    worst: Array
    """The number of the block with the largest error."""
    stuck: Array
    overflow: Array
    h: Array
    """The length of the next step."""
    layers: dict[str, Array]
    stepper: Stepper


def _euler(y: Array, rate: Array, h: Array) -> Array:
    """A nudge at the edge of a model's domain, such as √x at 0, where the stages of any step lie outside."""
    moved = y + h * finite(jax.lax.stop_gradient(rate))
    return jnp.where(jnp.sign(moved) == -jnp.sign(y), 0.0, moved)


class StepControl:
    """Takes the steps of one method on one model."""

    def __init__(self, ode: Ode, method: Method, limits: Limits, y: State, memory: Memory) -> None:
        self.ode, self.method, self.limits = ode, method, limits
        self.twists = method.implicit and ode.model.twists(memory)
        self.tape = Tape(ode.rates, jnp.zeros(()), y, memory)

    def first(self, y: State, memory: Memory) -> Stepper:
        """What the method starts with."""
        count, zero, sizes = jnp.zeros((), int), jnp.zeros(()), self.ode.measure(y)
        counts, scale = Counts(*[count] * len(Counts._fields)), Scale(sizes, sizes, sizes)
        approaches = {name: Approach(w, w, w, w, w, w > 0) for name, w in memory.layers.items()}
        last = Accepted(zero, zero, scale, sizes, approaches)
        stepper = Stepper(counts, zero > 0, last, Noise(sizes, zero), zero, self.method.workspace(y, memory))
        return jax.tree.map(jnp.zeros_like, stepper)  # type: ignore[no-any-return]

    def take(
        self, old: Stepper, t: Array, h: Array, limit: Array, y: State, memory: Memory, checked: Array
    ) -> Step:
        """Try a step of length h, at most to `limit`. One that is taken again has been `checked` already."""
        ode, method, limits, counts = self.ode, self.method, self.limits, old.counts
        h = jnp.minimum(h, limits.max_step)
        clipped = t + jnp.minimum(1.01 * h, limits.max_step * (1 + 1e-9)) >= limit
        task = self._task(old, t, jnp.where(clipped, limit, t + h), y, memory)
        attempt = method.attempt(task)

        t1, length = jax.lax.stop_gradient((task.t1, task.t1 - t))
        sizes = (
            ode.measure(attempt.change),
            ode.measure(attempt.bend),
            ode.measure(attempt.error, outliers=True),
        )
        motion = Motion(t1, length, *sizes, counts.smooth)
        noise = when(task.reviewed, lambda: self._noise(old, task, attempt), old.noise)
        chatter = (
            0.2 * old.last.tolerance if method.implicit else jnp.inf
        )  # an explicit method's is stiffness
        scale = rescaled(old.last.scale, motion, task.steps_per_radian, limits.period, chatter)
        tolerance = self._tolerance(scale, motion, noise)
        # Overflow counts as an infinite error, so that a run ends when and where it begins.
        broken = ~((motion.error <= TOO_LARGE) & (scale.travelled <= TOO_LARGE))
        errors = jnp.where(broken.any(), jnp.where(broken, jnp.inf, 0.0), motion.error / tolerance)
        error = errors.max(initial=0.0)
        # While a sign slides its output is the equivalent control, which the states' errors do not show.
        signs = self._layers(old, task, attempt)
        is_long = (length > COVERED * limits.dt) & (memory.since < t)
        error = jnp.maximum(error, jnp.minimum(signs.wobble / WOBBLE, jnp.where(is_long, FAR, 0.7)))
        if may_hide_pulses(self.tape):
            missed = has_missed(ode, task, attempt, tolerance, limits.dt, (error <= 1) & ~checked)
            error = jnp.where(missed, FAR**2, error)
        accepted = error <= 1
        free = ~accepted | (~clipped & (h < limits.max_step))

        factor, ideal = self._next_length(old, length, error)
        following = jax.lax.stop_gradient(jnp.maximum(length * factor, jnp.where(accepted & clipped, h, 0.0)))
        growth_rate = self._growth_rate(old, task, attempt, length)
        following = jnp.minimum(following, 1 / growth_rate)
        stuck = following < 2e-15 * jnp.maximum(t, 1e-6 * limits.dt)
        nudged = stuck & jnp.isinf(error) & (counts.nudges < MOST_NUDGES)

        def vote() -> Array:
            suits = suits_the_other(
                ode, method, attempt, motion, tolerance, signs.is_inside, limits.rtol, limits.end
            )
            return jnp.maximum(counts.votes + jnp.where(suits & (free | method.implicit), 1, -1), 0)

        counts = Counts(
            attempts=counts.attempts + 1,
            reviewed=jnp.where(task.reviewed, counts.attempts, counts.reviewed),
            smooth=jnp.where(error > FAR, 0, counts.smooth + accepted),
            nudges=counts.nudges + nudged,
            votes=when(task.reviewed & accepted, vote, counts.votes),
        )
        last = Accepted(error, ideal, scale, tolerance, signs.approaches)
        last = jax.tree.map(lambda new, before: jnp.where(accepted, new, before), last, old.last)
        return Step(
            t=jnp.where(accepted | nudged, task.t1, t),
            y=[
                jnp.where(accepted, new, jnp.where(nudged, _euler(before, rate, length), before))
                for new, before, rate in zip(attempt.y, y, attempt.rate, strict=True)
            ],
            at=attempt.at,
            watched=attempt.watched,
            accepted=accepted,
            free=free,
            worst=ode.owner(jnp.argmax(jnp.append(errors, 0.0))),
            stuck=stuck & ~nudged,
            overflow=jnp.isinf(error),
            h=jnp.where(nudged, length, following),
            layers=jax.tree.map(
                lambda new, before: jnp.where(accepted, new, before), signs.widths, dict(memory.layers)
            ),
            stepper=Stepper(counts, ~accepted, last, noise, growth_rate, attempt.workspace),
        )

    def _task(self, old: Stepper, t: Array, t1: Array, y: State, memory: Memory) -> Task:
        is_first, age = old.counts.attempts == 0, old.counts.attempts - old.counts.reviewed
        return Task(
            t,
            t1,
            y,
            memory,
            old.workspace,
            tolerance=self.ode.spread(old.last.tolerance)[0],
            steps_per_radian=steps_per_radian(self.method, self.limits.rtol),
            rejected=old.rejected,
            jumped=is_first | (memory.since >= t) | bool(memory.layers),
            reviewed=is_first | (age >= jnp.where(old.rejected, REVIEW_STEPS // 4, REVIEW_STEPS)),
        )

    def _tolerance(self, scale: Scale, motion: Motion, noise: Noise) -> Array:
        rtol, atol, _, dt, *_ = self.limits
        own = tolerances(
            scale, self.ode.largest_alike(scale.amplitude), motion, self.method.safety * rtol, dt
        )
        if self.twists:  # the layers limit the accuracy anyway
            # In a large team some agent is always switching, which would else set the step of all.
            share, most = (1.0, 1e4) if self.ode.agents else (0.1, 100.0)
            own += rtol * transient_share(scale, share, most)
        elif self.ode.agents:  # the fast modes of a large team would else be followed far below the slow ones
            own += self.method.safety * rtol * transient_share(scale, 1, 10)
        return atol + own + self._in_step(noise, motion.h)

    def _next_length(self, old: Stepper, h: Array, error: Array) -> tuple[Array, Array]:
        """The next step as a multiple of this one, and the new `ideal`."""
        power, accepted = -1 / self.method.order, error <= 1
        ideal, factor = h * jnp.maximum(error, 0.01) ** power, 0.9 * error**power
        # An ideal step that has shrunk is expected to go on shrinking, which spares many rejections.
        factor *= jnp.where(
            accepted & (ideal < old.last.ideal), jnp.maximum(ideal / old.last.ideal, 0.8), 1.0
        )
        if not self.method.implicit:  # PI control keeps the step steady where stability limits it
            damped = 0.9 * error ** (0.85 * power) * jnp.clip(old.last.error, 1e-4, 1.0) ** (-0.2 * power)
            factor = jnp.where(accepted, damped, factor)
        factor = jnp.clip(factor, 0.2, jnp.where(old.rejected, 1.0, 3.0))
        stays = self.method.implicit & accepted & (factor > 0.95) & (factor < KEEP)
        return jnp.where(stays, 1.0, factor), ideal

    def _growth_rate(self, old: Stepper, task: Task, attempt: Attempt, h: Array) -> Array:
        """An implicit method damps a fast unstable mode, whose error a larger signal may hide."""
        if attempt.damps_growth is None:
            return old.growth_rate
        # The test is dear for a large matrix, and so is made less often.
        is_due = (old.counts.attempts // REVIEW_STEPS % (1 + self.ode.size // 6) == 0) | (
            old.growth_rate * h > 0.1
        )
        found = when(task.reviewed & is_due & (h > 0), attempt.damps_growth, jnp.asarray(False))
        return jnp.where(found, 10 / h, 0.95 * old.growth_rate)

    def _noise(self, old: Stepper, task: Task, attempt: Attempt) -> Noise:
        """No step can be more exact than its rates, which the other states' errors and rounding blur."""
        t, h, y, memory = jax.lax.stop_gradient((task.t, task.t1 - task.t, task.y, task.memory))
        allowed = self.method.safety * self.limits.rtol * old.last.scale.amplitude
        share = 1.0 if self.twists else 0.1
        sizes = [
            ROUNDING * jnp.abs(part) + share * error
            for part, error in zip(y, self.ode.spread(allowed), strict=True)
        ]
        blur = {
            name: share**2 * BLUR * width for name, width in memory.layers.items() if self.method.implicit
        }
        first, *others = change_of_rates(self.tape, t, y, memory, scattered(sizes, old.counts.attempts), blur)
        error = h * self.ode.measure([attempt.damp(first), *others]) + ROUNDING / 2 * self.ode.measure(y)
        # One unlucky estimate does not erase the earlier ones.
        return Noise(jnp.maximum(finite(error), self._in_step(old.noise, h) / 4), h)

    def _in_step(self, noise: Noise, h: Array) -> Array:
        """An implicit method's noise has been damped, and no longer goes with the step."""
        return noise.error if self.method.implicit else noise.error * jnp.where(h < noise.h, h / noise.h, 1.0)

    def _layers(self, old: Stepper, task: Task, attempt: Attempt) -> Sliding:
        if not task.memory.layers:
            return Sliding({}, {}, jnp.asarray(False), jnp.zeros(()))
        t, h, y0, y, memory = jax.lax.stop_gradient(
            (task.t1, task.t1 - task.t, task.y, attempt.y, task.memory)
        )
        rtol, dt, h = self.limits.rtol, self.limits.dt, jnp.where(h > 0, h, 1.0)
        values, along = jax.linearize(lambda t, y: self.ode.rates(t, y, memory).switching, t, y)
        middles = self.ode.rates(t - h / 2, jax.lax.stop_gradient(attempt.at(t - h / 2)), memory).switching
        slopes = along(1.0, [(end - start) / h for end, start in zip(y, y0, strict=True)])
        allowed = self.ode.spread(self.method.safety * rtol * old.last.scale.amplitude)
        sizes = [error + 30 * ROUNDING * jnp.abs(part) for error, part in zip(allowed, y, strict=True)]
        blurs = along(30 * ROUNDING * t, scattered(sizes, old.counts.attempts))
        widths, approaches, inside, wobbles = {}, {}, [], []
        for name, width in memory.layers.items():
            before, is_direct = old.last.approaches[name], self.ode.model.is_direct(name)
            now = jax.lax.stop_gradient(
                Reading(values[name], middles[name], finite(slopes[name]), finite(blurs[name]))
            )
            widths[name], approaches[name] = next_width(width, before, now, is_direct, h, rtol, dt)
            inside.append((jnp.abs(now.value) < width).any())
            wobbles.append(wobble(width, before, now) if is_direct else 0.0)
        return Sliding(widths, approaches, jnp.array(inside).any(), jnp.array(wobbles).max())
