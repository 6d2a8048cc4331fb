"""Block diagrams for multi-agent control, on a compiled engine."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `covey --help` waits for neither JAX nor bdsim.
_HOMES = {
    "modeling.block": ("ContinuousBlock", "FunctionBlock", "SampledBlock", "SourceBlock"),
    "studies.comparison": ("compare",),
    "core.component": ("Every", "Port"),
    "modeling.diagram": ("Diagram",),
    "core.equivalents": ("Slope",),
    "core.errors": ("ModelError", "SimulationError", "SlowEngineWarning"),
    "graph.graph": ("Graph",),
    "core.parameters": ("expression", "option", "outer", "parameter"),
    "modeling.plant": ("AgentsBlock", "PlantBlock"),
    "core.rank_one": ("RankOne",),
    "simulation": ("simulate",),
    "results.storage": ("export", "save"),
    "results.loading": ("load",),
    "studies": ("gradient", "sweep", "tune"),
    "modeling.subsystem": ("Subsystem",),
    "results.tables": ("Table",),
    "hierarchy.wiring": ("Same",),
}
_MODULES = ("analysis", "blocks", "diagrams", "drawing", "metrics", "plots", "shapes")
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])

if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

if TYPE_CHECKING:
    from covey.core.component import Every, Port
    from covey.core.equivalents import Slope
    from covey.core.errors import ModelError, SimulationError, SlowEngineWarning
    from covey.core.parameters import expression, option, outer, parameter
    from covey.core.rank_one import RankOne
    from covey.graph.graph import Graph
    from covey.hierarchy.wiring import Same
    from covey.modeling.block import ContinuousBlock, FunctionBlock, SampledBlock, SourceBlock
    from covey.modeling.diagram import Diagram
    from covey.modeling.plant import AgentsBlock, PlantBlock
    from covey.modeling.subsystem import Subsystem
    from covey.results.loading import load
    from covey.results.storage import export, save
    from covey.results.tables import Table
    from covey.simulation import simulate
    from covey.studies import gradient, sweep, tune
    from covey.studies.comparison import compare


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"covey.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"covey.{module}"), name)
    raise AttributeError(f"module 'covey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
