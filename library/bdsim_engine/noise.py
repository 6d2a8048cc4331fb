"""Random numbers on bdsim's engine: seeds for its noise blocks, and the blocks that draw their own."""

import copy
import zlib
from typing import Any

import bdsim
import numpy as np
from bdsim import blocks

from covey.engine.outcome import Failure

NOISE = blocks.Anoise_S, blocks.Mnoise_S


def seed_of(block: Any, path: str, seed: int) -> int:
    """A noise block's seed in a run. Under the seed 0, a block with its own draws as in bdsim's own run."""
    own = 2**128 + zlib.crc32(path.encode()) if block.seed is None else int(block.seed)
    return own + (seed << 160)


class Erratic(Failure):
    """A stall that comes from a block which is no function of the time, its inputs and its state."""

    def __str__(self) -> str:
        return (
            f"the run stalled at t = {self.time:.6g} s, as {self.block} gives other values each time that it "
            "is called: it draws random numbers, as np.random does, or keeps hidden state. No solver can "
            "follow that. Draw noise in a sampled block, such as ANOISE_S or one that asks for key"
        )


def is_erratic(block: bdsim.Block, t: float, state: Any) -> bool:
    """Whether calls with the block's latest inputs give different results."""

    def results() -> list[Any]:
        rates = [block.deriv_safe(t, block.inport_values, state)] if block.nstates else []
        return copy.deepcopy([*block.output_safe(t, block.inport_values, state), *rates])

    first = results()
    return any(  # a draw from few values may come up several times
        np.asarray(a).dtype.kind in "biuf" and not np.array_equal(a, b, equal_nan=True)
        for _ in range(20)
        for a, b in zip(first, results(), strict=True)
    )
