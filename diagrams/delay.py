"""A transport delay, with a history sized to it."""

import math
from typing import Any

import numpy as np

from covey import blocks
from covey.component import Array, seconds
from covey.diagram import Diagram
from covey.errors import ModelError
from covey.parameters import Expression, option, outer, parameter
from covey.subsystem import Subsystem

SAMPLES = 16  # at least, within the shortest delay
COARSEST = 0.01
MOST_SAMPLES = 2**16


class Delaying(Subsystem):
    """A subsystem with a parameter `delay`, from whose value its history takes a clock and a length."""

    delay: Array
    resolution: float | None = option(
        None,
        "the time between the history's samples; by default fine enough for the delay",
        unit="s",
        convert=seconds,
    )
    max_delay: float | None = option(
        None, "the longest delay that the history must serve", unit="s", convert=seconds
    )

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        if name == "delay":
            self._build()

    def _build(self) -> None:
        vars(self)["delays"] = self.delay  # `build` sees only a reference
        super()._build()

    def add_delay(
        self, bd: Diagram, name: str, source: str, delay: Any, interval: float | None = None
    ) -> None:
        """Wire `source`, delayed, as `name`. With an `interval` it is a stream of samples, which stay apart."""
        given = vars(self)["delays"]
        if isinstance(given, Expression) and not (self.max_delay and (interval or self.resolution)):
            raise ModelError(
                f"{self.title}: a delay that is bound to a parameter needs max_delay and resolution"
            )
        delays = np.array([] if isinstance(given, Expression) else given)
        shortest = delays.min(where=delays > 0, initial=SAMPLES * COARSEST)
        step = (
            interval or self.resolution or COARSEST / 2 ** math.ceil(math.log2(SAMPLES * COARSEST / shortest))
        )
        samples = max(self.max_delay or 0, delays.max(initial=0)) / step
        if samples > MOST_SAMPLES - 2:
            raise ModelError(
                f"{self.title}: the longest delay spans {samples:.0f} samples of {step:g} s, but a history holds "
                f"{MOST_SAMPLES} at most. Round the shortest delays to zero, or give a coarser resolution"
            )
        length = 2 ** math.ceil(math.log2(max(samples, 2 * SAMPLES - 2) + 2))  # so that few changes recompile
        history = f"{name}_history"
        bd.add(history, blocks.History(delay, length, smooth=not interval, clock=step), u=source)
        wires = {port: f"{history}.{port}" for port in ("window", "due", "step")}
        if interval:
            bd.add(name, blocks.Arrival(delay, interval), **wires)
        else:
            bd.add(name, blocks.Interpolation(delay), u=source, **wires)


class Delay(Delaying):
    """y(t) = u(t − delay) for a continuous signal, which before t = 0 was as at t = 0."""

    inputs = {"u": "any continuous signal"}
    outputs = {"y": "the delayed signal"}
    delay: Array = parameter(description="a number, or one per agent", unit="s", per_agent=True, at_least=0)

    def build(self, bd: Diagram) -> None:
        self.add_delay(bd, "delayed", "u", outer("delay"))
        bd.connect("delayed", "y")
