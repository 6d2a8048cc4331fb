"""The compiled engine's rules for sliding modes and for STOP, on bdsim's engine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import bdsim
import numpy as np
from bdsim import blocks

from covey.core.errors import ModelError
from covey.engine.settings import Settings


class Layers:
    """The boundary layers of SIGN and of our blocks, by the tolerances and the largest input so far."""

    def __init__(self, blocks: dict[str, Any], settings: Settings) -> None:
        self.blocks, self.rtol, self.atol = blocks, float(settings.rtol), float(settings.atol)
        self.widths: dict[str, Any] = dict.fromkeys(blocks, 0.0)
        self.widen()

    def install(self) -> None:
        for path, block in self.blocks.items():
            if hasattr(block, "adapter"):
                block.adapter.use_layers(self.widths)
            else:
                vars(block).update(output=partial(self._sign, path), start=lambda simstate: None)

    def widen(self) -> None:
        for path, block in self.blocks.items():
            width = self.atol + self.rtol * np.abs(block.inport_value(0))
            self.widths[path] = np.maximum(self.widths[path], width)

    def _sign(self, path: str, t: float, inputs: list[Any], x: Any) -> list[Any]:
        return [np.clip(inputs[0] / self.widths[path], -1.0, 1.0)]


class Stops:
    """Takes over from the STOP blocks, which bdsim asks only 200 times a run unless a state crosses."""

    def __init__(self, bd: bdsim.BlockDiagram, on_crossing: Callable[[float], None]) -> None:
        self.blocks: list[Any] = [block for block in bd.blocklist if type(block) is blocks.Stop]
        for block in self.blocks:
            vars(block).update(
                func=partial(_is_positive, block.func),  # SciPy would take a steady 0 for a crossing
                step=lambda t, inputs: None,
                event_handler=lambda t, *_: on_crossing(t),
            )

    def asked(self) -> bool:
        """Whether one of them is given a positive value, at the signals last evaluated."""
        return any(block.func(block.inport_value(0)) for block in self.blocks)


def _is_positive(function: Callable[[Any], Any] | None, value: Any) -> bool:
    metric = np.asarray(value if function is None else function(value))
    if metric.size != 1:
        raise ModelError(f"STOP: expected one number to stop on, got shape {metric.shape}")
    return bool(metric.item() > 0)
