"""The base classes of all blocks. Each is a real bdsim block, whose equations are written once."""

from __future__ import annotations

from typing import Any

import bdsim
import numpy as np

from covey.bdsim_engine.adapter import BlockAdapter
from covey.core.errors import ModelError
from covey.model.nodes import Node
from covey.modeling.part import Part


class Block(Part):
    """A leaf block.

    Declare `inputs`, `outputs`, `states` and parameters, then write equations in `jax.numpy`.
    An equation is given what it asks for by argument name: any state or input, the time `t`,
    the sample number `k`, a random `key`, or all `inputs` as a list.
    """

    adapter: BlockAdapter = None  # type: ignore[assignment]
    node: Node = None  # type: ignore[assignment]

    def _name_ports(self) -> None:
        super()._name_ports()
        if not self.has("observe") and not self.has("sample"):
            for name in self.outputs.keys() - self.states:
                raise ModelError(
                    f"{self.title}: its output {name!r} is no state, so it needs a method 'observe'"
                )

    def check(self) -> None:
        # bdsim checks the blocks in turn before it counts their states, so the first one sizes them all.
        if self is next(block for block in self.bd.blocklist if isinstance(block, Block)):
            BlockAdapter(self.bd, self.adapter).install()

    @property
    def feedthrough(self) -> bool:
        return not self.node.held and bool(self.reads("observe"))

    @property
    def sources(self) -> list[bdsim.Block]:
        """The blocks that bdsim must evaluate first: only those that the outputs depend on."""
        read = self.reads("observe")
        return [source for port, source in zip(self.inputs, super().sources, strict=True) if port in read]

    def getstate0(self) -> np.ndarray:
        return self.adapter.state0(self.node)

    def start(self, simstate: Any) -> None:
        self.adapter.start(simstate)

    def output(self, t: float, u: list[Any], x: np.ndarray) -> list[Any]:
        return self.adapter.output(self.node, t, u, x)


class SourceBlock(Block):
    """A block without inputs or states. Write `observe(self, t)`.

    One that switches picks its branch by `since`, a time just after the last event, and says
    in `next_break(self, since)` when it switches next. The solver then stops there exactly.
    """

    _kind = "source"


class FunctionBlock(Block):
    """A block without states. Write `observe`, which gives the outputs from the inputs."""

    _kind = "function"


class ContinuousBlock(Block):
    """A block whose states flow. Write `initial`, `derivative` and `observe`.

    `initial` may ask for inputs, which it gets at t = 0. Without `observe`, each output is the
    state of the same name. Set `slow = True` if the states are never stiff.
    """

    _kind = "continuous"

    def deriv(self, t: float, u: list[Any], x: np.ndarray) -> np.ndarray:
        return self.adapter.deriv(self.node, t, u, x)


class SampledBlock(Block):
    """A block that acts when its clock ticks, and holds its outputs in between.

    At sample k it gives y[k] = `observe`(x[k], u[k]) and x[k + 1] = `update`(x[k], u[k]), from
    x[0] = `initial`. Where the two share work, write `sample`, which returns (y[k], x[k + 1]).
    """

    _kind = "sampled"
    always_sampled = True
