"""Runs a small sampled diagram for many seeds at once. They share its clocks and what is not random."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax

from covey.core.component import Array, Clock
from covey.engine import cache
from covey.engine.compiled import Runner
from covey.engine.driver import Driver
from covey.engine.program import Program
from covey.engine.settings import Settings
from covey.model.model import Arrays, Memory
from covey.solvers.ode import State

LANES = 64
LARGEST_STATE = 500  # a larger diagram fills the lanes by itself
PER_SEED: Any = Memory(0, 0, None, None, None)  # type: ignore[arg-type]


def suits_lanes(runner: Runner) -> bool:
    """Whether all seeds do the same work at the same times. Lanes would take both sides of each branch."""
    program, nodes = runner.program, runner.program.netlist.nodes.values()
    if runner.machine.size > LARGEST_STATE or any(node.flows or node.component.has("halt") for node in nodes):
        return False
    key = "lanes", runner.key
    return cache.remembered(key, lambda: not program.operations(runner.values) & {"cond", "while"})


class LaneDriver(Driver):
    """The clocks are shared; only the blocks' equations are mapped over the seeds."""

    keys: dict[str, Array]

    def _each_seed(self, function: Callable[..., Any], out_axes: Any, *memory: Memory) -> Any:
        def one(seed: Array, keys: dict[str, Array], *memory: Memory) -> Any:
            self.model.keys = keys
            return function(*memory)

        axes = (0, 0, *[PER_SEED] * len(memory))
        return jax.vmap(one, axes, out_axes)(self.settings.seed, self.keys, *memory)

    def initial(self) -> tuple[Arrays, Memory]:
        return self._each_seed(super().initial, (None, PER_SEED))  # type: ignore[no-any-return]

    def tick(self, t: Array, x: Arrays, memory: Memory, due: Mapping[Clock, Array]) -> Memory:
        return self._each_seed(lambda own: Driver.tick(self, t, x, own, due), PER_SEED, memory)  # type: ignore[no-any-return]

    def sample(self, t: Array, y: State, memory: Memory) -> list[Array]:
        return self._each_seed(lambda own: Driver.sample(self, t, y, own), 0, memory)  # type: ignore[no-any-return]


class LaneProgram(Program):
    """Its settings have `LANES` seeds, and its samples an axis for them after time."""

    def driver(self, values: Mapping[str, Any], settings: Settings) -> Driver:
        driver = LaneDriver(self.model(values), settings, self.recorded, self.solver)
        driver.keys = jax.vmap(lambda seed: self.model(values, seed).keys)(settings.seed)
        return driver
