"""bdsim's own blocks as components: one rule for each class.

Their own methods are never traced, as several of them trace without an error and give wrong values.
"""

from __future__ import annotations

from collections.abc import Callable

import bdsim
from bdsim import blocks

from covey.core.errors import NotCompilable
from covey.stock import dynamics, functions, sources
from covey.stock.base import Opaque, Stock

RULES: dict[type, Callable[[bdsim.Block], Stock]] = {
    blocks.Constant: sources.Constant,
    blocks.Time: sources.Time,
    blocks.Step: sources.Step,
    blocks.Ramp: sources.Ramp,
    blocks.WaveForm: sources.waveform,
    blocks.Piecewise: sources.Piecewise,
    blocks.Sum: functions.Sum,
    blocks.Gain: functions.Gain,
    blocks.Prod: functions.Prod,
    blocks.Pow: functions.power,
    blocks.Sqrt: functions.Sqrt,
    blocks.Abs: functions.Abs,
    blocks.Sign: functions.Sign,
    blocks.Clip: functions.Clip,
    blocks.Deadband: functions.Deadband,
    blocks.Function: functions.Function,
    blocks.Mux: functions.Mux,
    blocks.DeMux: functions.DeMux,
    blocks.Index: functions.Index,
    blocks.Transpose: functions.Transpose,
    blocks.Integrator: dynamics.Integrator,
    blocks.LTI_SS: dynamics.StateSpace,
    blocks.LTI_SISO: dynamics.transfer_function,
    blocks.Deriv2: dynamics.StateSpace,
    blocks.ZOH: dynamics.Hold,
    blocks.Integrator_S: dynamics.SampledIntegrator,
    blocks.DIntegrator: dynamics.SampledIntegrator,
    blocks.Deriv_S: dynamics.Difference,
    blocks.LTI_SS_S: dynamics.StateSpace,
    blocks.LTI_SISO_S: dynamics.transfer_function,
    blocks.Hysteresis_S: dynamics.Hysteresis,
    blocks.Stop: functions.Stop,
    blocks.Scope: functions.Display,
    blocks.ScopeXY: functions.Display,
    blocks.ScopeXY1: functions.Display,
    blocks.Watch: functions.Display,
    blocks.Null: functions.Display,
}
METHODS = ("output", "deriv", "next", "step", "getstate0", "start", "reset")


def _replaced_method(block: bdsim.Block) -> str | None:
    """A method that someone has put in the place of bdsim's, on the block or on its class."""
    own, inherited = vars(block), vars(type(block))
    for name in METHODS:
        if name in own or (name in inherited and not _is_bdsims(inherited[name])):
            return name
    return None


def _is_bdsims(method: object) -> bool:
    return getattr(method, "__globals__", {}).get("__name__", "").startswith("bdsim.")


def lower(block: bdsim.Block) -> Stock:
    """The component that the compiled engine runs for a bdsim block."""
    kind = type(block)
    if kind not in RULES:
        base = next((base for base in kind.__mro__ if base in RULES), None)
        extends = base and not kind.__module__.startswith("bdsim.")
        return Opaque(
            block, f"it is a subclass of {base.__name__}" if base and extends else "it has no compiled form"
        )
    if method := _replaced_method(block):
        return Opaque(block, f"its method {method} has been replaced")
    try:
        return RULES[kind](block)
    except NotCompilable as error:
        return Opaque(block, str(error))
