"""Runs and sweeps on disk: netCDF to load again, and MATLAB and CSV files for other programs."""

import csv
import functools
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from covey.core.errors import ModelError, unknown
from covey.results.files import PathLike, suffix_of, writing
from covey.results.tables import spreadsheet_text

FORMAT = 1
MAT_BYTES = 2**31 - 1024  # the format's limit, less room for a variable's header
PACKAGES = ("covey", "bdsim", "diffrax", "jax", "numpy", "scipy", "xarray")
MATLAB_KEYWORD = re.compile(
    "break|case|catch|classdef|continue|else|elseif|end|for|function|global|if|otherwise|parfor|persistent|"
    "return|spmd|switch|try|while"
)


def as_run(run: Any) -> xr.Dataset:
    """The argument, which must be a Dataset."""
    if not isinstance(run, xr.Dataset):
        raise ModelError(f"expected a run or a sweep, an xarray.Dataset, got {type(run).__name__}")
    return run


def _versions(run: xr.Dataset) -> dict[str, str]:
    """The versions of Python and the packages that decide a run's numbers. A loaded run keeps its own."""
    return run.encoding.get("versions") or {"python": platform.python_version(), **installed()}


@functools.cache
def installed() -> dict[str, str]:
    """The version of each of `PACKAGES`."""
    return {name: d.version for name in PACKAGES for d in importlib.metadata.distributions(name=name)}


def save(run: xr.Dataset, path: PathLike) -> None:
    """Write a run or a sweep as netCDF, with its settings, its parameters and the versions of packages."""
    from h5netcdf import CompatibilityError

    names = [*as_run(run).variables, *run.dims]
    if Path(path).suffix.lower() in (".mat", ".csv"):
        raise ModelError(f"{path}: save writes netCDF; use covey.export for this format")
    # netCDF reads a slash as a group, so such a name is stored with a slash that only looks the same.
    renamed = {str(name).replace("/", "∕"): name for name in names if "/" in str(name)}
    stored = run.rename({name: stand_in for stand_in, name in renamed.items()}).drop_encoding()
    stored.attrs = run.attrs | {
        "covey_format": FORMAT,
        "covey_versions": json.dumps(_versions(run)),
        "covey_names": json.dumps(renamed),
    }
    with writing(path) as draft:
        try:
            stored.to_netcdf(draft, engine="h5netcdf")
        except (CompatibilityError, TypeError, ValueError) as error:
            raise ModelError(f"cannot write {path}: {error}") from error


def read(path: PathLike) -> xr.Dataset:
    """Read what `save` wrote. The result is identical to what was saved."""
    if not Path(path).expanduser().is_file():
        raise ModelError(f"cannot read {path}: there is no such file")
    try:
        with xr.open_dataset(
            Path(path).expanduser(), engine="h5netcdf", decode_timedelta=False, phony_dims="sort"
        ) as run:
            found = run.attrs.pop("covey_format", None)
            if is_readable := isinstance(found, np.integer) and found <= FORMAT:
                run.load()
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        cause = "it is cut short" if "truncated" in str(error) else "it is no covey run, or it is damaged"
        raise ModelError(f"cannot read {path}: {cause} ({str(error).splitlines()[0]})") from error
    if found is None:
        raise ModelError(f"cannot read {path}: it is no covey run, as it has no attribute covey_format")
    if not is_readable:
        raise ModelError(
            f"cannot read {path}: it has format {found}, and this covey reads up to {FORMAT}. Update covey."
        )
    run.encoding["versions"] = json.loads(run.attrs.pop("covey_versions"))
    renamed = json.loads(run.attrs.pop("covey_names"))
    run.attrs = {name: v.item() if isinstance(v, np.generic) else v for name, v in run.attrs.items()}
    return run.rename(renamed)


def export(run: xr.Dataset, path: PathLike, signals: Iterable[str] | None = None) -> None:
    """Write all signals, or the named ones, as a MATLAB .mat file or a .csv file."""
    writers = {".mat": _write_mat, ".csv": _write_csv}
    write, known = writers[suffix_of(path, writers)], [str(name) for name in as_run(run)]
    chosen = known if signals is None else [signals] if isinstance(signals, str) else list(signals)
    if not chosen:
        raise ModelError(f"{path}: expected at least one signal to export")
    for name in set(chosen) - set(known):
        raise unknown("signal", name, known)
    with writing(path) as draft:
        write(run.drop_vars(set(known) - set(chosen)), draft)


def _write_mat(run: xr.Dataset, path: Path) -> None:
    from scipy.io import savemat

    for name, variable in run.variables.items():
        if variable.nbytes > MAT_BYTES:
            raise ModelError(
                f"{name} takes {variable.nbytes / 2**30:.1f} GiB, and a .mat file holds under 2 GiB in a "
                "variable. Export a part of it, or use covey.save, whose files MATLAB's ncread opens"
            )
    contents: dict[str, Any] = {"covey": None}
    about = {}
    for name, variable in run.variables.items():
        key = _identifier(str(name), contents)
        contents[key] = variable.values.astype(object) if variable.dtype.kind == "U" else variable.values
        dims = np.array([str(dim) for dim in variable.dims], object)
        about[key] = {"name": str(name), "dims": dims, "units": variable.attrs.get("units", "")}
    settings = {_identifier(name, ()): value for name, value in run.attrs.items()}
    contents["covey"] = {"signals": about, "settings": settings, "versions": _versions(run)}
    savemat(path, contents, appendmat=False, long_field_names=True, oned_as="column")


def _identifier(name: str, taken: Iterable[str]) -> str:
    """A name that MATLAB can load, and that is still free."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII)[:56]
    word = word if word[:1].isalpha() and not MATLAB_KEYWORD.fullmatch(word) else f"x{word}"
    used = set(taken)
    return next(
        free for free in (word, *(f"{word}_{n}" for n in range(2, len(used) + 2))) if free not in used
    )


def _write_csv(run: xr.Dataset, path: Path) -> None:
    """Write a row for each run and time, and a column for each entry of each signal."""
    timed = [data.dims[: data.dims.index("time") + 1] for data in run.values() if "time" in data.dims]
    rows = max(timed, key=len, default=None) or run.get("status", next(iter(run.values()))).dims
    sizes = {dim: run.sizes[dim] for dim in rows}
    heads, columns = [], []
    labels = [coord for name, coord in run.coords.items() if name not in run.dims]  # such as paired values
    for data in [*(run[dim] for dim in sizes), *labels, *run.values()]:
        inner = {dim: size for dim, size in data.sizes.items() if dim not in sizes}
        marks = [[f"{dim}={label}" for label in data[dim].values] for dim in inner]
        unit = f" ({data.attrs['units']})" if data.attrs.get("units") else ""
        for index in np.ndindex(*inner.values()):
            entry = " ".join(texts[i] for texts, i in zip(marks, index, strict=True))
            heads.append(spreadsheet_text(f"{data.name}{f'[{entry}]' if entry else ''}{unit}"))
        variable = data.variable
        if data.dtype.kind in "UO":
            variable = variable.copy(
                data=np.vectorize(lambda text: spreadsheet_text(str(text)), [object])(data.values)
            )
        columns.append(variable.set_dims(sizes | inner).values)
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # the mark tells Excel that it is UTF-8
        writer = csv.writer(file)
        writer.writerow(heads)
        for row in np.ndindex(*sizes.values()):
            writer.writerow([value for column in columns for value in np.ravel(column[row]).tolist()])
