"""A transport delay, with a history sized to it."""

import math
from typing import Any

import numpy as np

from covey import blocks
from covey.blocks.delays import WINDOW
from covey.core.component import Array, seconds
from covey.core.errors import ModelError
from covey.core.parameters import Expression, option, parameter
from covey.modeling.diagram import Diagram
from covey.modeling.subsystem import Subsystem

SAMPLES = 16  # at least, within the shortest delay
COARSEST = 0.01
MOST_SAMPLES = 2**16


class Delaying(Subsystem):
    """A subsystem with a parameter `delay`, from whose value its history takes a clock and a length."""

    delay: Array
    resolution: float | None = option(
        None, "the time between the history's samples; by default set by the delay", unit="s", convert=seconds
    )
    max_delay: float | None = option(
        None, "the longest delay that the history must serve", unit="s", convert=seconds
    )

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        if name == "delay":
            self._build()

    def _build(self) -> None:
        vars(self)["given_delay"] = self.delay  # `build` sees only a reference
        super()._build()

    def _history(self, step: float | None) -> tuple[float, int]:
        """Its period and its length. Both go in powers of two, so that few changes of the delay recompile."""
        delays = vars(self)["given_delay"]
        if isinstance(delays, Expression):
            if not (self.max_delay and step):
                raise ModelError(f"{self.title}: a delay bound to a parameter needs max_delay and resolution")
            delays = np.zeros(1)
        shortest = delays.min(where=delays > 0, initial=SAMPLES * COARSEST)
        step = step or COARSEST / 2 ** math.ceil(math.log2(SAMPLES * COARSEST / shortest))
        samples = max(self.max_delay or 0, delays.max(initial=0)) / step
        if samples > MOST_SAMPLES - 2:
            raise ModelError(
                f"{self.title}: the longest delay spans {samples:.0f} samples of {step:g} s, but a history "
                f"holds {MOST_SAMPLES} at most. Make the shortest delays zero, or sample less often"
            )
        return step, max(4 * SAMPLES, 2 ** math.ceil(math.log2(samples + 2)))

    def add_delay(self, bd: Diagram, name: str, source: str, delay: Any, interval: float | None) -> None:
        """Wire `source`, delayed, as `name`. With an `interval` it is a stream of samples, which are held."""
        step, length = self._history(interval or self.resolution)
        bd.add(f"{name}_history", blocks.History(delay, length, smooth=not interval, clock=step), u=source)
        wires = {port: f"{name}_history.{port}" for port in WINDOW}
        if interval:
            bd.add(name, blocks.Arrival(delay, interval), **wires)
        else:
            bd.add(name, blocks.Interpolation(delay), u=source, **wires)


class Delay(Delaying):
    """y(t) = u(t − delay), where before t = 0 u was as at t = 0.

    A continuous u is interpolated. For a sampled one give its `interval`, and the steps stay sharp.
    """

    inputs = {"u": "any signal"}
    outputs = {"y": "the delayed signal"}
    delay: Array = parameter(description="a number, or one per agent", unit="s", per_agent=True, at_least=0)
    interval: float | None = option(None, "the period at which u is sampled", unit="s", convert=seconds)

    def build(self, bd: Diagram) -> None:
        self.add_delay(bd, "delayed", "u", self.delay, self.interval)
        bd.connect("delayed", "y")
