"""What a diagram holds: every parameter and state, by the path that modifies or records it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import bdsim
import jax
import numpy as np

from covey.bdsim_engine.adapter import EagerModel
from covey.core.component import Component
from covey.core.parameters import Expression, Parameter
from covey.hierarchy.elaboration import elaborate
from covey.model.binding import Binder, as_arrays, owner_of
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Scope, join
from covey.results.tables import Table

SHOWN_NUMBERS = 6


def inventory(bd: bdsim.BlockDiagram) -> Table:
    """One row for each parameter, option and state."""
    netlist = elaborate(bd)
    binder = Binder(netlist, netlist.values)
    rows: dict[str, Any] = {}
    for scope in netlist.scopes:
        values = {
            name: binder.outer(scope, name, None) if isinstance(v, Expression) else v
            for name, v in scope.settings.items()
        }
        rows |= dict(_parameters(scope.home, scope.settings, values, scope.declared, scope.parent))
    states = _states(bd, netlist)
    for node in netlist.nodes.values():
        block = node.component
        rows |= dict(
            _parameters(node.home, block.settings, binder.bind(node).settings, block.declared, node.scope)
        )
        for name, start in zip(block.states, states.get(node.path, ()), strict=True):
            port, kind = block.port("states", name), "sampled state" if node.clock else "state"
            rows[join(node.path, name)] = _row(kind, start, port.unit, port.description)
    return Table(rows)


def _parameters(
    home: str,
    settings: Mapping[str, Any],
    values: Mapping[str, Any],
    declared: Mapping[str, Parameter],
    scope: Scope | None,
) -> Iterator[tuple[str, dict[str, str]]]:
    for name, setting in settings.items():
        if setting is not None or name not in ("clock", "period", "graph"):
            owners = " and ".join(dict.fromkeys(owner_of(setting, scope)))
            kind = f"follows {owners}" if owners else "parameter" if declared[name].traced else "option"
            yield join(home, name), _row(kind, values[name], declared[name].unit, declared[name].description)


def _states(bd: bdsim.BlockDiagram, netlist: Netlist) -> dict[str, Any]:
    """Each block's states at t = 0."""

    def start(
        values: Mapping[str, Any], model: type[Model] = Model, netlist: Netlist = netlist
    ) -> dict[str, Any]:
        x, memory, _ = model(netlist, values, getattr(bd, "seed", 0)).start()
        return x | memory.states

    if any(node.component.opaque for node in netlist.nodes.values()):
        plain = elaborate(bd, compiled=False)
        return start(as_arrays(plain.values), EagerModel, plain)
    return jax.device_get(jax.jit(start)(as_arrays(netlist.values)))  # type: ignore[no-any-return]


def _row(kind: str, value: Any, unit: str, description: str) -> dict[str, str]:
    return {"kind": kind, "value": _text(value), "unit": unit, "description": description}


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.floating):
        if value.size > SHOWN_NUMBERS:
            return "×".join(map(str, value.shape)) + " array"
        return np.array2string(np.squeeze(value), separator=", ", formatter={"float": "{:g}".format})
    if isinstance(value, tuple):
        return ", ".join(map(_text, value))
    return value.title if isinstance(value, Component) else getattr(value, "__name__", str(value))
