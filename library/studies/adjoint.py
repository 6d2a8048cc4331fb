"""The compiled loop, run backwards: the discrete adjoint of the steps that the solver took."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.engine import cache
from covey.engine.carry import Carry
from covey.engine.compiled import Runner
from covey.engine.driver import Driver
from covey.engine.identity import shapes_of
from covey.engine.kernel import ONCE, as_one_kernel, compile_at
from covey.engine.packing import packed
from covey.engine.program import Program, Variant
from covey.engine.settings import Settings

STRETCH_VALUES = 2**21  # of the carries that one call keeps
CHECKPOINT_VALUES = 2**24  # of those kept between calls, on each level of the recursion


def _moving(carry: Carry) -> Any:
    """What depends on the parameters. Step lengths do too, but the solution does not depend on them."""
    histories = {path: (h.starts, h.lengths, h.pieces, h.jumps) for path, h in carry.histories.items()}
    tally = carry.tally and (carry.tally.energy, carry.tally.peak)
    return carry.progress.t, carry.event, carry.x, carry.memory.states, carry.memory.held, histories, tally


def _with_moving(carry: Carry, moving: Any) -> Carry:
    t, event, x, states, held, pasts, sums = moving
    memory = carry.memory._replace(states=states, held=held)
    histories = {
        path: carry.histories[path]._replace(starts=starts, lengths=lengths, pieces=pieces, jumps=jumps)
        for path, (starts, lengths, pieces, jumps) in pasts.items()
    }
    tally = carry.tally and carry.tally._replace(energy=sums[0], peak=sums[1])
    return Carry(carry.progress._replace(t=t), x, memory, event, histories, tally, carry.stepper)


def _nudged(value: Any, number: int) -> Any:
    """Each entry a few parts in 1e10 larger, so that switches at one time each get their own slope."""

    def nudge(array: np.ndarray) -> np.ndarray:
        turns = (np.arange(array.size).reshape(array.shape) * np.sqrt(0.5) + (number + 1) * np.sqrt(3)) % 1
        return np.asarray(array * (1 + 1e-10 + 1e-9 * turns))

    return jax.tree.map(nudge, value)


class Stretch:
    """A fixed number of passes of the loop, each of which records at most one sample."""

    def __init__(
        self, program: Program, variant: Variant, first: Carry, shapes: Sequence[tuple[int, ...]]
    ) -> None:
        self.program, self.variant, self.shapes = program, variant, shapes
        self.size = sum(leaf.size for leaf in jax.tree.leaves(first))
        self.passes = int(np.clip(STRETCH_VALUES // self.size, 4, 256))

    def _driver(self, values: Mapping[str, Any], settings: Settings, carry: Carry) -> Driver:
        return self.program.stepping(values, settings, carry, self.variant)

    def _pass(self, driver: Driver, carry: Carry) -> tuple[Carry, list[Array]]:
        buffers: list[Array] = [jnp.zeros((1, *shape)) for shape in self.shapes]
        return driver.one_pass(carry, buffers, carry.progress.sample)

    def forward(self, values: Mapping[str, Any], settings: Settings, carry: Carry) -> tuple[Carry, Carry]:
        """The carry after the stretch, and the one before each of its passes."""
        driver = self._driver(values, settings, carry)

        def one(carry: Carry, _: None) -> tuple[Carry, Carry]:
            wanted = driver.wanted(carry.progress, carry.progress.sample)
            return jax.lax.cond(wanted, lambda: self._pass(driver, carry)[0], lambda: carry), carry

        return jax.lax.scan(one, carry, length=self.passes)

    def backward(
        self,
        free: Any,
        fixed: Any,
        settings: Settings,
        before: Carry,
        last: Carry,
        weights: Any,
        adjoint: Any,
    ) -> Any:
        """Takes the `adjoint` of the moving parts and the free parameters from the end to the start.

        `weights` are the metric's derivatives by the samples, from the stretch's first one on.
        """
        first = before.progress.sample[0]

        def one(state: tuple[Any, Any], carry: Carry) -> tuple[Any, None]:
            (moving, by_free), (passes, rejected, since) = state

            def through(free: Any, moving: Any) -> Any:
                after, sample = self._pass(
                    self._driver(fixed | free, settings, carry), _with_moving(carry, moving)
                )
                return _moving(after), sample

            def pull() -> Any:
                rows = [jax.lax.dynamic_index_in_dim(w, carry.progress.sample - first) for w in weights]
                more, earlier = jax.vjp(through, free, _moving(carry))[1]((moving, rows))
                return earlier, jax.tree.map(jnp.add, by_free, more)

            # A rejected step changed nothing, and may be full of NaN.
            acted = (passes > carry.progress.passes) & (~rejected | (since != carry.memory.since))
            return (jax.lax.cond(acted, pull, lambda: (moving, by_free)), marks(carry)), None

        def marks(carry: Carry) -> Any:
            return (
                carry.progress.passes,
                carry.stepper.rejected if carry.stepper else jnp.asarray(False),
                carry.memory.since,
            )

        return jax.lax.scan(one, (adjoint, marks(last)), before, reverse=True)[0][0]

    def to_start(self, free: Any, fixed: Any, settings: Settings, adjoint: Any) -> Any:
        """Adds what the parameters do through the initial equations."""
        pull = jax.vjp(lambda free: _moving(self.program.start(fixed | free, settings, self.variant)), free)[
            1
        ]
        return jax.tree.map(jnp.add, adjoint[1], pull(adjoint[0])[0])


class Adjoint:
    """Derivatives of a run's samples by the parameters at `paths`, in memory that grows as log T."""

    def __init__(self, runner: Runner, settings: Settings, paths: Sequence[str]) -> None:
        self.runner, self.settings = runner, settings
        self.free = {path: _nudged(runner.values[path], number) for number, path in enumerate(paths)}
        self.fixed = {path: value for path, value in runner.values.items() if path not in paths}
        self.values = self.fixed | self.free
        self.first = runner.machine.start(packed((self.values, settings)))._replace(
            stepper=runner.machine.stepper
        )
        self.stretch = Stretch(runner.program, runner.variant, self.first, runner.machine.shapes)
        key = "adjoint", tuple(paths), runner.key, runner.variant
        self.forward, self.backward, self.to_start = cache.remembered(
            key, lambda: cache.stored(key, self._compile)
        )

    def _compile(self) -> list[Any]:
        def kernel(function: Callable[..., Any], *args: Any) -> Any:
            return compile_at(jax.jit(lambda *args: as_one_kernel(function, *args)).lower(*args))

        carry = shapes_of(self.first)
        forward = kernel(self.stretch.forward, self.values, self.settings, carry)
        before, adjoint = shapes_of(forward.out_info[0][1]), (_moving(carry), self.free)
        weights = [np.zeros((self.stretch.passes, *shape)) for shape in self.runner.machine.shapes]
        backward = kernel(
            self.stretch.backward, self.free, self.fixed, self.settings, before, carry, weights, adjoint
        )
        to_start = jax.jit(self.stretch.to_start).lower(self.free, self.fixed, self.settings, adjoint)
        return [forward, backward, compile_at(to_start, ONCE)]

    def gradients(self, weights: Sequence[Sequence[np.ndarray]]) -> list[dict[str, Any]]:
        """For each set of `weights`, the derivative of Σ weights·samples."""
        carry = self.first
        zero = jax.tree.map(np.zeros_like, (_moving(carry), self.free))
        adjoints = self._reverse(carry, None, weights, [zero] * len(weights))
        return [
            jax.device_get(self.to_start(self.free, self.fixed, self.settings, adjoint))
            for adjoint in adjoints
        ]

    def _advance(self, carry: Carry) -> tuple[Carry, Carry]:
        return self.forward(self.values, self.settings, carry)[0]  # type: ignore[no-any-return]

    def _reverse(self, carry: Carry, stretches: int | None, weights: Any, adjoints: list[Any]) -> list[Any]:
        """Back over a number of stretches from `carry`, or over all that are left."""
        if stretches == 1:
            last, before = self._advance(carry)
            rows = slice(int(carry.progress.sample), int(carry.progress.sample) + self.stretch.passes)
            return [
                self.backward(
                    self.free, self.fixed, self.settings, before, last, self._window(own, rows), adjoint
                )[0]
                for own, adjoint in zip(weights, adjoints, strict=True)
            ]
        kept, stride, count, first = [], 1, 0, int(carry.progress.passes)
        # The run is over once a stretch has left passes unused.
        while count != stretches and int(carry.progress.passes) == first + count * self.stretch.passes:
            if count % stride == 0:
                kept.append(carry)
            if len(kept) > max(4, CHECKPOINT_VALUES // self.stretch.size):
                kept, stride = kept[::2], 2 * stride
            carry, count = self._advance(carry)[0], count + 1
        for index, checkpoint in reversed(list(enumerate(kept))):
            adjoints = self._reverse(checkpoint, min(stride, count - index * stride), weights, adjoints)
        return adjoints

    def _window(self, weights: Sequence[np.ndarray], rows: slice) -> list[np.ndarray]:
        windows = [np.zeros((self.stretch.passes, *shape)) for shape in self.runner.machine.shapes]
        for window, column in zip(windows, weights, strict=False):
            window[: len(column[rows])] = column[rows]
        return windows
