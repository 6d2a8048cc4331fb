"""Will these gains work on this graph and this plant, and by what margin?"""

import importlib
from typing import TYPE_CHECKING, Any

from covey.analysis.criteria.check import Check, check
from covey.analysis.criteria.margins import Margins, margins
from covey.analysis.criteria.moments import mean_square_radius
from covey.analysis.criteria.period import longest_period
from covey.analysis.criteria.platoon import StringStability, string_stability
from covey.analysis.criteria.rise import RiseConditions, rise_conditions
from covey.analysis.criteria.switching import MeanSquare, mean_square
from covey.analysis.criteria.verdicts import Stability, poles, stability
from covey.analysis.design.feedback import LqrDesign, ModeGains, cooperative_lqr, mean_square_gains
from covey.analysis.design.rise import RiseDesign, rise_gains
from covey.analysis.graph.facts import GraphFacts, graph_facts, spectrum
from covey.analysis.linear.operating import NoEquilibriumWarning, OperatingPoint, trim
from covey.analysis.refusals import Infeasible, NotTimeInvariant, TooLarge, TrimFailed, Undecided
from covey.analysis.report import Condition, Report

if TYPE_CHECKING:
    from covey.analysis.criteria.regions import stable_gains, stable_region
    from covey.analysis.linear.linearization import Linearization, linearize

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
    "Linearization": "linear.linearization",
    "linearize": "linear.linearization",
    "stable_gains": "criteria.regions",
    "stable_region": "criteria.regions",
}


def __getattr__(name: str) -> Any:
    if name in _LATER:
        return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
