"""Whether any block reads a parameter of a diagram or a subsystem."""

from __future__ import annotations

from typing import Any

import bdsim
import jax

from covey.bdsim_engine.host import EagerModel
from covey.core.component import Component
from covey.core.errors import ModelError, NotCompilable
from covey.engine import cache
from covey.engine.identity import shapes_of, structure
from covey.hierarchy.wiring import Wiring
from covey.model.binding import as_arrays
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.stock.rules import Opaque


def require_reader(bd: bdsim.BlockDiagram, inside: Wiring, path: str) -> None:
    """Refuse the parameter at `path` if none of the blocks `inside` its owner reads it."""
    if _is_followed(inside, path.rpartition(".")[2]):
        return
    try:
        netlist = Netlist(bd)
    except ModelError:
        return  # the diagram is still being wired

    def probe() -> bool:
        if _runs_without(bd, netlist, path):
            raise ModelError(
                f"{path} has no effect, as no block reads it. The block that would is absent or has a value "
                "of its own, as a plant with a p0 has for starts; bd.table() lists the parameters"
            )
        return True

    cache.remembered(("is read", path, structure(netlist)[0]), probe)


def _is_followed(wiring: Wiring, name: str) -> bool:
    for part in wiring.parts.values():
        if isinstance(part, Component):
            inside = None if part.settings.get(name) is not None else Wiring.inside(part)
            if part.follows(name) or (inside is not None and _is_followed(inside, name)):
                return True
    return False


def _runs_without(bd: bdsim.BlockDiagram, netlist: Netlist, path: str) -> bool:
    """An equation may also ask for a value by `outer`. Given only its shape, such an equation fails."""
    bare = {path: shapes_of(netlist.values[path])}

    def exercise(values: dict[str, Any]) -> None:
        if any(isinstance(node.component, Opaque) for node in netlist.nodes.values()):
            raise NotCompilable
        Model(netlist, values | bare).exercise(0.0)

    try:
        try:
            jax.eval_shape(exercise, as_arrays(netlist.values))
        except NotCompilable:
            plain = Netlist(bd, compiled=False)
            EagerModel(plain, as_arrays(plain.values) | bare).exercise(0.0)
    except Exception:  # a fault of another cause shows again in the run
        return False
    return True
