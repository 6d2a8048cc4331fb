"""`load`, and the layout of the folder in which a sweep stores its chunks."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from covey.core.errors import ModelError
from covey.results.files import PathLike
from covey.results.grid import Grid, marked
from covey.results.stack import Stack
from covey.results.storage import read

STORE_FORMAT = 2
MANIFEST, GRID = "study.json", "grid.nc"


def load(path: PathLike) -> xr.Dataset:
    """Read a file that `save` wrote, or the folder of a sweep's `store`, finished or not.

    The result is identical to what was saved, or to what the sweep returns. The `status` of a run that
    is not in the store is "not run".
    """
    folder = Path(path).expanduser()
    return _read_store(folder) if folder.is_dir() else read(path)


def chunk_name(runs: range) -> str:
    """The name of the file that holds these runs in a store."""
    return f"runs-{runs.start}-{runs.stop}.nc"


def manifest_of(folder: Path) -> dict[str, Any] | None:
    """The contents of a store's manifest, or None if the folder is not a store."""
    try:
        found = json.loads((folder / MANIFEST).read_text("utf-8"))
    except (OSError, ValueError):
        return None
    is_ours = isinstance(found, dict) and isinstance(found.get("format"), int) and "study" in found
    return found if is_ours else None


def _read_store(folder: Path) -> xr.Dataset:
    if (manifest := manifest_of(folder)) is None:
        raise ModelError(f"cannot read {folder}: it is no sweep's store, as it has no readable {MANIFEST}")
    if manifest["format"] > STORE_FORMAT:
        raise ModelError(
            f"cannot read {folder}: it has format {manifest['format']}, and this covey reads up to "
            f"{STORE_FORMAT}. Update covey."
        )
    names = (re.fullmatch(r"runs-(\d+)-(\d+)\.nc", path.name) for path in folder.iterdir())
    chunks = [range(int(name[1]), int(name[2])) for name in names if name]
    if (folder / GRID).exists():
        grid = Grid(read(folder / GRID), tuple(manifest["dims"]), tuple(manifest["metrics"]))
    else:  # format 1 has only the runs' numbers
        numbers = np.arange(max((runs.stop for runs in chunks), default=0))
        grid = Grid(xr.Dataset(coords={"run": numbers}), ("run",), ())
    stack, statuses = Stack(grid.size), marked("not run", grid.size)["status"]
    encoding = grid.frame.encoding
    for runs in sorted(chunks, key=lambda runs: runs.start):
        try:
            chunk = read(folder / chunk_name(runs))
        except ModelError as error:
            chunk = marked(str(error), len(runs))
        statuses.values[runs.start : runs.stop] = chunk["status"].values
        stack.insert(runs, chunk.drop_vars("status"))
        encoding = encoding or chunk.encoding
    result = grid.arranged(stack.dataset().assign(status=statuses))
    result.encoding = encoding
    return result
