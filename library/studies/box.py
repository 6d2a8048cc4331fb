"""The bounds of a tuning, as the unit cube that the optimisers search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.core.errors import ModelError
from covey.core.parameters import numbers
from covey.studies.gradients import as_given


class Box:
    """Maps the free parameters to a point in the unit cube. A range of over a decade is logarithmic."""

    def __init__(self, bounds: Mapping[str, Any], starts: Mapping[str, Any]) -> None:
        self.shapes, lows, highs = {}, [], []
        for path, pair in bounds.items():
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ModelError(f"{path}: expected bounds (low, high), got {pair!r:.60}")
            self.shapes[path] = shape = np.shape(starts[path])
            low, high = (numbers(bound, f"the bounds of {path}").ravel() for bound in pair)
            if not {low.size, high.size} <= {1, np.prod(shape)} or (low >= high).any():
                raise ModelError(
                    f"{path}: expected each low bound below its high one, in shape {shape}, got {pair!r:.60}"
                )
            lows.append(np.resize(low, shape).ravel())
            highs.append(np.resize(high, shape).ravel())
        self.low, self.high = np.concatenate(lows), np.concatenate(highs)
        self.logarithmic = (self.low > 0) & (self.high > 10 * self.low)
        self.origin = self._warp(self.low)
        self.span = self._warp(self.high) - self.origin
        self.start = (self._warp(self.flat(starts).clip(self.low, self.high)) - self.origin) / self.span

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=values.copy(), where=self.logarithmic)

    def flat(self, by_path: Mapping[str, Any]) -> np.ndarray:
        """The entries of all parameters as one vector."""
        return np.concatenate([np.ravel(by_path[path]) for path in self.shapes]).astype(float)

    def values(self, point: np.ndarray) -> np.ndarray:
        """The parameters' values at a point of the cube, as one vector."""
        warped = self.origin + self.span * point
        return np.exp(warped, out=warped, where=self.logarithmic).clip(self.low, self.high)

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """A vector split into the entries of each parameter."""
        return np.split(flat, np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])[:-1])

    def params(self, point: np.ndarray) -> dict[str, Any]:
        """The parameters' values at a point of the cube, as modifiers."""
        pieces = zip(self.shapes.items(), self.split(self.values(point)), strict=True)
        return {path: as_given(piece.reshape(shape)) for (path, shape), piece in pieces}

    def stretch(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each value with respect to its coordinate in the cube."""
        return self.span * np.where(self.logarithmic, self.values(point), 1.0)
