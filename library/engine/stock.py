"""bdsim's own blocks as components."""

from __future__ import annotations

from typing import Any

import bdsim
import numpy as np

from covey.component import Array, Component
from covey.wiring import ports


class Stock(Component):
    """Stands for `block`, one of bdsim's own. Its equations take all inputs as the list `inputs`."""

    stock = True

    def __init__(self, block: bdsim.Block, **settings: Any) -> None:
        super().__init__(**settings)
        self.block = block
        self.inputs = dict.fromkeys(ports(block, "inputs"), "")
        self.outputs = dict.fromkeys(ports(block, "outputs"), "")
        self.states = {"x": "state"} if block.hasstate else {}

    @property
    def title(self) -> str:
        return str(self.block.type).upper()

    def reads(self, *equations: str) -> list[str]:
        instant = not self.block.hasstate or getattr(self.block, "feedthrough", False)
        return super().reads(*(name for name in equations if instant or name != "observe"))


class Opaque(Stock):
    """Any bdsim block, run through its own methods. `reason` says why it cannot be compiled."""

    def __init__(self, block: bdsim.Block, reason: str = "") -> None:
        super().__init__(block)
        self.reason = reason

    def initial(self) -> Array:
        return np.array(self.block.getstate0(), float)

    def observe(self, t: float, inputs: list[Any], x: Array = None) -> tuple[Any, ...]:
        return tuple(self.block.output(t, inputs, x)) if self.outputs else ()


def lower(block: bdsim.Block) -> Stock:
    """The component that the compiled engine runs for a bdsim block."""
    return Opaque(block, "it has no compiled form")
