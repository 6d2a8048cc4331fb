"""Block diagrams for multi-agent control, on a compiled engine."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `covey --help` waits for neither JAX nor bdsim.
_HOMES = {
    "block": ("ContinuousBlock", "FunctionBlock", "SampledBlock", "SourceBlock"),
    "component": ("Every", "Port"),
    "comparison": ("compare",),
    "diagram": ("Diagram",),
    "storage": ("export", "load", "save"),
    "studies": ("gradient", "sweep", "tune"),
    "errors": ("ModelError", "SimulationError", "SlowEngineWarning"),
    "graph": ("Graph",),
    "parameters": ("expression", "option", "outer", "parameter"),
    "plant": ("PlantBlock",),
    "simulation": ("simulate",),
    "subsystem": ("Subsystem",),
    "tables": ("Table",),
    "wiring": ("Same",),
}
_MODULES = ("analysis", "blocks", "diagrams", "drawing", "metrics", "plots", "shapes")
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])  # noqa: PLE0605

if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

if TYPE_CHECKING:
    from covey.block import ContinuousBlock as ContinuousBlock
    from covey.block import FunctionBlock as FunctionBlock
    from covey.block import SampledBlock as SampledBlock
    from covey.block import SourceBlock as SourceBlock
    from covey.component import Every as Every
    from covey.component import Port as Port
    from covey.diagram import Diagram as Diagram
    from covey.errors import ModelError as ModelError
    from covey.errors import SimulationError as SimulationError
    from covey.errors import SlowEngineWarning as SlowEngineWarning
    from covey.graph import Graph as Graph
    from covey.parameters import expression as expression
    from covey.parameters import option as option
    from covey.parameters import outer as outer
    from covey.parameters import parameter as parameter
    from covey.plant import PlantBlock as PlantBlock
    from covey.simulation import simulate as simulate
    from covey.subsystem import Subsystem as Subsystem
    from covey.wiring import Same as Same


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"covey.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"covey.{module}"), name)
    raise AttributeError(f"module 'covey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
