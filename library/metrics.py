"""Figures of merit of a run. Each keeps the dimensions that it does not sum over, so sweeps work too."""

import numpy as np
import xarray as xr

from covey.errors import ModelError, unknown


def aci(run: xr.Dataset) -> xr.DataArray:
    """The average control input Σ uᵢᵀuᵢ / 2N against time (81)."""
    u = run["u"]
    return (u**2).sum(u.dims[-2:], skipna=False).rename("ACI") / (2 * run.sizes["agent"])


def afe(run: xr.Dataset) -> xr.DataArray:
    """The average formation error Σ ‖eᵢ‖₁ / 2N against time (81)."""
    e = run["e"]
    return abs(e).sum(e.dims[-2:], skipna=False).rename("AFE") / (2 * run.sizes["agent"])


def peak_input(run: xr.Dataset) -> xr.DataArray:
    """The largest |u| of any agent at any sample."""
    u = run["u"]
    return abs(u).max(u.dims[-3:], skipna=False).rename("peak_input")


def input_energy(run: xr.Dataset) -> xr.DataArray:
    """E = Σ u²·dt over agents, inputs and time. Each sample holds until the next, so the last adds nothing."""
    u = _signal(run, "u")
    power = (u**2).sum(u.dims[u.dims.index("time") + 1 :], skipna=False)
    held_for = run["time"].diff("time", label="lower")
    return (power * held_for).sum("time", skipna=False).drop_attrs().rename("input_energy")


def consensus_time(run: xr.Dataset, tolerance: float = 0.05, signal: str = "error") -> xr.DataArray:
    """For each state, the time from which every agent's |error| stays within `tolerance`.

    It is infinite where the last sample lies outside, so that medians count such a run as slow.
    """
    outside = ~(abs(_signal(run, signal)) <= tolerance).all("agent")
    following = run["time"].shift(time=-1, fill_value=np.inf)
    settled = following.where(outside, run["time"][0].item()).max("time")
    return settled.transpose(*(d for d in outside.dims if d != "time")).rename("consensus_time")


def mse(run: xr.Dataset, about: str = "leader", signal: str = "error") -> xr.DataArray:
    """The mean squared error of each agent and state (14), about the "leader" or the "final" value."""
    if about not in ("leader", "final"):
        raise unknown("choice", about, ("leader", "final"), "about")
    error = _signal(run, signal)
    centre = error.isel(time=-1, drop=True) if about == "final" else 0
    return ((error - centre) ** 2).mean("time", skipna=False).drop_attrs(deep=False).rename("MSE")


def _signal(run: xr.Dataset, name: str) -> xr.DataArray:
    if name not in run:
        raise ModelError(f"the run has no signal {name!r}; simulate it with record=[{name!r}]")
    return run[name]
