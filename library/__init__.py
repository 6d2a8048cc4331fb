"""Block diagrams for multi-agent control, on a compiled engine."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `covey --help` waits for neither JAX nor bdsim.
_HOMES = {
    "block": ("ContinuousBlock", "FunctionBlock", "SampledBlock", "SourceBlock"),
    "comparison": ("compare",),
    "component": ("Every", "Port"),
    "diagram": ("Diagram",),
    "errors": ("ModelError", "SimulationError", "SlowEngineWarning"),
    "graph": ("Graph",),
    "parameters": ("expression", "option", "outer", "parameter"),
    "plant": ("AgentsBlock", "PlantBlock"),
    "rank_one": ("RankOne",),
    "simulation": ("simulate",),
    "storage": ("export", "load", "save"),
    "studies": ("gradient", "sweep", "tune"),
    "subsystem": ("Subsystem",),
    "tables": ("Table",),
    "wiring": ("Same",),
}
_MODULES = ("analysis", "blocks", "diagrams", "drawing", "metrics", "plots", "shapes")
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])

if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

if TYPE_CHECKING:
    from covey.block import ContinuousBlock, FunctionBlock, SampledBlock, SourceBlock
    from covey.comparison import compare
    from covey.component import Every, Port
    from covey.diagram import Diagram
    from covey.errors import ModelError, SimulationError, SlowEngineWarning
    from covey.graph import Graph
    from covey.parameters import expression, option, outer, parameter
    from covey.plant import AgentsBlock, PlantBlock
    from covey.rank_one import RankOne
    from covey.simulation import simulate
    from covey.storage import export, load, save
    from covey.studies import gradient, sweep, tune
    from covey.subsystem import Subsystem
    from covey.tables import Table
    from covey.wiring import Same


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"covey.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"covey.{module}"), name)
    raise AttributeError(f"module 'covey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
