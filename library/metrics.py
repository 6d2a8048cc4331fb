"""Figures of merit of a run. Each keeps the dimensions that it does not sum over, so sweeps work too."""

import xarray as xr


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
