"""Runs a small sampled diagram for a batch of seeds at once, which share all that is not random."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax

from covey.core.component import Array, Clock, Scalar
from covey.engine import cache
from covey.engine.compiled import Runner
from covey.engine.driver import Driver
from covey.engine.program import Program
from covey.engine.settings import Settings
from covey.model.model import Arrays, Memory
from covey.model.nodes import Source

BATCH_SIZE = 64
LARGEST_STATE = 500  # a larger diagram fills the processor's vector registers without a batch
PER_SEED: Any = Memory(0, 0, None, None, None, None)  # type: ignore[arg-type]


def suits_batches(runner: Runner) -> bool:
    """Whether all seeds do the same work at the same times.

    A batch would compute both sides of each branch, so a program with branches does not suit.
    """
    program, nodes = runner.program, runner.program.netlist.nodes.values()
    if runner.machine.size > LARGEST_STATE or any(node.flows or node.component.has("halt") for node in nodes):
        return False
    key = "batch", runner.key
    return cache.remembered(key, lambda: not program.operations(runner.values) & {"cond", "while"})


class BatchDriver(Driver):
    """A driver that maps the blocks' equations over the seeds, and runs the clocks once for all."""

    keys: dict[str, jax.Array]

    def _each_seed(self, function: Callable[..., Any], out_axes: Any, *memory: Memory) -> Any:
        def one(seed: Array, keys: dict[str, jax.Array], *memory: Memory) -> Any:
            self.model.keys = keys
            return function(*memory)

        axes = (0, 0, *[PER_SEED] * len(memory))
        return jax.vmap(one, axes, out_axes)(self.settings.seed, self.keys, *memory)

    def initial(self) -> tuple[Arrays, Memory]:
        return self._each_seed(super().initial, (None, PER_SEED))  # type: ignore[no-any-return]

    def tick(self, t: Array, x: Arrays, memory: Memory, due: Mapping[Clock, Scalar]) -> Memory:
        return self._each_seed(lambda own: Driver.tick(self, t, x, own, due), PER_SEED, memory)  # type: ignore[no-any-return]

    def signal(self, source: Source, t: Array, x: Arrays, memory: Memory) -> Array:
        return self._each_seed(lambda own: Driver.signal(self, source, t, x, own), 0, memory)  # type: ignore[no-any-return]

    def sample(self, t: Array, x: Arrays, memory: Memory) -> list[Array]:
        return self._each_seed(lambda own: Driver.sample(self, t, x, own), 0, memory)  # type: ignore[no-any-return]


class BatchProgram(Program):
    """A program whose settings hold `BATCH_SIZE` seeds. Its samples have an axis for them after time."""

    def driver(self, values: Mapping[str, Any], settings: Settings) -> Driver:
        driver = BatchDriver(self.model(values), settings, self.recorded)
        driver.keys = jax.vmap(lambda seed: self.model(values, seed).keys)(settings.seed)
        return driver
