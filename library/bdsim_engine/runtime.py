"""The upper-case block factories, such as `bd.GAIN(2)`, without bdsim's discovery."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import bdsim
import bdsim.blocks


@functools.cache
def _block_classes() -> dict[str, type]:
    modules = bdsim.blocks, importlib.import_module("covey.blocks")
    found = {
        name: value for module in modules for name, value in vars(module).items() if isinstance(value, type)
    }
    return {name.upper(): cls for name, cls in found.items() if issubclass(cls, bdsim.Block)}


class FactoryDiagram(bdsim.BlockDiagram):
    """A bdsim diagram that needs no `BDSim`, whose first use would fix the block library for the process."""

    def __getattribute__(self, name: str) -> Any:
        if name.isupper() and name in _block_classes():
            factory: Callable[..., Any] = functools.partial(_block_classes()[name], bd=self)
            return factory
        return super().__getattribute__(name)

    @property
    def runtime(self) -> Runtime:
        return quiet_runtime()

    @runtime.setter
    def runtime(self, value: Any) -> None:
        """bdsim sets this. Ours is shared and not stored, so that diagrams pickle."""


class Runtime(bdsim.BDSim):
    """A `BDSim` whose diagrams have the block factories without bdsim's discovery."""

    def blockdiagram(self, name: str | None = None) -> FactoryDiagram:
        return FactoryDiagram(name)


@functools.cache
def quiet_runtime() -> Runtime:
    """The one runtime that all runs share. It prints nothing and opens no windows."""
    return Runtime(load=False, sysargs=False, quiet=True, progress=False, graphics=False, banner=False)
