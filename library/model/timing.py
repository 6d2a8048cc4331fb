"""Sample periods as arguments of a program, so that another period needs no new one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from covey.core.component import Clock, Component, has_users_equations
from covey.core.parameters import Expression
from covey.model.netlist import Netlist

CLOCKS = "/clocks"  # among the values, where no parameter's path can be


def clock_values(netlist: Netlist) -> dict[str, Any]:
    """The clocks as values. Empty if a block may need its period as a number, say to size an array."""
    if not netlist.clocks:
        return {}
    nodes = [node for node in netlist.nodes.values() if not node.component.stock]
    users = any(has_users_equations(node.component) for node in nodes)
    bound = [value for scope in netlist.scopes for value in scope.settings.values()]
    bound = [value for value in bound if isinstance(value, Expression)]
    if users or any(map(_reads_period, [*bound, *(node.component for node in nodes)])):
        return {}
    period = netlist.top.settings.get("period")
    return {CLOCKS: np.array(netlist.clocks, float)} | ({"period": np.float64(period)} if period else {})


def _reads_period(value: Any) -> bool:
    if isinstance(value, Expression):
        return any(reference.name == "period" for reference in value.references())
    return isinstance(value, Component) and (
        value.reads_period or any(map(_reads_period, value.settings.values()))
    )


def traced_clock(clock: Clock, netlist: Netlist, values: Mapping[str, Any]) -> Clock:
    """The clock as a program with these values sees it."""
    if CLOCKS not in values:
        return clock
    period, offset = values[CLOCKS][netlist.clocks.index(clock)]
    return Clock(period, offset)


def tick_time(clock: Clock, k: Any) -> Any:
    """The time of sample k, which is traced if k or the clock is."""
    return k * clock.period + (k > 0) * clock.offset


def ticks_with_all(clock: Clock, clocks: Iterable[Clock]) -> bool:
    """Whether it ticks whenever one of these clocks does."""
    ratios = [other.period / clock.period if other.offset == clock.offset else 0.5 for other in clocks]
    return all(abs(ratio - round(ratio)) < 1e-13 * ratio for ratio in ratios)
