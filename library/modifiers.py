"""Changes by dotted path: parameters and whole blocks, at any depth."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import bdsim
import numpy as np

from covey.component import Component
from covey.engine.binding import owner_of
from covey.engine.netlist import Scope, join
from covey.errors import ModelError, unknown
from covey.labels import aligned
from covey.parameters import Configurable
from covey.wiring import Same, Wiring

_LOCK = threading.RLock()


def descend(bd: bdsim.BlockDiagram, path: str) -> tuple[list[Scope], Any, str]:
    """Follow `path` down to the part that holds its last word: the scopes passed, that part, and the word."""
    scopes: list[Scope] = []
    at, _, rest = path.replace(":", ".").replace("/", ".").rpartition(".")
    for name, flattened in bd.subsystems.items():  # bdsim's compile has put their insides in their place
        if name.replace("/", ".") == at:
            return scopes, flattened, rest
    holder, wiring, rest, at = bd, Wiring.of(bd), path.replace(":", "."), ""
    while wiring is not None and (found := wiring.split(rest)) and found[1]:
        scopes.append(Scope(at, at, holder, wiring, scopes[-1] if scopes else None))
        name, rest = found
        if isinstance(entry := wiring.parts[name], Same):
            raise ModelError(f"cannot change {path}: {join(at, name)} is the block {join(at, entry.sibling)}")
        holder, at = entry, join(at, name)
        wiring = Wiring.inside(holder)  # type: ignore[assignment]
    if "." in rest and wiring is not None and rest not in wiring.parts:
        raise unknown("block", rest.partition(".")[0], wiring.parts, at)
    return scopes, holder, rest


def modify(bd: bdsim.BlockDiagram, path: str, value: Any) -> None:
    """Set the parameter at `path`, as if the diagram had been built with that value."""
    scopes, holder, name = descend(bd, path)
    parts, declared = getattr(_level(holder), "parts", ()), getattr(holder, "declared", ())
    if isinstance(value, bdsim.Block) and name in parts:
        bd.replace(path, unattached(value))  # type: ignore[attr-defined]
        return
    if name in parts and name not in declared:
        raise ModelError(f"{path} is a block: expected another block, or a path to one of its parameters")
    if isinstance(value, bdsim.Block) and parts and "." not in name and name not in declared:
        raise unknown("block", name, parts, path.rpartition(".")[0])
    if isinstance(holder, Configurable):
        _assign(holder, name, value, path, scopes[-1] if scopes else None)
    elif name in (known := holder.parameters() if isinstance(holder, bdsim.Block) else ()):
        for block in _with_stock_insides(holder) if holder.nout else ():
            block.done_safe()  # bdsim's own run leaves a block marked as running, which locks x0 and T
        try:
            holder.set_param(name, value)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{path}: {error}") from error
    else:
        raise unknown("parameter", name, known, path.rpartition(".")[0])
    remember(scopes, path, "set", value)


def owner(block: bdsim.Block) -> bdsim.BlockDiagram | None:
    try:
        return block.bd
    except RuntimeError:
        return None


def unattached(block: bdsim.Block, clocks: Sequence[bdsim.Clock] = ()) -> bdsim.Block:
    """A copy of a block that is in no diagram, and shares these clocks with the original."""
    copies: dict[int, Any] = {id(owner(block)): None, **{id(clock): clock for clock in clocks}}
    twin = copy.deepcopy(block, copies)
    for clock in clocks:
        clock.blocklist += [copies[id(ticked)] for ticked in clock.blocklist if id(ticked) in copies]
    return twin


def _level(holder: Any) -> Wiring | None:
    return getattr(getattr(holder, "subsystem", holder), "wiring", None)


def _assign(holder: Configurable, name: str, value: Any, path: str, scope: Scope | None) -> None:
    head, _, rest = name.partition(".")
    if rest and isinstance(inner := holder.settings.get(head), Component):
        changed = inner.view()
        _assign(changed, rest, value, path, scope)
        name, value = head, changed
    _require_free(holder, name, path, scope)
    holder.assign(name, value, path)


def _require_free(holder: Configurable, name: str, path: str, scope: Scope | None) -> None:
    if owners := owner_of(holder.settings.get(name), scope):
        raise ModelError(f"{path} is bound to {' and '.join(dict.fromkeys(owners))}; change that instead")


def free_value(bd: bdsim.BlockDiagram, path: str) -> Any:
    """The numbers of the parameter at `path`, for a search to start from."""
    scopes, holder, name = descend(bd, path)
    while isinstance(holder, Configurable) and "." in name and name.partition(".")[0] in holder.settings:
        holder, name = holder.settings[name.partition(".")[0]], name.partition(".")[2]
    ours = isinstance(holder, Configurable)
    known = holder.settings if ours else holder.parameters() if isinstance(holder, bdsim.Block) else {}
    if name not in known:
        raise unknown("parameter", name, known, path.rpartition(".")[0])
    value = known[name]
    if ours:
        _require_free(holder, name, path, scopes[-1] if scopes else None)
        value = getattr(value, "fallback", value) if holder.declared[name].traced else None
    if not isinstance(value, int | float | np.ndarray):
        raise ModelError(f"{path} has no numbers to vary; a parameter that is None needs a value in params=")
    return aligned(value, getattr(bd, "graph", None), path)


def remember(scopes: list[Scope], path: str, method: str, value: Any) -> None:
    """Note a change within each subsystem it passed through, so that it survives their rebuilding."""
    for scope in scopes[1:]:
        if hasattr(scope.part, "edits"):
            inner = path.replace("/", ".").removeprefix(scope.path + ".")
            others = {
                key: edit for key, edit in scope.part.edits.items() if not f"{key}.".startswith(f"{inner}.")
            }
            scope.part.edits = others | {inner: (method, value)}


@contextlib.contextmanager
def modified(bd: bdsim.BlockDiagram, params: Mapping[str, Any] | None) -> Iterator[None]:
    """The diagram with modifiers applied, for this thread alone, and as it was afterwards."""
    with _LOCK:
        saved: list[tuple[Any, dict[str, Any]]] = []
        try:
            # Outer ones first: an option of a subsystem rebuilds what is inside it.
            for path in sorted(params or {}, key=lambda path: path.count(".")):
                scopes, holder, _ = descend(bd, path)
                touched = [scope.part for scope in scopes[1:]] + _with_stock_insides(holder)
                touched += [holder.subsystem] if hasattr(holder, "edits") else []
                saved += [(part, dict(vars(part))) for part in touched]
                modify(bd, path, params[path])  # type: ignore[index]
            yield
        finally:
            for part, attributes in reversed(saved):
                for name in vars(part).keys() - attributes:
                    del vars(part)[name]
                vars(part).update(attributes)


def _with_stock_insides(part: Any) -> list[Any]:
    """bdsim's PID passes its parameters on to the blocks within."""
    inside = part.subsystem.blocklist if isinstance(part, bdsim.SubsystemBlock) else []
    return [part, *(found for block in inside for found in _with_stock_insides(block))]
