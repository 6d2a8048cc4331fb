"""Changes by dotted path: parameters and whole blocks, at any depth."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import bdsim
import numpy as np

from covey.core.component import Component
from covey.core.errors import ModelError, unknown
from covey.core.labels import aligned
from covey.core.parameters import Configurable
from covey.hierarchy.wiring import Same, Wiring, unattached
from covey.model.binding import owner_of
from covey.model.netlist import Scope, join
from covey.modeling.readers import require_reader

_LOCK = threading.RLock()


class Target(NamedTuple):
    """Where a path leads."""

    path: str
    scopes: list[Scope]
    """Those passed on the way, from the top."""
    holder: Any
    name: str
    """The rest of the path, within the holder."""

    @property
    def inside(self) -> Wiring | None:
        """The holder's wiring, if it is a diagram or a subsystem of ours."""
        return getattr(getattr(self.holder, "subsystem", self.holder), "wiring", None)

    def unknown(self, kind: str, known: Any) -> ModelError:
        return unknown(kind, self.name, known, self.path.rpartition(".")[0])

    def free_setting(self, holder: Configurable) -> list[tuple[Configurable, str]]:
        """`holder`, then views of the blocks in its options, each with its setting along the path."""
        chain, name = [], self.name
        while "." in name and isinstance(inner := holder.settings.get(name.partition(".")[0]), Component):
            head, _, name = name.partition(".")
            chain.append((holder, head))
            holder = inner.view()
        if owners := owner_of(holder.settings.get(name), self.scopes[-1] if self.scopes else None):
            raise ModelError(
                f"{self.path} is bound to {' and '.join(dict.fromkeys(owners))}; change that instead"
            )
        return [*chain, (holder, name)]

    def remember(self, method: str, value: Any) -> None:
        """Note a change in each subsystem around it, so that it survives their rebuilding."""
        around = [(scope.path, scope.part) for scope in self.scopes[1:]]
        if method == "replace" and self.scopes:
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
    scopes: list[Scope] = []
    wiring: Wiring | None = Wiring.of(bd)
    holder, rest, at = bd, path, ""
    while wiring is not None and (found := wiring.split(rest)) and found[1]:
        scopes.append(Scope(at, at, holder, wiring, scopes[-1] if scopes else None))
        name, rest = found
        if isinstance(holder := wiring.parts[name], Same):
            raise ModelError(
                f"cannot change {path}: {join(at, name)} is the block {join(at, holder.sibling)}"
            )
        at, wiring = join(at, name), Wiring.inside(holder)
    if "." in rest and wiring is not None and rest not in wiring.parts:
        raise unknown("block", rest.partition(".")[0], wiring.parts, at)
    return Target(path, scopes, holder, rest)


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
        for block in _with_stock_insides(holder) if holder.nout else ():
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


@contextlib.contextmanager
def modified(bd: Any, params: Mapping[str, Any] | None, for_good: bool = False) -> Iterator[None]:
    """The diagram with modifiers, for this thread alone. They are undone afterwards, or if one fails."""
    if params is not None and not hasattr(params, "items"):
        raise ModelError(f'params: expected a dict, such as {{"controller.k3": 500}}, got {params!r:.60}')
    saved: list[tuple[Any, dict[str, Any]]] = []

    def change(path: str, value: Any) -> Target:
        target = descend(bd, path)
        touched = [scope.part for scope in target.scopes[1:]] + _with_stock_insides(target.holder)
        touched += [target.holder.subsystem] if hasattr(target.holder, "edits") else []
        saved.extend((part, dict(vars(part))) for part in touched)
        modify(bd, target, value)
        return target

    with _LOCK:
        try:
            # Outer ones first: an option of a subsystem rebuilds what is inside it.
            items = sorted(() if params is None else params.items(), key=lambda item: str(item[0]).count("."))
            targets = [change(path, value) for path, value in items]
            if (targets or for_good) and hasattr(bd, "wiring"):
                saved.append((bd, dict(vars(bd))))
                for path, value in bd.consequences().items():
                    change(path, value)
            for target in targets:
                _require_effect(bd, target)
            if for_good:
                saved.clear()
            yield
        finally:
            for part, attributes in reversed(saved):
                for name in vars(part).keys() - attributes:
                    del vars(part)[name]
                vars(part).update(attributes)


def _require_effect(bd: bdsim.BlockDiagram, target: Target) -> None:
    """A block reads its own parameters, but a diagram or a subsystem only offers them."""
    path, _, holder, name = target
    has_numbers = isinstance(getattr(holder, "settings", {}).get(name), np.ndarray | tuple)
    if has_numbers and holder.declared[name].traced and (inside := target.inside) is not None:
        require_reader(bd, inside, path)


def _with_stock_insides(part: Any) -> list[Any]:
    """bdsim's PID passes its parameters on to the blocks within."""
    inside = part.subsystem.blocklist if isinstance(part, bdsim.SubsystemBlock) else []
    return [part, *(found for block in inside for found in _with_stock_insides(block))]
