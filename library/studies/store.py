"""Keeps finished chunks on disk, so that a sweep that was killed can resume."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import xarray as xr

from covey.core.errors import ModelError
from covey.engine import cache
from covey.results.files import PathLike, is_draft, writing
from covey.results.grid import Grid
from covey.results.loading import GRID, MANIFEST, STORE_FORMAT, chunk_name, manifest_of
from covey.results.storage import installed, read, save
from covey.simulation import Job
from covey.studies.digest import digest
from covey.studies.study import RUN_AGAIN, Study


class Store:
    """A folder with a manifest, the sweep's grid, and one netCDF file for each finished chunk."""

    def __init__(self, folder: PathLike, study: Study, grid: Grid, chunk: int) -> None:
        self.folder = Path(folder).expanduser()
        # Two commits may have one version number, so the source tells whether it is the same covey.
        writer = {"format": STORE_FORMAT, "covey": installed().get("covey"), "source": cache.source_digest()}
        ours = writer | {"study": identify(study), "chunk": chunk, "dims": grid.dims, "metrics": grid.metrics}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if all(map(is_draft, self.folder.iterdir())):  # a killed process may have left a draft
                with writing(self.folder / MANIFEST) as draft:
                    draft.write_text(json.dumps(ours))
        except OSError as error:
            raise ModelError(f"store: cannot write to {self.folder}: {error.strerror}") from error
        if (found := manifest_of(self.folder)) is None:
            raise ModelError(f"store: {self.folder} holds files that are no covey study; name another folder")
        if any(found.get(key) != value for key, value in writer.items()):
            raise ModelError(
                f"store: {self.folder} was written by another version of covey, whose numbers may differ. "
                f"Open it with covey.load({str(self.folder)!r}), and name another folder for this sweep"
            )
        if found["study"] != ours["study"]:
            raise ModelError(
                f"store: {self.folder} holds a different study; name another folder, or delete that one"
            )
        self.chunk: int = found["chunk"]
        save(grid.frame, self.folder / GRID)

    def read(self, runs: range) -> xr.Dataset | None:
        """A finished chunk, or None if it is missing, is damaged, or has a run to try again."""
        try:
            chunk = read(self.folder / chunk_name(runs))
        except ModelError:
            return None
        return None if chunk.attrs[RUN_AGAIN] else chunk

    def write(self, runs: range, chunk: xr.Dataset) -> None:
        """Store the results of a finished chunk."""
        save(chunk, self.folder / chunk_name(runs))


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
    kept = study.metrics, study.keeps_signals, study.only
    return _digest((jobs, plan.axes, study.settings, study.options, kept, cache.random_settings()))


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
        nodes = [
            (path, node.sources, node.clock, getattr(node.component, "block", node.component))
            for path, node in netlist.nodes.items()
        ]
        code = nodes, [(scope.path, scope.settings) for scope in netlist.scopes]
    return code, netlist.values, list(job.recording)
