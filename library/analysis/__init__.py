"""Will these gains work on this graph and this plant, and by what margin?"""

import importlib
from typing import TYPE_CHECKING, Any

from covey.analysis.checking import Check, check
from covey.analysis.design import RiseDesign, rise_gains
from covey.analysis.gains import Infeasible, LqrDesign, ModeGains, cooperative_lqr, mean_square_gains
from covey.analysis.graphs import GraphFacts, graph_facts, spectrum
from covey.analysis.moments import mean_square_radius
from covey.analysis.operating import NoEquilibriumWarning, OperatingPoint, trim
from covey.analysis.period import longest_period
from covey.analysis.platoon import StringStability, string_stability
from covey.analysis.refusals import NotTimeInvariant, TooLarge, TrimFailed, Undecided
from covey.analysis.report import Condition, Report
from covey.analysis.rise import RiseConditions, rise_conditions
from covey.analysis.robustness import Margins, margins
from covey.analysis.switching import MeanSquare, mean_square
from covey.analysis.verdicts import Stability, poles, stability

if TYPE_CHECKING:
    from covey.analysis.linearization import Linearization, linearize
    from covey.analysis.regions import stable_gains, stable_region

__all__ = [
    "Check",
    "Condition",
    "GraphFacts",
    "Infeasible",
    "Linearization",
    "LqrDesign",
    "Margins",
    "MeanSquare",
    "ModeGains",
    "NoEquilibriumWarning",
    "NotTimeInvariant",
    "OperatingPoint",
    "Report",
    "RiseConditions",
    "RiseDesign",
    "Stability",
    "StringStability",
    "TooLarge",
    "TrimFailed",
    "Undecided",
    "check",
    "cooperative_lqr",
    "graph_facts",
    "linearize",
    "longest_period",
    "margins",
    "mean_square",
    "mean_square_gains",
    "mean_square_radius",
    "poles",
    "rise_conditions",
    "rise_gains",
    "spectrum",
    "stability",
    "stable_gains",
    "stable_region",
    "string_stability",
    "trim",
]

# These need python-control or Matplotlib, which `check` should not wait for.
_LATER = {
    "Linearization": "linearization",
    "linearize": "linearization",
    "stable_gains": "regions",
    "stable_region": "regions",
}


def __getattr__(name: str) -> Any:
    if name in _LATER:
        return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
