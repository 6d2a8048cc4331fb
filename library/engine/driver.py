"""The loop that runs a model: each pass handles the events that are due, then flows towards the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array, Clock, Scalar
from covey.engine.carry import Carry, Progress, Status
from covey.engine.delays import ExactDelay, History
from covey.engine.settings import ROUNDING, Settings
from covey.engine.switches import Switches
from covey.engine.tally import ENERGY, Span, Tallied, Tally, tallied_in
from covey.model.model import Arrays, Memory, when
from covey.model.nodes import Source
from covey.model.timing import tick_time, ticks_with_all
from covey.solvers.layers import LayeredModel
from covey.solvers.method import Cached, Method
from covey.solvers.ode import Ode
from covey.solvers.stepping import TOO_LARGE, Limits, StepControl, Stepper

FIRST_STEP = 1e-4


def _select(condition: Array, new: Any, old: Any) -> Any:
    def choose(a: Any, b: Any) -> Any:
        return a if isinstance(a, Cached) else jnp.where(condition, a, b)

    return jax.tree.map(choose, new, old, is_leaf=lambda part: isinstance(part, Cached))


class Flow(NamedTuple):
    """One attempted step."""

    after: Carry
    accepted: Array
    at: Callable[[Array], Arrays]
    """The states at a time within it."""
    watched: dict[float, list[Array]]


class Driver:
    """Builds the traced start and loop of one model."""

    def __init__(self, model: LayeredModel, settings: Settings, recorded: Sequence[Source]) -> None:
        self.model, self.settings, self.recorded = model, settings, recorded
        signals = [s[:2] for s in recorded if isinstance(s, tuple)]
        model.shown = [s for s in signals if s[1] not in model.blocks[s[0]].outputs]
        self.tallied = tallied_in(recorded)
        model.watched = [self.tallied] if self.tallied and self.tallied not in model.shown else []
        self.delays = {
            path: jnp.ravel(b.delay) for path, b in model.blocks.items() if isinstance(b, ExactDelay)
        }
        self.clocks = model.netlist.clocks
        self.breaks = any(node.component.has("next_break") and not node.held for node in model.nodes.values())
        self.control: StepControl | None = None
        self.switches: Switches | None = None

    def use(self, ode: Ode, method: Method, carry: Carry) -> None:
        """Take the steps of a model with continuous states by this method."""
        settings, clocks = self.settings, self.model.clocks
        # A step reads a delay's history, so it cannot be longer than the delay.
        delays = [jnp.where(delay > 0, delay, jnp.inf).min() for delay in self.delays.values()]
        longest = jnp.array([settings.max_step, *delays]).min()
        period = jnp.asarray(clocks[min(clocks)].period if clocks else 0.0)
        limits = Limits(settings.rtol, settings.atol, longest, settings.dt, settings.end, period)
        memory = carry.memory._replace(histories=carry.histories)
        self.control = StepControl(ode, method, jax.lax.stop_gradient(limits), ode.pack(carry.x), memory)
        self.switches = Switches(self.control.tape)

    def first_stepper(self, carry: Carry) -> Stepper | None:
        if self.control is None:
            return None
        return self.control.first(self.control.ode.pack(carry.x), self.memory_of(carry))

    @property
    def has_switches(self) -> bool:
        """Whether there are events besides the ticks."""
        return bool(self.breaks or self.delays or self.switches)

    def initial(self) -> tuple[Arrays, Memory]:
        return self.model.start()[:2]

    def tick(self, t: Array, x: Arrays, memory: Memory, due: Mapping[Clock, Scalar]) -> Memory:
        return self.model.tick(t, x, self.model.tick_stock(t, x, memory, due), due)

    def start(self, growth: int = 1) -> Carry:
        """The run at t = 0, before the events there. Its delays get `growth` times the usual history."""
        (x, memory), model = self.initial(), self.model
        zero, count = jnp.zeros(()), jnp.zeros((), int)
        if x and (model.netlist.layered or model.searched):
            model.switching = {}
            model.flow(zero, x, memory)
            widths = {name: self.settings.rtol * jnp.abs(u) for name, u in model.switching.items()}
            memory = memory._replace(layers=jax.lax.stop_gradient(widths))
        outputs = model.start()[2] if self.delays else {}
        histories = {path: History.constant(outputs[path][0], growth) for path in self.delays}
        tally = None
        if self.tallied:
            nothing = jnp.zeros(jax.eval_shape(partial(self.signal, self.tallied), zero, x, memory).shape)
            tally = Tally(nothing, count, nothing)
        end, h = jnp.asarray(self.settings.end, float), jnp.asarray(FIRST_STEP, float)
        return Carry(Progress(zero, end, h, zero, *[count] * 6), x, memory, zero, histories, tally)

    def memory_of(self, carry: Carry) -> Memory:
        """What the equations get during the next step."""
        until = carry.event * (1 - ROUNDING) if self.switches or self.delays else None  # breaks go by `since`
        return carry.memory._replace(histories=carry.histories, until=until)

    def signal(self, source: Source, t: Array, x: Arrays, memory: Memory) -> Array:
        needed = [source[0]] if isinstance(source, tuple) and source not in self.model.shown else []
        outputs = self.model.signals(memory.within(t), x, memory, needed)
        return jnp.asarray(self.model.value(source, x, outputs, memory), float)

    def sample(self, t: Array, x: Arrays, memory: Memory) -> list[Array]:
        """The recorded signals at time t, then 1 if a block asks to stop, or 2 if it does so at an event."""
        sources = [tallied_in([source]) or source for source in self.recorded]
        needed = [s[0] for s in sources if isinstance(s, tuple) and s not in self.model.shown]
        outputs = self.model.signals(t, x, memory, needed)
        values: list[Array] = [
            jnp.asarray(self.model.value(source, x, outputs, memory), float) for source in sources
        ]
        halted = self.model.halted(t, x, memory)
        return values if halted is None else [*values, halted * (1.0 + (t <= memory.since))]

    def advance(self, carry: Carry, buffers: list[Array], budget: Array) -> tuple[Carry, list[Array]]:
        """Run until the buffers are full, `budget` passes are spent, or the run is over."""
        first = carry.progress.sample

        def going(state: tuple[Carry, list[Array]]) -> Array:
            progress, settings = state[0].progress, self.settings
            # A step whose samples would not fit is left for the next call, or it would be taken twice.
            length = jnp.minimum(jnp.minimum(progress.h, settings.max_step), state[0].event - progress.t)
            reach = jnp.minimum(progress.sample + length / settings.dt, settings.samples - 1)
            room = (progress.sample == first) | (reach < first + len(buffers[0]))
            return room & (progress.passes < budget) & self.wanted(progress, progress.sample)

        carry = carry._replace(progress=carry.progress._replace(passes=jnp.zeros((), int)))
        return jax.lax.while_loop(going, lambda state: self.one_pass(*state, first), (carry, buffers))

    def wanted(self, progress: Progress, sample: Array) -> Array:
        in_time = sample * self.settings.dt <= progress.end * (1 + ROUNDING)
        return (progress.status == Status.RUNNING) & (sample < self.settings.samples) & in_time

    def one_pass(self, carry: Carry, buffers: list[Array], first: Array) -> tuple[Carry, list[Array]]:
        """Events, one attempted step, and its samples. The buffers start at sample number `first`."""
        carry = self._handle_events(carry)
        before, memory, dt = carry.progress, self.memory_of(carry), self.settings.dt
        after, accepted, at, watched = self._flow(carry, memory)
        span = self._span(carry, after.progress.t, memory, at, watched)

        def covered(sample: Array) -> Array:
            # A sample at the end of the step waits for the events there.
            inside = (sample * dt < after.progress.t * (1 - ROUNDING)) | (
                sample * dt <= before.t * (1 + ROUNDING)
            )
            return inside & accepted & self.wanted(before, sample)

        def record(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            sample, buffers = state
            time = jnp.maximum(sample * dt, before.t)
            values = self.sample(sample * dt, at(time), memory)
            for index, source in enumerate(self.recorded):
                if isinstance(source, Tallied) and span:
                    peak = jnp.maximum(span.peak(sample), jnp.abs(values[index]))
                    values[index] = span.energy(time) if source.kind == ENERGY else peak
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
        x, layers = _select(~again, (after.x, after.memory.layers), (carry.x, memory.layers))
        tally = _select(kept := ~again & accepted, span and span.after(), carry.tally)
        progress = progress._replace(sample=sample, passes=before.passes + 1)
        following = Carry(progress, x, carry.memory._replace(layers=layers), carry.event, {}, tally, stepper)
        return self._remember(following, before.t, memory, at, kept), buffers

    def _flow(self, carry: Carry, memory: Memory) -> Flow:
        progress, is_running = carry.progress, carry.progress.status == Status.RUNNING
        t, limit = progress.t, jnp.maximum(progress.t, jnp.minimum(carry.event, progress.end))
        if not (control := self.control) or not carry.stepper:
            after = carry._replace(progress=progress._replace(t=jnp.where(is_running, limit, t)))
            return Flow(after, jnp.asarray(True), lambda _: carry.x, {})
        is_retaken = (progress.sample - 1) * self.settings.dt > t * (1 + ROUNDING)
        step = control.take(
            carry.stepper, t, progress.h, limit, control.ode.pack(carry.x), memory, is_retaken
        )
        x = control.ode.unpack(step.y)
        is_outvoted = (progress.patience > 0) & (step.stepper.counts.votes >= progress.patience)
        status = jnp.where(is_outvoted, Status.CHANGE_METHOD, Status.RUNNING)
        following = progress._replace(
            t=step.t,
            end=self._end(progress, step.t, x, memory, step.accepted, before=4 * ROUNDING),
            h=step.h,
            longest=jnp.maximum(progress.longest, step.t - t),
            steps=progress.steps + step.free,
            status=jnp.where(step.stuck, jnp.where(step.overflow, Status.DIVERGED, Status.STALLED), status),
            culprit=step.worst,
        )
        after = carry._replace(
            progress=_select(is_running, following, progress),
            x=x,
            memory=carry.memory._replace(layers=step.layers),
            stepper=step.stepper,
        )
        return Flow(after, step.accepted, lambda time: control.ode.unpack(step.at(time)), step.watched)

    def _span(
        self, carry: Carry, end: Array, memory: Memory, at: Callable[[Array], Arrays], watched: Any
    ) -> Span | None:
        """The tallied signal over the step, from the method's stages if it can give it."""
        if not (self.tallied and carry.tally):
            return None
        t, source = carry.progress.t, self.tallied
        values = {share: signals[0] for share, signals in watched.items() if signals}
        if not values:
            shares = 0.0, 0.5, 1.0
            signal = jax.jit(lambda time: self.signal(source, time, at(time), memory))
            values = {share: signal(t + share * (end - t)) for share in shares}
        return Span(carry.tally, t, end - t, values, self.settings.dt)

    def _remember(
        self, carry: Carry, t: Array, memory: Memory, at: Callable[[Array], Arrays], kept: Array
    ) -> Carry:
        """The carry with the step from t in the history of each delay."""
        histories, progress, event = {}, carry.progress, carry.event
        for path, delay in self.delays.items():
            source, old = self.model.nodes[path].sources["u"], memory.histories[path]
            histories[path] = new = old.extended(
                t,
                progress.t - t,
                lambda time, u=source: self.signal(u, time, at(time), memory),
                kept,
                memory.since >= t,
            )
            arrival = t + jnp.where(delay > 0, delay, jnp.inf).min()
            event = jnp.where(new.jump_count > old.jump_count, jnp.minimum(event, arrival), event)
            is_full = new.is_too_short(progress.t - delay.max()) & (progress.status == Status.RUNNING)
            progress = progress._replace(status=jnp.where(is_full, Status.HISTORY_FULL, progress.status))
        return carry._replace(progress=progress, event=event, histories=histories)

    def _end(
        self, progress: Progress, t: Array, x: Arrays, memory: Memory, reached: Scalar, before: float = 0.0
    ) -> Array:
        """The end of the run. A stop found after a step came `before` that step's end, and its sample."""
        halted = self.model.halted(t, x, memory)
        if halted is None:
            return progress.end
        return jnp.where(reached & halted, jnp.minimum(t * (1 - before), progress.end), progress.end)

    def _handle_events(self, carry: Carry) -> Carry:
        if not self.clocks and not self.has_switches:
            return carry._replace(event=jnp.asarray(jnp.inf, float))
        t, x, model = carry.progress.t, carry.x, self.model
        after = t + ROUNDING * jnp.maximum(t, ROUNDING * self.settings.dt)

        def jump() -> tuple[Progress, Memory, Array]:
            # Sources switch first, however their times and those of the ticks have been rounded.
            memory = carry.memory._replace(since=after, histories=carry.histories)
            memory = self.tick(t, x, memory, self._due(memory, after))
            progress = carry.progress._replace(end=self._end(carry.progress, t, x, memory, True))
            for number, path in reversed(list(enumerate(model.nodes))):
                for state in memory.states.get(path, ()):
                    failed = ~(jnp.abs(state) <= TOO_LARGE).all()
                    progress = _select(
                        failed,
                        progress._replace(status=jnp.asarray(Status.DIVERGED), culprit=jnp.asarray(number)),
                        progress,
                    )
            return progress, memory._replace(histories={}), self._next_event(x, memory, progress.end)

        progress, memory, event = when(
            carry.event <= after, jump, (carry.progress, carry.memory, carry.event)
        )
        return carry._replace(progress=progress, memory=memory, event=event)

    def _next_event(self, x: Arrays, memory: Memory, end: Array) -> Array:
        times = [
            tick_time(clock, k) for clock, k in zip(self.model.clocks.values(), memory.ticks, strict=True)
        ]
        times += [self.model.next_break(memory)] if self.breaks else []
        times += [
            memory.histories[path].next_jump(memory.since, delay) for path, delay in self.delays.items()
        ]
        event = jnp.min(jnp.array([*times, jnp.inf]))
        if not (self.switches and self.control):
            return event
        horizon = jnp.minimum(event * (1 - ROUNDING), end * (1 + ROUNDING))
        switch = self.switches.next_after(self.control.ode.pack(x), memory, horizon, self.settings.dt)
        return jnp.where(switch < event, switch, event)

    def _due(self, memory: Memory, t: Array) -> Mapping[Clock, Scalar]:
        """Which clocks tick now. Plain True for one that ticks at every event, which spares a branch."""
        return {
            clock: (not self.has_switches and ticks_with_all(clock, self.clocks))
            or tick_time(self.model.clocks[clock], k) <= t
            for clock, k in zip(self.clocks, memory.ticks, strict=True)
        }
