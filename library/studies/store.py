"""Finished chunks on disk, so that a sweep that was killed carries on."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import types
from pathlib import Path
from typing import Any

import bdsim
import numpy as np
import xarray as xr

from covey.errors import ModelError
from covey.graph import Graph
from covey.simulation import Job
from covey.studies.study import Study

FORMAT = 1


class Store:
    """A folder with `study.json` and one netCDF file for each finished chunk."""

    def __init__(self, folder: str | os.PathLike[str], study: Study, chunk: int) -> None:
        self.folder, manifest = Path(folder).expanduser(), Path(folder).expanduser() / "study.json"
        ours = {"format": FORMAT, "study": identify(study), "chunk": chunk}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not any(path.suffix != ".part" for path in self.folder.iterdir()):
                self._publish(manifest, lambda path: path.write_text(json.dumps(ours)))
        except OSError as error:
            raise ModelError(f"store: cannot write to {self.folder}: {error.strerror}") from error
        try:
            found = json.loads(manifest.read_text())
            same, self.chunk = (found["format"], found["study"]) == (FORMAT, ours["study"]), found["chunk"]
        except (OSError, ValueError, KeyError, TypeError):
            raise ModelError(
                f"store: {self.folder} holds files that are no covey study; name another folder"
            ) from None
        if not same:
            raise ModelError(
                f"store: {self.folder} holds a different study; name another folder, or delete that one"
            )

    def _path(self, runs: range) -> Path:
        return self.folder / f"runs-{runs.start}-{runs.stop}.nc"

    def _publish(self, path: Path, write: Any) -> None:
        write(partial := path.with_suffix(f".{os.getpid()}.part"))
        partial.replace(path)

    def read(self, runs: range) -> xr.Dataset | None:
        """A finished chunk. None if it is not there, is damaged, or was cut short by the clock."""
        try:
            chunk = xr.load_dataset(self._path(runs), engine="h5netcdf")
        except OSError:
            return None
        return None if any(status.startswith("timed out") for status in chunk["status"].values) else chunk

    def write(self, runs: range, chunk: xr.Dataset) -> None:
        self._publish(self._path(runs), lambda path: chunk.to_netcdf(path, engine="h5netcdf"))


def identify(study: Study) -> str:
    """A digest of everything that decides a study's results."""
    plan, jobs = study.plan, []
    for run in plan.along_each_axis():
        try:
            jobs.append(_describe_job(study.job(run)))
        except ModelError as error:
            jobs.append(str(error))
    seeds = plan.axes[-1].labels if plan.seeded else None
    parts = plan.dims, plan.shape, seeds, tuple(study.settings), jobs, study.metrics, study.keeps_signals
    return hashlib.sha256(repr(_plain(parts, set())).encode()).hexdigest()


def _describe_job(job: Job) -> Any:
    if job.runner:
        code: Any = job.runner.program.key(job.runner.values, job.settings)
    else:
        code = [(path, node.sources, node.clock, node.part) for path, node in job.netlist.nodes.items()]
    return hashlib.sha256(
        repr(_plain((code, job.netlist.values, list(job.recording)), set())).encode()
    ).hexdigest()


def _plain(value: Any, seen: set[int]) -> Any:
    """Data and code as something whose text is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict | Graph):
        return _plain(value.links if isinstance(value, Graph) else list(value.items()), seen)
    if isinstance(value, list | tuple):
        return [_plain(item, seen) for item in value]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _plain(value.co_consts, seen)
    if value is None or isinstance(value, str | bytes | int | float | slice):
        return value
    if id(value) in seen or isinstance(value, types.ModuleType):
        return getattr(value, "__name__", "")
    seen.add(id(value))
    if isinstance(value, bdsim.Block):
        methods = [member for member in vars(type(value)).values() if inspect.isfunction(member)]
        return type(value).__name__, _plain([value.parameters(), methods], seen)
    if hasattr(value, "func") and hasattr(value, "keywords"):
        return _plain([value.func, value.args, value.keywords], seen)
    if inspect.isfunction(value) and not value.__module__.startswith(
        ("covey.", "bdsim.", "numpy", "jax", "xarray")
    ):
        nested = [
            code for code in (value.__code__, *value.__code__.co_consts) if isinstance(code, types.CodeType)
        ]
        used = {
            name: value.__globals__[name] for c in nested for name in c.co_names if name in value.__globals__
        }
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _plain([value.__code__, value.__defaults__, cells, used], seen)
    return getattr(value, "__qualname__", type(value).__qualname__)
