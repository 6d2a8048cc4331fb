"""Figures of merit of a run. Each keeps the dimensions that it does not sum over, so sweeps work too."""

import numpy as np
import xarray as xr

from covey.core.errors import ModelError, unknown


def aci(run: xr.Dataset) -> xr.DataArray:
    """The average control input Σ uᵢᵀuᵢ / 2N against time (81)."""
    u = _filled(run, "u")
    return _named((u**2).sum(_entries(u), skipna=False) / (2 * _agents(run, "u")), "ACI", u, "({})²")


def afe(run: xr.Dataset) -> xr.DataArray:
    """The average formation error Σ ‖eᵢ‖₁ / 2N against time (81)."""
    e = _filled(run, "e")
    return _named(abs(e).sum(_entries(e), skipna=False) / (2 * _agents(run, "e")), "AFE", e)


def peak_input(run: xr.Dataset) -> xr.DataArray:
    """The largest |u| of any agent at any time, also between the samples."""
    u = _filled(run, "u")
    peak = abs(u).max(["time", *_entries(u)], skipna=False)
    if "u_peak" in run and run.sizes["time"] > 1:
        between = run["u_peak"].isel(time=slice(1, None)).fillna(0).max(["time", *_entries(u)], skipna=False)
        peak = peak.where(~(between > peak), between)
    return _named(peak, "peak_input", u)


def input_energy(run: xr.Dataset) -> xr.DataArray:
    """E = Σ ∫ u² dt over agents and inputs. In a run without `u_energy`, each sample holds until the next."""
    u = _filled(run, "u")
    energies = (u**2).sum(_entries(u), skipna=False) * run["time"].diff("time", label="lower")
    energy = energies.sum("time", skipna=False)
    if "u_energy" in run:
        total = _filled(run, "u_energy")
        exact = (total.isel(time=-1, drop=True) - total.isel(time=0, drop=True)).sum(
            _entries(u), skipna=False
        )
        energy = exact.fillna(energy)  # other runs of a sweep may have it
    return _named(energy, "input_energy", u, "({})²·s")


def consensus_time(run: xr.Dataset, tolerance: float = 0.05, signal: str = "error") -> xr.DataArray:
    """For each state, the time from which every agent's |error| stays within `tolerance`.

    It is infinite where the last sample lies outside, so that medians count such a run as slow.
    """
    time, outside = run["time"], ~(abs(_filled(run, signal)) <= tolerance).all("agent")
    settled = xr.where(outside, time.shift(time=-1, fill_value=np.inf), time[0].item()).max("time")
    return _named(settled, "consensus_time", time)


def mse(run: xr.Dataset, about: str = "leader", signal: str = "error") -> xr.DataArray:
    """The mean squared error of each agent and state (14), about the "leader" or the "final" value."""
    if about not in ("leader", "final"):
        raise unknown("choice", about, ("leader", "final"), "about")
    error = _signal(run, signal)
    centre = error.isel(time=-1, drop=True) if about == "final" else 0
    return _named(((error - centre) ** 2).mean("time", skipna=False), "MSE", error, "({})²")


def _signal(run: xr.Dataset, name: str) -> xr.DataArray:
    if name not in run:
        raise ModelError(f"the run has no signal {name!r}; simulate it with record=[{name!r}]")
    return run[name]


def _filled(run: xr.Dataset, name: str) -> xr.DataArray:
    """Zero for the agents and axes that only other runs of a sweep have. A failed run stays NaN."""
    signal = _signal(run, name)
    return signal.fillna(0).where(signal.notnull().any(_entries(signal))) if _has_gaps(run, name) else signal


def _agents(run: xr.Dataset, name: str) -> xr.DataArray | int:
    if not _has_gaps(run, name):
        return run.sizes["agent"]
    return run[name].notnull().any(set(_entries(run[name])) - {"agent"}).sum("agent")


def _has_gaps(run: xr.Dataset, name: str) -> bool:
    return "status" in run and bool(run[name].isnull().any())


def _entries(signal: xr.DataArray) -> list[str]:
    """The dimensions of one sample. A sweep's own come before time, and may have any name."""
    first = signal.dims.index("time") + 1 if "time" in signal.dims else max(0, signal.ndim - 2)
    return [str(dim) for dim in signal.dims[first:]]


def _named(metric: xr.DataArray, name: str, source: xr.DataArray, form: str = "{}") -> xr.DataArray:
    """`metric` with its name, and with the unit of `source` put into `form`."""
    unit = source.attrs.get("units")
    return (
        metric.drop_attrs(deep=False).assign_attrs({"units": form.format(unit)} if unit else {}).rename(name)
    )
