"""Whether any block reads a parameter of a diagram or a subsystem."""

from __future__ import annotations

import bdsim

from covey.core.component import Component
from covey.core.errors import ModelError
from covey.core.introspection import in_library
from covey.core.parameters import Configurable
from covey.hierarchy.elaboration import elaborate
from covey.hierarchy.wiring import Wiring


def require_reader(bd: bdsim.BlockDiagram, holder: Configurable, inside: Wiring, path: str) -> None:
    """Refuse the parameter at `path` if it reaches none of the blocks `inside` its `holder`."""
    name = path.rpartition(".")[2]
    is_users = not (
        holder.declared[name].private or (holder is not bd and in_library(type(holder).__module__))
    )
    if _reaches(inside, name, is_users):
        return
    try:
        elaborate(bd)
    except ModelError:
        return  # the diagram is still being wired
    raise ModelError(
        f"{path} has no effect, as no block reads it. The block that would is absent or has a value "
        "of its own, as a plant with a p0 has for starts; bd.table() lists the parameters"
    )


def _reaches(wiring: Wiring, name: str, is_users: bool) -> bool:
    for part in wiring.parts.values():
        inside = None if getattr(part, "settings", {}).get(name) is not None else Wiring.inside(part)
        if isinstance(part, Component) and (part.follows(name) or _may_ask(part, name, is_users)):
            return True
        if inside is not None and _reaches(inside, name, is_users):
            return True
    return False


def _may_ask(block: Component, name: str, is_users: bool) -> bool:
    """A user's equation may ask for a user's parameter without saying so, and a block may hold others."""
    held = [value for value in block.settings.values() if isinstance(value, Component)]
    return (is_users and not in_library(type(block).__module__)) or any(
        Component.follows(inner, name) or _may_ask(inner, name, is_users) for inner in held
    )
