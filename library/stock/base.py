"""What all stand-ins for bdsim's own blocks share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import bdsim
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component
from covey.core.errors import NotCompilable
from covey.core.parameters import REQUIRED, parameter


def number(description: str, default: Any = REQUIRED) -> Any:
    """Declare a parameter that is read from the block's attribute of the same name."""
    return parameter(default, description, finite=False)


def port_names(block: bdsim.Block, kind: str) -> list[str]:
    """The names of a block's "inputs" or "outputs". Unnamed ports go by their number."""
    count, name = (block.nin, block.inport_name) if kind == "inputs" else (block.nout, block.outport_name)
    return [name(index).strip("[]") for index in range(count)]


def is_real(value: Any) -> bool:
    """Whether NumPy's arithmetic on `value` is that of a plain array. That of np.matrix is not."""
    if isinstance(value, (float, int)):
        return True
    if type(value) is np.ndarray or isinstance(value, (np.generic, jax.Array)):
        return value.dtype.kind in "biuf"
    return isinstance(value, list | tuple) and all(map(is_real, value))


class Stock(Component):
    """Stands for `block`, one of bdsim's own. Its equations take all inputs as the list `inputs`.

    A setting that is not given is the block's attribute of the same name. The constructor raises
    NotCompilable, with the reason, if the block is set up in a way that the equations do not cover.
    """

    stock = True

    def __init__(self, block: bdsim.Block, **settings: Any) -> None:
        self.block_name, self.block_type = block.name, block.type
        self.settings = {
            name: self._checked(name, settings[name] if name in settings else getattr(block, name))
            for name in self.declared
        }
        self.inputs = dict.fromkeys(port_names(block, "inputs"), "")
        self.outputs = dict.fromkeys(port_names(block, "outputs"), "")
        self.states = {"x": "state"} if block.hasstate else {}
        self.has_feedthrough = not self.states or getattr(block, "feedthrough", False)

    def _checked(self, name: str, value: Any) -> Any:
        if value is None or not self.declared[name].traced:
            return value
        if not is_real(value):
            raise NotCompilable(f"its {name} is a {type(value).__name__}, not real numbers")
        array = np.array(value, float)
        # This runs for each block in each run, so the full check is kept for wording the error.
        if any(map(math.isnan, array.flat)) if array.size < 20 else np.isnan(array).any():
            self.declared[name].clean(array, f"{self.block_name}.{name}")
        return array

    @property
    def title(self) -> str:
        return str(self.block_type).upper()

    def reads(self, *equations: str) -> list[str]:
        for name in equations:
            if (self.has_feedthrough or name != "observe") and "inputs" in self.arguments(name):
                return list(self.inputs)
        return []

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a user's function. Whatever it cannot do on traced signals is left to bdsim's engine."""
        where = f"{self.context.path} ({self.title})"
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            raise NotCompilable(
                f"{where} uses NumPy, branches on a signal or fails ({type(error).__name__}); "
                "jax.numpy would compile"
            ) from error
        values = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(value, list | tuple) or not is_real(value) for value in values):
            raise NotCompilable(f"{where} gives a signal that is not made of real numbers")
        return result


class Opaque(Stock):
    """Any bdsim block, run through its own methods. Only this stand-in keeps its block."""

    def __init__(self, block: bdsim.Block, reason: str = "bdsim's engine was chosen") -> None:
        super().__init__(block)
        self.block, self.opaque = block, reason

    def arguments(self, equation: str) -> tuple[str, ...]:
        return tuple(name for name in super().arguments(equation) if name != "x" or self.states)

    def initial(self) -> Array:
        return np.array(self.block.getstate0(), float)

    def observe(self, t: float, inputs: list[Any], x: Array | None = None) -> tuple[Any, ...]:
        return tuple(self.block.output(t, inputs or [None] * len(self.inputs), x)) if self.outputs else ()


def limited(value: Array, low: Array, high: Array) -> Array:
    """`value` within those of its limits that are not None."""
    return value if low is None and high is None else jnp.clip(value, low, high)
