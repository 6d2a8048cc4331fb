"""Changes by dotted path: parameters and whole blocks, at any depth."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import bdsim
import numpy as np

from covey.core.component import Component
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import Configurable
from covey.hierarchy.copies import unattached, with_insides, with_own_blocks
from covey.hierarchy.wiring import Same, Wiring
from covey.model.binding import owner_of
from covey.model.nodes import Scope, join
from covey.modeling.readers import require_reader


class Target(NamedTuple):
    """Where a path leads."""

    path: str
    around: list[tuple[str, Any]]
    """The diagram and the subsystems that are passed on the way to the holder, each after its path."""
    holder: Any
    name: str
    """The rest of the path, within the holder."""

    @property
    def inside(self) -> Wiring | None:
        """The holder's wiring, if it is a diagram or a subsystem of ours."""
        return getattr(getattr(self.holder, "subsystem", self.holder), "wiring", None)

    @property
    def scope(self) -> Scope | None:
        """The one in which the holder stands."""
        scope = None
        for at, part in self.around:
            scope = Scope(at, at, scope, getattr(part, "settings", {}), getattr(part, "declared", {}))
        return scope

    def unknown(self, kind: str, known: Any) -> ModelError:
        return unknown(kind, self.name, known, self.path.rpartition(".")[0])

    def free_setting(self, holder: Configurable) -> list[tuple[Configurable, str]]:
        """`holder`, then views of the blocks in its options, each with its setting along the path."""
        chain, name = [], self.name
        while "." in name and isinstance(inner := holder.settings.get(name.partition(".")[0]), Component):
            head, _, name = name.partition(".")
            chain.append((holder, head))
            holder = inner.view()
        if owners := owner_of(holder.settings.get(name), self.scope):
            raise ModelError(
                f"{self.path} is bound to {' and '.join(dict.fromkeys(owners))}; change that instead"
            )
        return [*chain, (holder, name)]

    def remember(self, method: str, value: Any) -> None:
        """Note a change in each subsystem around it, so that it survives their rebuilding."""
        around = self.around[1:]
        if method == "replace" and self.around:
            around.append((self.path.removesuffix(f".{self.name}"), self.holder))
        for at, part in around:
            if hasattr(part, "edits"):
                inner = self.path.removeprefix(f"{at}.")
                others = {
                    key: edit for key, edit in part.edits.items() if not f"{key}.".startswith(f"{inner}.")
                }
                part.edits = others | {inner: (method, value)}


def descend(bd: bdsim.BlockDiagram, path: str) -> Target:
    """Follow `path` down to the part that holds its end."""
    if not isinstance(path, str):
        raise ModelError(f'expected a dotted path, such as "controller.k3", got {path!r:.60}')
    path = path.replace(":", ".").replace("/", ".")
    at, _, rest = path.rpartition(".")
    for name, flattened in bd.subsystems.items():  # bdsim's compile has put their insides in their place
        if name.replace("/", ".") == at:
            return Target(path, [], flattened, rest)
    around: list[tuple[str, Any]] = []
    wiring: Wiring | None = Wiring.of(bd)
    holder, rest, at = bd, path, ""
    while wiring is not None and (found := wiring.split(rest)) and found[1]:
        around.append((at, holder))
        name, rest = found
        if isinstance(holder := wiring.parts[name], Same):
            raise ModelError(
                f"cannot change {path}: {join(at, name)} is the block {join(at, holder.sibling)}"
            )
        at, wiring = join(at, name), Wiring.inside(holder)
    if "." in rest and wiring is not None and rest not in wiring.parts:
        raise unknown("block", rest.partition(".")[0], wiring.parts, at)
    return Target(path, around, holder, rest)


def modify(bd: Any, target: Target, value: Any) -> None:
    """Set a parameter, or swap a block, as if the diagram had been built that way."""
    path, _, holder, name = target
    parts = getattr(target.inside, "parts", ())
    if isinstance(value, bdsim.Block) and name in parts:
        bd.swap(target, unattached(value))
        return
    if parts and name not in holder.declared:
        if name in parts:
            raise ModelError(f"{path} is a block: expected another block, or a path to one of its parameters")
        if isinstance(value, bdsim.Block):
            raise target.unknown("block", parts)
    if isinstance(holder, Configurable):
        changed = value
        for owner, setting in reversed(target.free_setting(holder)):
            owner.assign(setting, changed, path)
            changed = owner
    else:
        _stock_value(target)
        for block in with_insides(holder) if holder.nout else ():
            block.done_safe()  # bdsim's own run leaves a block marked as running, which locks x0 and T
        try:
            holder.set_param(name, value)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{path}: {error}") from error
    target.remember("set", value)


def _stock_value(target: Target) -> Any:
    known = target.holder.parameters() if isinstance(target.holder, bdsim.Block) else {}
    if target.name not in known:
        raise target.unknown("parameter", known)
    return known[target.name]


def free_value(bd: bdsim.BlockDiagram, path: str) -> Any:
    """The numbers of the parameter at `path`, for a search to start from."""
    target = descend(bd, path)
    if isinstance(holder := target.holder, Configurable):
        owner, name = target.free_setting(holder)[-1]
        if name not in owner.settings:
            raise unknown("parameter", name, owner.settings, path.rpartition(".")[0])
        value = getattr(owner.settings[name], "fallback", owner.settings[name])
        value = value if owner.declared[name].traced else None
    else:
        value = _stock_value(target)
    if not isinstance(value, int | float | np.ndarray):
        raise ModelError(f"{path} has no numbers to vary; a parameter that is None needs a value in params=")
    return aligned(value, getattr(bd, "graph", None), path)


def modified(bd: Any, params: Mapping[str, Any] | None) -> Any:
    """The diagram with modifiers. `bd` stays as it is, and shares the unchanged blocks with the result."""
    return _apply(bd, params, in_place=False) if _in_order(params) else bd


def modify_for_good(bd: Any, params: Mapping[str, Any]) -> None:
    """Change the diagram itself, and its own blocks. A trial on a copy makes that all or nothing."""
    trial = {path: unattached(v) if isinstance(v, bdsim.Block) else v for path, v in _in_order(params)}
    _apply(bd, trial, in_place=False)
    _apply(bd, params, in_place=True)


def _in_order(params: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    """Outer ones come first, as an option of a subsystem rebuilds what is inside it."""
    if params is not None and not hasattr(params, "items"):
        raise ModelError(f'params: expected a dict, such as {{"controller.k3": 500}}, got {params!r:.60}')
    return sorted(() if params is None else params.items(), key=lambda item: str(item[0]).count("."))


def _apply(bd: Any, params: Mapping[str, Any] | None, in_place: bool) -> Any:
    def change(path: str, value: Any) -> Target:
        nonlocal bd
        target = descend(bd, path)
        if not in_place:
            bd, target = _in_a_copy(bd, target)
        modify(bd, target, value)
        return target

    changes = _in_order(params)
    if not (changes or in_place):
        bd, _ = with_own_blocks(bd, ())
    targets = [change(path, value) for path, value in changes]
    for path, value in bd.consequences().items() if hasattr(bd, "wiring") else ():
        change(path, value)
    for target in targets:
        if target.inside is not None:
            _require_effect(bd, descend(bd, target.path))
    return bd


def _in_a_copy(bd: Any, target: Target) -> tuple[Any, Target]:
    """A copy of the diagram in which the target can be changed, and the target there."""
    passed = [*(part for _, part in target.around), target.holder]
    twin, twins = with_own_blocks(bd, passed[1:2])

    def moved(part: Any) -> Any:
        return twin if part is bd else twins[part]

    around = [(at, moved(part)) for at, part in target.around]
    return twin, target._replace(around=around, holder=moved(target.holder))


def _require_effect(bd: bdsim.BlockDiagram, target: Target) -> None:
    """A block reads its own parameters, but a diagram or a subsystem only offers them."""
    path, _, holder, name = target
    has_numbers = isinstance(getattr(holder, "settings", {}).get(name), np.ndarray | tuple)
    if has_numbers and holder.declared[name].traced and (inside := target.inside) is not None:
        require_reader(bd, holder, inside, path)
