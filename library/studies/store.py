"""Finished chunks on disk, so that a sweep that was killed carries on."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import xarray as xr

from covey.core.errors import ModelError
from covey.results.files import is_draft, writing
from covey.results.storage import load, save
from covey.simulation import Job
from covey.studies.digest import digest
from covey.studies.study import Study

FORMAT = 1


class Store:
    """A folder with `study.json` and one netCDF file for each finished chunk."""

    def __init__(self, folder: str | os.PathLike[str], study: Study, chunk: int) -> None:
        self.folder, manifest = Path(folder).expanduser(), Path(folder).expanduser() / "study.json"
        ours = {"format": FORMAT, "study": identify(study), "chunk": chunk}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if all(map(is_draft, self.folder.iterdir())):  # a kill may have left one
                with writing(manifest) as draft:
                    draft.write_text(json.dumps(ours))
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

    def read(self, runs: range) -> xr.Dataset | None:
        """A finished chunk. None if it is not there, is damaged, or was cut short by the clock."""
        try:
            chunk = load(self._path(runs))
        except ModelError:
            return None
        return None if any(status.startswith("timed out") for status in chunk["status"].values) else chunk

    def write(self, runs: range, chunk: xr.Dataset) -> None:
        save(chunk, self._path(runs))


def identify(study: Study) -> str:
    """A digest of everything that decides a study's results."""
    plan, jobs = study.plan, []
    for run in plan.along_each_axis():
        try:
            job = study.job(run)
        except ModelError as error:
            jobs.append(str(error))
        else:
            jobs.append(_digest(_describe(job)))
    return _digest((jobs, (plan.axes, study.settings, study.options, study.metrics, study.keeps_signals)))


def _digest(value: Any) -> str:
    try:
        return digest(value)
    except TypeError as error:
        raise ModelError(
            f"store: this study could not be recognised later, as a metric or a block uses an object "
            f"that cannot be stored ({error}). Read its data into an array first"
        ) from error


def _describe(job: Job) -> Any:
    netlist = job.netlist
    if job.runner:
        code: Any = job.runner.key, netlist.clocks
    else:
        nodes = [(path, node.sources, node.clock, node.part) for path, node in netlist.nodes.items()]
        code = nodes, [(scope.path, scope.settings) for scope in netlist.scopes]
    return code, netlist.values, list(job.recording)
