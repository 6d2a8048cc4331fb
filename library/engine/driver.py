"""The loop that runs a model: each pass handles the events that are due, then flows towards the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array, Clock
from covey.engine.settings import Settings
from covey.model.model import Arrays, Memory, Model, when
from covey.model.nodes import Source
from covey.model.timing import tick_time, ticks_with_all
from covey.solvers.choice import make_solver
from covey.solvers.ode import Derived, Layout, Ode, Solver, State
from covey.solvers.stepping import TOO_LARGE, Stepper, first_stepper, take_step

RUNNING, DIVERGED, STALLED = 0, 1, 2
ROUNDING = 1e-12  # times this close, relative to their size, are one


class Progress(NamedTuple):
    t: Array
    end: Array
    """The end of the run, which a STOP block may bring forward."""
    longest: Array
    """The longest step so far."""
    sample: Array
    """How many samples are recorded."""
    steps: Array
    """Attempted steps whose length the solver chose."""
    passes: Array
    """Of the loop, in the last call."""
    status: Array
    culprit: Array
    """The number of the block that failed, or that had the largest error in the last step."""


class Carry(NamedTuple):
    progress: Progress
    y: State
    peak: State
    """The largest size of each state so far. Tolerances are relative to it, so units do not matter."""
    memory: Memory
    event: Array
    """The time of the next tick or switch."""
    stepper: Stepper
    layout: Layout


def _select(condition: Array, new: Any, old: Any) -> Any:
    def choose(a: Any, b: Any) -> Any:
        return a if isinstance(a, Derived) else jnp.where(condition, a, b)

    return jax.tree.map(choose, new, old, is_leaf=lambda part: isinstance(part, Derived))


class Driver:
    """Builds the traced start and loop of one model."""

    def __init__(self, model: Model, settings: Settings, recorded: Sequence[Source], solver: str) -> None:
        self.model, self.settings, self.recorded, self.solver_name = model, settings, recorded, solver
        model.shown = [s for s in recorded if isinstance(s, tuple) and s[1] not in model.blocks[s[0]].outputs]
        model.rtol, model.atol = settings.rtol, settings.atol  # type: ignore[attr-defined]
        self.clocks = model.netlist.clocks
        self.switches = any(
            node.component.has("next_break") and not node.held for node in model.nodes.values()
        )
        self.ode: Ode

    @cached_property
    def solver(self) -> Solver:
        return make_solver(self.solver_name, self.ode)

    def initial(self) -> tuple[Arrays, Memory]:
        return self.model.start()[:2]

    def tick(self, t: Array, x: Arrays, memory: Memory, due: Mapping[Clock, Array]) -> Memory:
        return self.model.tick(t, x, self.model.tick_stock(t, x, memory, due), due)

    def start(self) -> Carry:
        x, memory = self.initial()
        memory = memory._replace(layers=self._layers(0.0, x, memory))
        layout = Layout(tuple((path, tuple(state.shape for state in states)) for path, states in x.items()))
        self.ode = Ode(self.model, layout)
        y, zero, count = self.ode.pack(x), jnp.zeros(()), jnp.zeros((), int)
        progress = Progress(
            zero, jnp.asarray(self.settings.end, float), zero, count, count, count, count, count
        )
        stepper = first_stepper(self.ode, self.solver.workspace(y, memory) if x else ())
        event = zero if self.clocks or self.switches else zero + jnp.inf
        return Carry(progress, y, self.ode.sizes(y), memory, event, stepper, layout)

    def resume(self, carry: Carry) -> None:
        """Prepare to go on from a carry that another trace made."""
        self.ode = Ode(self.model, carry.layout)

    def sample(self, t: Array, y: State, memory: Memory) -> list[Array]:
        """The recorded signals at time t, then 1 if a block asks to stop, or 2 if it does so at an event."""
        x = self.ode.unpack(y)
        needed = [s[0] for s in self.recorded if isinstance(s, tuple) and s not in self.model.shown]
        outputs = self.model.signals(t, x, memory, needed)
        values = [
            jnp.asarray(self.model.value(source, x, outputs, memory), float) for source in self.recorded
        ]
        halted = self.model.halted(t, x, memory)
        return values if halted is None else [*values, halted * (1.0 + (t <= memory.since))]

    def advance(self, carry: Carry, buffers: list[Array], budget: Array) -> tuple[Carry, list[Array]]:
        """Run until the buffers are full, `budget` passes are spent, or the run is over."""
        first = carry.progress.sample

        def going(state: tuple[Carry, list[Array]]) -> Array:
            progress, settings = state[0].progress, self.settings
            # A step whose samples would not fit is left for the next call, or it would be taken twice.
            reach = progress.sample + jnp.minimum(state[0].stepper.h, settings.max_step) / settings.dt
            room = (progress.sample == first) | (
                jnp.minimum(reach, settings.samples - 1) < first + len(buffers[0])
            )
            return room & (progress.passes < budget) & self.wanted(progress, progress.sample)

        carry = carry._replace(progress=carry.progress._replace(passes=jnp.zeros((), int)))
        return jax.lax.while_loop(going, lambda state: self.one_pass(*state, first), (carry, buffers))

    def wanted(self, progress: Progress, sample: Array) -> Array:
        in_time = sample * self.settings.dt <= progress.end * (1 + ROUNDING)
        return (progress.status == RUNNING) & (sample < self.settings.samples) & in_time

    def one_pass(self, carry: Carry, buffers: list[Array], first: Array) -> tuple[Carry, list[Array]]:
        """Events, one attempted step, and its samples. The buffers start at sample number `first`."""
        carry, jumped = self._handle_events(carry)
        before = carry.progress
        after, at = self._flow(carry, jumped)

        def covered(sample: Array) -> Array:
            # A sample at the end of the step waits for the events there.
            time = sample * self.settings.dt
            inside = (time < after.progress.t * (1 - ROUNDING)) | (time <= before.t * (1 + ROUNDING))
            return inside & ~after.stepper.rejected & self.wanted(before, sample)

        def record(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            sample, buffers = state
            time = jnp.maximum(sample * self.settings.dt, before.t)
            values = self.sample(time, at(time), carry.memory)
            write = jax.lax.dynamic_update_index_in_dim
            return sample + 1, [
                write(b, value, sample - first, 0) for b, value in zip(buffers, values, strict=True)
            ]

        def fits(state: tuple[Array, list[Array]]) -> Array:
            return covered(state[0]) & (state[0] - first < len(buffers[0]))

        state = before.sample, buffers
        if len(buffers[0]) == 1:  # without a loop, a pass can be differentiated backwards
            sample, buffers = when(fits(state), lambda: record(state), state)
        else:
            sample, buffers = jax.lax.while_loop(fits, record, state)
        # A step whose samples do not all fit is taken again in the next call, so buffers change no result.
        again = covered(sample)
        progress, stepper = _select(~again, (after.progress, after.stepper), (before, carry.stepper))
        kept = ~again & ~after.stepper.rejected
        y, peak, peaks = _select(kept, *((c.y, c.peak, c.memory.layers) for c in (after, carry)))
        return after._replace(
            progress=progress._replace(sample=sample, passes=before.passes + 1),
            y=y,
            peak=peak,
            memory=carry.memory._replace(layers=peaks),
            stepper=stepper,
        ), buffers

    def _flow(self, carry: Carry, jumped: Array) -> tuple[Carry, Callable[[Array], State]]:
        """The carry after one attempted step, and the state at any time within it."""
        progress, memory = carry.progress, carry.memory
        t, limit = progress.t, jnp.maximum(progress.t, jnp.minimum(carry.event, progress.end))
        if not self.ode.shapes:
            reached = jnp.where(progress.status == RUNNING, limit, t)
            return carry._replace(progress=progress._replace(t=reached)), lambda _: carry.y
        span, most = (t, limit), self.settings.max_step
        step = take_step(
            self.ode, self.solver, carry.stepper, span, most, carry.y, carry.peak, memory, jumped
        )
        x = self.ode.unpack(step.attempt.y)
        following = progress._replace(
            t=jnp.where(step.accepted, step.t, t),
            end=self._end(progress, step.t, x, memory, step.accepted, before=4 * ROUNDING),
            longest=jnp.maximum(progress.longest, step.accepted * (step.t - t)),
            steps=progress.steps + step.free,
            status=jnp.where(step.stuck, jnp.where(step.overflow, DIVERGED, STALLED), RUNNING),
            culprit=step.worst,
        )
        return carry._replace(
            progress=_select(progress.status == RUNNING, following, progress),
            y=step.attempt.y,
            peak=step.peak,
            memory=memory._replace(layers=self._layers(step.t, x, memory)),
            stepper=step.stepper,
        ), step.attempt.at

    def _layers(self, t: Array, x: Arrays, memory: Memory) -> dict[str, Array]:
        nodes = self.model.netlist.layered
        outputs = self.model.signals(t, x, memory, [path for node in nodes for path in node.upstream()])
        rtol, atol = self.settings.rtol, self.settings.atol
        sizes = {n.path: atol + rtol * jnp.abs(self.model.switching_input(n, outputs)) for n in nodes}
        return jax.lax.stop_gradient(jax.tree.map(jnp.maximum, memory.layers or sizes, sizes))

    def _end(
        self, progress: Progress, t: Array, x: Arrays, memory: Memory, reached: Array, before: float = 0.0
    ) -> Array:
        """The end of the run. A stop found after a step came `before` that step's end, and its sample."""
        halted = self.model.halted(t, x, memory)
        if halted is None:
            return progress.end
        return jnp.where(reached & halted, jnp.minimum(t * (1 - before), progress.end), progress.end)

    def _handle_events(self, carry: Carry) -> tuple[Carry, Array]:
        t, model = carry.progress.t, self.model
        after = t * (1 + ROUNDING)

        def jump() -> tuple[Progress, Memory, Array]:
            x, memory = self.ode.unpack(carry.y), carry.memory
            due = self._due(memory, after)
            # Sources switch first, however their times and those of the ticks have been rounded.
            memory = self.tick(t, x, memory._replace(since=after), due)
            progress = carry.progress._replace(end=self._end(carry.progress, t, x, memory, True))
            times = [
                tick_time(clock, k) for clock, k in zip(model.clocks.values(), memory.ticks, strict=True)
            ]
            times += [model.next_break(memory)] if self.switches else []
            for number, path in reversed(list(enumerate(model.nodes))):
                for state in memory.states.get(path, ()):
                    failed = ~(jnp.abs(state) <= TOO_LARGE).all()
                    progress = _select(failed, progress._replace(status=DIVERGED, culprit=number), progress)
            return progress, memory, jnp.min(jnp.array(times))

        if not self.clocks and not self.switches:
            return carry, False
        now = carry.event <= after
        progress, memory, event = when(now, jump, (carry.progress, carry.memory, carry.event))
        return carry._replace(progress=progress, memory=memory, event=event), now

    def _due(self, memory: Memory, t: Array) -> Mapping[Clock, Array]:
        """Which clocks tick now. Plain True for one that ticks at every event, which spares a branch."""
        return {
            clock: (not self.switches and ticks_with_all(clock, self.clocks))
            or tick_time(self.model.clocks[clock], k) <= t
            for clock, k in zip(self.clocks, memory.ticks, strict=True)
        }
