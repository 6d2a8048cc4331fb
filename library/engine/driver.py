"""The loop that runs a model: each pass handles the events that are due, then flows towards the next."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.component import Array, Clock
from covey.engine.model import Arrays, Memory, Model, tick_time, when
from covey.engine.netlist import Source
from covey.engine.ode import Attempt, Layout, Ode, Solver, State, scaled_errors
from covey.engine.solvers import make_solver

RUNNING, DIVERGED, STALLED = 0, 1, 2
ROUNDING = 1e-12  # times this close, relative to their size, are one
TOO_LARGE = 1e100
FIRST_STEP = 1e-6
KEEP = float(os.environ.get("KEEP", 1.2))


class Settings(NamedTuple):
    """The numbers of a run that are not parameters of its diagram."""

    seed: Any
    dt: Any
    samples: Any
    end: Any
    rtol: Any
    atol: Any
    max_step: Any


class Progress(NamedTuple):
    t: Array
    end: Array
    """The end of the run, which a STOP block may bring forward."""
    sample: Array
    """How many samples are recorded."""
    steps: Array
    """Attempted steps whose length the solver chose."""
    passes: Array
    """Of the loop, in the last call."""
    longest: Array
    status: Array
    culprit: Array
    """The number of the block that failed, or that had the largest error in the last step."""


class Carry(NamedTuple):
    progress: Progress
    y: State
    memory: Memory
    event: Array
    """The time of the next tick or switch."""
    h: Array
    fresh: Array
    peak: State
    """The largest size of each state so far. Tolerances are relative to it, so units do not matter."""
    workspace: Any
    layout: Layout


def _select(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


class Driver:
    """Builds the traced start and loop of one model."""

    def __init__(self, model: Model, settings: Settings, recorded: Sequence[Source], solver: str) -> None:
        self.model, self.settings, self.recorded, self.solver_name = model, settings, recorded, solver
        model.shown = [s for s in recorded if isinstance(s, tuple) and s[1] not in model.blocks[s[0]].outputs]
        self.clocks = model.netlist.clocks
        self.switches = any(
            node.component.has("next_break") and not node.held for node in model.nodes.values()
        )
        self.ode: Ode

    @cached_property
    def solver(self) -> Solver:
        return make_solver(self.solver_name, self.ode)

    def start(self) -> Carry:
        x, memory, _ = self.model.start()
        layout = Layout(tuple((path, tuple(state.shape for state in states)) for path, states in x.items()))
        self.ode = Ode(self.model, layout)
        y, zero, count = self.ode.pack(x), jnp.zeros(()), jnp.zeros((), int)
        progress = Progress(
            zero, jnp.asarray(self.settings.end, float), count, count, count, zero, count, count
        )
        workspace = self.solver.workspace(y, memory) if x else ()
        peak = [jnp.abs(part) for part in y]
        return Carry(
            progress, y, memory, zero, jnp.asarray(FIRST_STEP), jnp.asarray(True), peak, workspace, layout
        )

    def resume(self, carry: Carry) -> None:
        """Prepare to go on from a carry that another trace made."""
        self.ode = Ode(self.model, carry.layout)

    def sample(self, t: Array, y: State, memory: Memory) -> list[Array]:
        """The recorded signals at time t, then whether a block asks to stop."""
        x = self.ode.unpack(y)
        needed = [s[0] for s in self.recorded if isinstance(s, tuple) and s not in self.model.shown]
        outputs = self.model.signals(t, x, memory, needed)
        values = [
            jnp.asarray(self.model.value(source, x, outputs, memory), float) for source in self.recorded
        ]
        halted = self.model.halted(t, x, memory)
        return values if halted is None else [*values, halted.astype(float)]

    def unfinished(self, progress: Progress) -> Array:
        due = progress.sample * self.settings.dt <= progress.end * (1 + ROUNDING)
        return (progress.status == RUNNING) & (progress.sample < self.settings.samples) & due

    def advance(self, carry: Carry, buffers: list[Array], budget: Array) -> tuple[Carry, list[Array]]:
        """Run until the buffers are full, `budget` passes are spent, or the run is over."""
        first = carry.progress.sample

        def going(state: tuple[Carry, list[Array]]) -> Array:
            progress = state[0].progress
            return (
                self.unfinished(progress)
                & (progress.sample - first < len(buffers[0]))
                & (progress.passes < budget)
            )

        carry = carry._replace(progress=carry.progress._replace(passes=jnp.zeros((), int)))
        return jax.lax.while_loop(going, lambda state: self.one_pass(*state, first), (carry, buffers))

    def one_pass(self, carry: Carry, buffers: list[Array], first: Array) -> tuple[Carry, list[Array]]:
        carry = self._handle_events(carry)
        progress, memory = carry.progress, carry.memory
        t, limit = progress.t, jnp.maximum(progress.t, jnp.minimum(carry.event, progress.end))
        if self.ode.shapes:
            t1, attempt, accepted, following = self._flow(carry, limit)
        else:
            t1, attempt, accepted = limit, Attempt(carry.y, [], lambda _: carry.y, ()), jnp.asarray(True)
            following = carry._replace(progress=progress._replace(t=limit))

        def within(sample: Array) -> Array:
            # A sample at the end of the step waits for the events there.
            time = sample * self.settings.dt
            inside = (time < t1 * (1 - ROUNDING)) | (time <= t * (1 + ROUNDING))
            return accepted & inside & (sample < self.settings.samples) & (progress.status == RUNNING)

        def record(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            sample, buffers = state
            time = jnp.maximum(sample * self.settings.dt, t)
            values = self.sample(time, attempt.at(time), memory)
            write = jax.lax.dynamic_update_index_in_dim
            return sample + 1, [
                write(b, value, sample - first, 0) for b, value in zip(buffers, values, strict=True)
            ]

        sample, buffers = jax.lax.while_loop(
            lambda state: within(state[0]) & (state[0] - first < len(buffers[0])),
            record,
            (progress.sample, buffers),
        )
        # A step whose samples do not all fit is taken again by the next call, so buffers never change a result.
        again = within(sample)
        keep = accepted & ~again
        workspace = following.workspace
        carry = Carry(
            _select(again, progress, following.progress)._replace(sample=sample, passes=progress.passes + 1),
            _select(keep, following.y, carry.y),
            memory._replace(peaks=_select(keep, following.memory.peaks, memory.peaks)),
            carry.event,
            *_select(again, (carry.h, carry.fresh), (following.h, following.fresh)),
            carry.peak,
            workspace,
            carry.layout,
        )
        return carry._replace(
            peak=[jnp.maximum(p, jnp.abs(y)) for p, y in zip(carry.peak, carry.y, strict=True)]
        ), buffers

    def _flow(self, carry: Carry, limit: Array) -> tuple[Array, Attempt, Array, Carry]:
        """Try one step. Gives its end, the attempt, whether it is accepted, and the carry after it."""
        model, progress, t = self.model, carry.progress, carry.progress.t
        h = jnp.minimum(carry.h, self.settings.max_step)
        clipped = t + 1.01 * h >= limit
        t1 = jnp.where(clipped, limit, t + h)
        scale = jax.lax.stop_gradient([model.atol + model.rtol * peak for peak in carry.peak])
        attempt = self.solver.attempt(t, t1, carry.y, carry.memory, carry.workspace, scale, carry.fresh)
        tolerance = [jnp.maximum(s, model.rtol * jnp.abs(y)) for s, y in zip(scale, attempt.y, strict=True)]
        errors = scaled_errors(*jax.lax.stop_gradient((attempt.error, tolerance)))
        errors = jnp.where(jnp.isnan(errors), jnp.inf, errors)
        worst = errors.max(initial=0.0)
        accepted = worst <= 1
        factor = jnp.clip(0.9 * worst ** (-1 / self.solver.order), 0.2, 5.0)
        # A step of the same length reuses the solver's matrix.
        factor = jnp.where(accepted & (factor < KEEP) & (factor > 0.95), 1.0, factor)
        h1 = jnp.where(accepted & clipped, jnp.maximum(h, (t1 - t) * factor), (t1 - t) * factor)
        h1 = jax.lax.stop_gradient(h1)

        sizes = jnp.concatenate([jnp.abs(attempt.y[0]), jnp.zeros(len(errors) - self.ode.size)])
        too_large = accepted & (sizes.max(initial=0.0) > TOO_LARGE)
        stuck = ~accepted & (h1 < 1e-14 * jnp.maximum(t, FIRST_STEP))
        status = jnp.where(
            too_large | (stuck & jnp.isinf(worst)), DIVERGED, jnp.where(stuck, STALLED, RUNNING)
        )
        owners = jnp.concatenate(self.ode.owners())
        blame = jnp.where(too_large, sizes, errors)
        x1 = self.ode.unpack(attempt.y)
        following = progress._replace(
            t=jnp.where(accepted, t1, t),
            end=self._end(progress, t1, x1, carry.memory, accepted),
            steps=progress.steps + ~(accepted & (clipped | (h < carry.h))),
            longest=jnp.maximum(progress.longest, jnp.where(accepted, t1 - t, 0.0)),
            status=jnp.maximum(progress.status, status),
            culprit=jnp.where(
                progress.status == RUNNING, jnp.where(blame == blame.max(), owners, 0).max(), progress.culprit
            ),
        )
        memory = carry.memory._replace(peaks=self._layer_peaks(t1, x1, carry.memory))
        return (
            t1,
            attempt,
            accepted,
            carry._replace(
                progress=following,
                y=attempt.y,
                memory=memory,
                h=h1,
                fresh=~accepted,
                workspace=attempt.workspace,
            ),
        )

    def _layer_peaks(self, t: Array, x: Arrays, memory: Memory) -> dict[str, Array]:
        nodes = self.model.layered
        outputs = self.model.signals(t, x, memory, [path for node in nodes for path in node.upstream()])
        sizes = {node.path: jnp.abs(self.model.switching_input(node, outputs)) for node in nodes}
        return jax.lax.stop_gradient(jax.tree.map(jnp.maximum, memory.peaks, sizes))

    def _end(self, progress: Progress, t: Array, x: Arrays, memory: Memory, reached: Array) -> Array:
        halted = self.model.halted(t, x, memory)
        return progress.end if halted is None else jnp.where(reached & halted, t, progress.end)

    def _handle_events(self, carry: Carry) -> Carry:
        t = carry.progress.t

        def jump() -> tuple[Progress, Memory, Array]:
            model, x, memory = self.model, self.ode.unpack(carry.y), carry.memory
            after = t * (1 + ROUNDING)
            due = self._due(memory, after)
            progress = carry.progress._replace(
                end=self._end(carry.progress, t, x, memory._replace(since=after), True)
            )
            memory = model.tick(t, x, model.tick_stock(t, x, memory, due)._replace(since=after), due)
            times = [tick_time(clock, k) for clock, k in zip(self.clocks, memory.ticks, strict=True)]
            times += [model.next_break(memory)] if self.switches else []
            for number, path in reversed(list(enumerate(model.nodes))):
                for state in memory.states.get(path, ()):
                    failed = ~(jnp.abs(state) <= TOO_LARGE).all()
                    progress = _select(failed, progress._replace(status=DIVERGED, culprit=number), progress)
            return progress, memory, jnp.min(jnp.array([jnp.inf, *times]))

        if not self.clocks and not self.switches:
            return carry._replace(event=jnp.asarray(jnp.inf))
        now = carry.event <= t * (1 + ROUNDING)
        progress, memory, event = when(now, jump, (carry.progress, carry.memory, carry.event))
        fresh = carry.fresh | now if self.solver_name != "ROS34PW2" else carry.fresh
        return carry._replace(progress=progress, memory=memory, event=event, fresh=fresh)

    def _due(self, memory: Memory, t: Array) -> Mapping[Clock, Array]:
        """Which clocks tick now. One that ticks at every event is known to, which spares its blocks a branch."""

        def divides(fast: Clock, slow: Clock) -> bool:
            ratio = slow.period / fast.period
            return fast.offset == slow.offset and abs(ratio - round(ratio)) < ROUNDING * ratio / 10

        return {
            clock: (not self.switches and all(divides(clock, other) for other in self.clocks))
            or tick_time(clock, k) <= t
            for clock, k in zip(self.clocks, memory.ticks, strict=True)
        }
