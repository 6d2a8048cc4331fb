"""Arranges a sweep's numbered runs along the dimensions that were swept."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr


class Grid(NamedTuple):
    """What a sweep's result holds besides its runs, which are numbered in C order."""

    frame: xr.Dataset
    """The coordinates and the attributes."""
    dims: tuple[str, ...]
    metrics: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each swept dimension."""
        return tuple(self.frame.sizes[dim] for dim in self.dims)

    @property
    def size(self) -> int:
        """The number of runs."""
        return math.prod(self.shape)

    def arranged(self, runs: xr.Dataset) -> xr.Dataset:
        """The runs with these dimensions in place of "run"."""
        variables = dict(runs.data_vars.variables)
        variables["status"] = variables["status"].astype(str)
        for name in self.metrics:  # even one that no run has given
            variables.setdefault(name, xr.Variable("run", np.full(self.size, np.nan)))
        for swept in [name for name in variables if name in self.frame.coords]:
            variables[f"{swept}.signal"] = variables.pop(swept)  # the output of a swept block
        shaped = {
            name: (
                self.dims + values.dims[1:],
                values.data.reshape(self.shape + values.shape[1:]),
                values.attrs,
            )
            for name, values in variables.items()
        }
        return xr.Dataset(shaped, {**self.frame.coords.variables, **runs.coords.variables}, self.frame.attrs)


def marked(status: str, count: int) -> xr.Dataset:
    """Runs that have nothing but a status."""
    return xr.Dataset({"status": ("run", np.full(count, status, object))})
