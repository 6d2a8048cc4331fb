"""A digest of any data and code, which is the same in every process."""

from __future__ import annotations

import copyreg
import hashlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.core.component import Component
from covey.core.introspection import ABSENT, bytecode, content, in_library, names_in
from covey.graph.graph import Graph

ATOMS = str | bytes | int | float | complex | slice | range | types.EllipsisType | None
WIRING = bdsim.BlockDiagram, bdsim.Plug, bdsim.Wire, bdsim.Clock


def digest(value: Any) -> str:
    """Raises a TypeError for an object that does not tell what it holds, such as an open file."""
    return hashlib.sha256(repr(_Walk().plain(value)).encode()).hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[Any, tuple[int, Any]] = {}  # holds each value, so that its id is not used again

    def plain(self, value: Any) -> Any:
        if isinstance(value, ATOMS) or value is ABSENT:
            return repr(value) if value is not ABSENT else ""
        if isinstance(value, set | frozenset):
            return sorted(map(digest, value))
        if isinstance(value, tuple):
            return tuple(map(self.plain, value))
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        return type(value).__qualname__, self.plain(tuple(_parts(value)))


def _parts(value: Any) -> Any:
    if type(value) in (list, dict, types.MappingProxyType):
        return value if isinstance(value, list) else value.items()
    if isinstance(value, xr.DataArray | xr.Dataset):
        return [value.to_dict(data="array")]
    if isinstance(value, Graph):
        return value.links, value.labels
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, type):
        return (value.__module__, value.__qualname__) if _released(value) else _members(value)
    if isinstance(value, Component | bdsim.Block):
        return _block(value)
    if isinstance(value, WIRING):
        return []
    if isinstance(value, property):
        return [value.fget]
    if callable(value) and hasattr(value, "__wrapped__"):  # jitted, cached or static
        return [value.__wrapped__]
    return _as_pickled(value)


def _released(cls: type) -> bool:
    return in_library(cls.__module__)


def _members(cls: type) -> list[Any]:
    own = [
        (name, member)
        for name, member in vars(cls).items()
        if inspect.isfunction(member)
        or not (name.startswith(("__", "_abc")) or inspect.ismemberdescriptor(member))
    ]
    return [cls.__qualname__, cls.__bases__, *own]


def _function(function: types.FunctionType) -> list[Any]:
    """Its code, and the values that the code can reach."""
    code, known = function.__code__, function.__globals__
    reached = [content(cell) for cell in function.__closure__ or ()]
    if in_library(known.get("__name__")):
        return [known["__name__"], code.co_qualname, *reached]
    reached += [known[name] for name in sorted(names_in(code, "GLOBAL")) if name in known]
    for module in reached:  # which grows meanwhile, for a package's modules
        if isinstance(module, types.ModuleType) and not in_library(module.__name__):
            found = (vars(module)[name] for name in sorted(names_in(code) & vars(module).keys()))
            reached += [value for value in found if not any(value is old for old in reached)]
    return [bytecode(code), function.__defaults__, function.__kwdefaults__, vars(function), *reached]


def _block(block: Component | bdsim.Block) -> list[Any]:
    """Its settings, and the attributes that its user's code reads. The rest is bdsim's bookkeeping."""
    methods = [m for cls in type(block).__mro__ if not _released(cls) for m in vars(cls).values()]
    named = set().union(*(names_in(method.__code__) for method in methods if inspect.isfunction(method)))
    if isinstance(block, Component):
        settings = block.settings
    else:
        settings = block.parameters()
        named |= {name for name in vars(block) if block.nout and not name.startswith("_")}
    named |= {name for name, value in vars(block).items() if inspect.isfunction(value)}
    return [type(block), settings, {name: vars(block)[name] for name in sorted(named & vars(block).keys())}]


def _as_pickled(value: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [getattr(value, "__module__", ""), recipe]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe)]
