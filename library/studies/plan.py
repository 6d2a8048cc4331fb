"""Which runs a sweep makes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import bdsim
import numpy as np

from covey.core.errors import ModelError
from covey.core.memory import require_memory
from covey.simulation import checked_seed

STATUS_BYTES = 64  # the least that a result holds for a run


class Axis(NamedTuple):
    """One dimension of a sweep. For each of its labels, it holds a value for each of its paths."""

    name: str
    labels: np.ndarray
    values: dict[str, list[Any]]


def _are_labels(values: Iterable[Any]) -> bool:
    """Whether they are all text or all numbers, as a file's coordinate must be."""
    return any(all(isinstance(value, kind) for value in values) for kind in (str, int | float | np.number))


def _choices(path: str, given: Any) -> tuple[np.ndarray, list[Any]]:
    """The labels and the values of one swept path."""
    if isinstance(given, Mapping):
        return np.array(list(given if _are_labels(given) else map(str, given))), list(given.values())
    if isinstance(given, str | bdsim.Block) or not np.iterable(given):
        raise ModelError(f"{path}: expected a list of values to sweep over, got {given!r:.60}")
    plain = hasattr(given, "__array__") and "agent" not in getattr(given, "dims", ())[1:]
    values = list(np.asarray(given) if plain else given)
    if not values:
        raise ModelError(f"{path}: there are no values to sweep over")
    if _are_labels(values):
        return np.array(values), values
    names = [type(value).__name__ if value is not None else "None" for value in values]
    by_name = any(isinstance(value, bdsim.Block) for value in values) and len(set(names)) == len(names)
    return np.array(names) if by_name else np.arange(len(values)), values


def _seeds(given: Any) -> np.ndarray:
    if not np.iterable(given):
        raise ModelError(f"seeds: expected a list such as range({given}), got {given!r}")
    if isinstance(given, range) and given:  # it may be far too long to go through
        first, _ = checked_seed(given[0]), checked_seed(given[-1])
        require_memory(STATUS_BYTES * len(given), f"the result of {len(given):,} seeds", "Take fewer")
        return first + given.step * np.arange(len(given))
    return np.array([checked_seed(seed) for seed in _choices("seeds", given)[1]])


class Plan:
    """The grid of a sweep. Its runs are numbered in C order, with the seed changing fastest."""

    def __init__(
        self, over: Mapping[str, Any], paired: Mapping[str, Any], seeds: Iterable[int] | None
    ) -> None:
        self.axes: list[Axis] = []
        self.coords: dict[str, Any] = {}
        self.labelled: dict[str, dict[str, Any]] = {}
        """The values that are not their own labels, such as arrays and blocks, by path and label."""
        for path in over.keys() & paired:
            raise ModelError(f"{path} is both in over= and in paired=")
        for path, given in over.items():
            labels, values = self._read(path, given)
            self.axes.append(Axis(path, labels, {path: values}))
        if paired:
            lists = {path: self._read(path, given) for path, given in paired.items()}
            lengths = {path: len(values) for path, (_, values) in lists.items()}
            if len(set(lengths.values())) > 1:
                raise ModelError(f"paired: expected lists of equal length, got {lengths}")
            cases = np.arange(max(lengths.values()))
            self.axes.append(Axis("case", cases, {path: values for path, (_, values) in lists.items()}))
            self.coords |= {path: ("case", labels) for path, (labels, _) in lists.items()}
        self.seeded = seeds is not None
        if seeds is not None:
            self.axes.append(Axis("seed", _seeds(seeds), {}))
        self.coords |= {axis.name: axis.labels for axis in self.axes}
        self.dims = tuple(axis.name for axis in self.axes)
        self.shape = tuple(len(axis.labels) for axis in self.axes)
        self.size = math.prod(self.shape)

    def _read(self, path: str, given: Any) -> tuple[np.ndarray, list[Any]]:
        labels, values = _choices(path, given)
        if isinstance(given, Mapping) or not _are_labels(values):
            self.labelled[path] = dict(zip(map(str, labels), values, strict=True))
        return labels, values

    def case(self, run: int) -> int:
        """The number of a run's case. The runs of one case differ in their seed alone."""
        return run // self.shape[-1] if self.seeded else run

    def seeds(self, runs: list[int]) -> list[np.int64]:
        """The seeds of these runs, or an empty list if seeds are not swept."""
        return list(self.axes[-1].labels[np.mod(runs, self.shape[-1])]) if self.seeded else []

    def changes(self, run: int) -> dict[str, Any]:
        """The modifiers of a run."""
        at = zip(self.axes, np.unravel_index(run, self.shape), strict=True)
        return {path: values[index] for axis, index in at for path, values in axis.values.items()}

    def along_each_axis(self) -> list[int]:
        """A few runs that together take every value of every axis except the seeds."""
        axes = range(len(self.shape) - self.seeded)
        return sorted(
            {0, *(i * math.prod(self.shape[axis + 1 :]) for axis in axes for i in range(self.shape[axis]))}
        )
