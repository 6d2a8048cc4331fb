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
from covey.core.introspection import ABSENT, bytecode, in_library, is_library_function, names_in, variables
from covey.graph.graph import Graph

ATOMS = str | bytes | int | float | complex | slice | range | types.EllipsisType | None
WIRING = bdsim.BlockDiagram, bdsim.Plug, bdsim.Wire, bdsim.Clock


def digest(value: Any) -> str:
    """A hash of the value and all that it refers to.

    Raises a TypeError for an object that cannot be pickled, such as an open file.
    """
    return hashlib.sha256(repr(_Walk().plain(value)).encode()).hexdigest()


class _Walk:
    def __init__(self) -> None:
        self.seen: dict[Any, tuple[int, Any]] = {}  # holds each value, so that its id is not used again

    def plain(self, value: Any) -> Any:
        if isinstance(value, ATOMS):
            return repr(value)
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
    if isinstance(value, Component | bdsim.Block):
        return _block(value)
    if isinstance(value, WIRING):
        return []
    reached = [
        (variable.name, found) for variable in variables(value) if (found := variable.read()) is not ABSENT
    ]
    if isinstance(value, type):
        return [value.__module__ if in_library(value.__module__) else "", value.__qualname__, *reached]
    if is_library_function(value):
        return [value.__globals__["__name__"], value.__code__.co_qualname, *reached]
    if isinstance(value, types.FunctionType):
        return [bytecode(value.__code__), *reached]
    return reached or _as_pickled(value)


def _block(block: Component | bdsim.Block) -> list[Any]:
    """A block's settings, and the attributes that users' code reads. The rest is bdsim's bookkeeping."""
    methods = [m for cls in type(block).__mro__ if not in_library(cls.__module__) for m in vars(cls).values()]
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
