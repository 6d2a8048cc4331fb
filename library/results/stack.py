"""The results of many runs, gathered in one Dataset."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from covey.core.errors import ModelError
from covey.core.memory import require_memory


class Stack:
    """Takes Datasets along "run" in any order, and writes them into arrays that are allocated once.

    Runs may differ in their labels or lengths, as teams of four and of six do. The result then has them all.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.arrays: dict[tuple[Hashable, int, np.dtype], np.ndarray] = {}
        self.variables: dict[Hashable, xr.Variable] = {}
        self.filled: dict[Hashable, np.ndarray] = {}
        self.coords: dict[Hashable, xr.Variable] = {}
        self.dims: dict[Hashable, tuple[Hashable, ...]] = {}
        self.attrs: dict[Hashable, dict[Any, Any]] = {}
        """The attributes that all runs agree on: a sweep over plants may mix metres and radians."""
        self.layout: dict[Hashable, Any] = {}
        self.misfits: list[tuple[range, xr.Dataset]] = []

    def _array(self, name: Hashable, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
        key, size = (name, math.prod(shape), np.dtype(dtype)), (self.size, *shape)
        if key not in self.arrays:
            self.arrays.setdefault(key, _empty(name, size, dtype))  # of two threads, the first one wins
        return self.arrays[key].reshape(size)

    def room(self, name: str, runs: list[int], shape: tuple[int, ...]) -> np.ndarray:
        """The part of a signal's array that belongs to these runs. Writing into it saves a copy."""
        return self._array(name, shape)[runs[0] : runs[-1] + 1]

    def insert(self, runs: range, part: xr.Dataset) -> None:
        """Add the results of these runs."""
        variables = part.data_vars.variables
        for name, variable in variables.items():
            if (dims := self.dims.setdefault(name, variable.dims)) != variable.dims:
                raise ModelError(
                    f"{name} has the dimensions {dims[1:]} in some runs and {variable.dims[1:]} in others. "
                    "Leave it out, or sweep those runs apart"
                )
            shared = self.attrs.get(name, variable.attrs).items()
            self.attrs[name] = {key: text for key, text in shared if variable.attrs.get(key) == text}
        if any(self.layout.setdefault(name, form) != form for name, form in _layout(part).items()):
            self.misfits.append((runs, part.copy(deep=True)))  # it may lie in the `room` of the others
            return
        self.coords |= part.coords.variables
        for name, variable in variables.items():
            if name not in self.variables:
                array = self._array(name, variable.shape[1:], _dtype(variable))
                self.variables[name] = xr.Variable(variable.dims, array)
                self.filled[name] = np.zeros(self.size, bool)
            self.variables[name].values[runs.start : runs.stop] = variable.values
            self.filled[name][runs.start : runs.stop] = True

    def dataset(self) -> xr.Dataset:
        """All runs as one Dataset. A value that a run lacks is NaN, or −1 if it is an integer."""
        for name, variable in self.variables.items():
            variable.values[~self.filled[name]] = _missing(variable.dtype)
        whole = xr.Dataset(self.variables, self.coords)
        if self.misfits:
            whole = _joined([(range(self.size), whole), *self.misfits], self.size)
        for name, attrs in self.attrs.items():
            whole.variables[name].attrs = attrs
        return whole


def _layout(part: xr.Dataset) -> dict[Hashable, Any]:
    """What parts must agree on to share their arrays."""
    lengths = {dim: size for dim, size in part.sizes.items() if dim != "run"}
    labels = {dim: variable.values.tolist() for dim, variable in part.coords.variables.items()}
    return lengths | labels | {(name,): _dtype(values) for name, values in part.data_vars.variables.items()}


def _joined(pieces: Sequence[tuple[range, xr.Dataset]], size: int) -> xr.Dataset:
    """Join pieces of unlike shape: by label where all have labels, and otherwise by position."""
    unlabelled = {
        dim for _, part in pieces for dim in part.dims if dim not in part.coords or _has_twins(part, dim)
    }
    pieces = [(runs, part.drop_vars(unlabelled, errors="ignore")) for runs, part in pieces]
    indexes = {
        dim: reduce(lambda a, b: a.union(b), [part.get_index(dim) for _, part in pieces if dim in part.dims])
        for dim in {dim for _, part in pieces for dim in part.dims} - {"run"}
    }
    variables = {}
    for name, like in {name: part[name] for _, part in pieces for name in part}.items():
        own = [(runs, part[name]) for runs, part in pieces if name in part]
        dims, dtype = like.dims[1:], reduce(np.promote_types, [_dtype(values) for _, values in own])
        whole = _empty(name, (size, *(len(indexes[dim]) for dim in dims)), dtype)
        whole.fill(_missing(dtype))
        for runs, values in own:
            whole[np.ix_(runs, *(indexes[dim].get_indexer(values.get_index(dim)) for dim in dims))] = values
        variables[name] = xr.Variable(like.dims, whole)
    notes = {dim: part[dim].attrs for _, part in pieces for dim in part.coords}
    return xr.Dataset(variables, {dim: (dim, indexes[dim].tolist(), attrs) for dim, attrs in notes.items()})


def _has_twins(part: xr.Dataset, dim: Hashable) -> bool:
    return not part.get_index(dim).is_unique


def _empty(name: Hashable, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    require_memory(8.0 * math.prod(shape), f"{name} over all runs", "Keep fewer or smaller metrics")
    return np.empty(shape, dtype)


def _dtype(values: xr.Variable | xr.DataArray) -> np.dtype:
    """The type in which to gather these values. Text becomes objects, as its length varies."""
    return np.dtype(object) if values.dtype.kind in "OUT" else values.dtype


def _missing(dtype: np.dtype) -> Any:
    """What stands where a run has no value."""
    return -1 if dtype.kind == "i" else np.nan
