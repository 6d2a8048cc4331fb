"""Files that are written whole or not at all, and folders for results."""

import contextlib
import itertools
import os
import re
import secrets
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeAlias

from covey.core.errors import ModelError

PathLike: TypeAlias = str | os.PathLike[str]


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{failure}: {os.strerror(error.errno) if error.errno else error}") from error


def suffix_of(path: PathLike, known: Collection[str]) -> str:
    """The ending of `path`, which picks one of the `known` formats."""
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ModelError(f"{path}: expected a name that ends in one of {', '.join(known)}")
    return suffix


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """Gives a temporary file to write, which replaces `path` once it is complete."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{target.suffix}")
    with _explained(f"cannot write {path}"):
        draft.touch()
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def is_draft(path: Path) -> bool:
    """Whether `writing` gave this file its name."""
    return bool(re.fullmatch(r"\.[0-9a-f]{16}\.\w+", path.name))


@contextlib.contextmanager
def results_folder(given: PathLike | None, stem: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Gives a writable folder: the given one, or else the next free one of stem-1, stem-2, ...

    A new folder that is left empty is removed.
    """
    with _explained(f"cannot write to the folder {given or Path(stem).parent}"):
        folder = _next_folder(Path(stem)) if given is None else Path(given).expanduser()
        is_new = given is None or not folder.exists()
        if is_new:
            folder.mkdir(parents=True, exist_ok=True)
        elif any(folder.iterdir()) and not overwrite:
            raise ModelError(f"{folder} holds files already. Name another folder, or pass --overwrite.")
        tempfile.TemporaryFile(dir=folder).close()
    try:
        yield folder
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _next_folder(stem: Path) -> Path:
    stem.parent.mkdir(parents=True, exist_ok=True)
    endings = (path.name.removeprefix(f"{stem.name}-") for path in stem.parent.glob(f"{stem.name}-*"))
    numbers = itertools.count(1 + max((int(ending) for ending in endings if ending.isdecimal()), default=0))
    while True:
        with contextlib.suppress(FileExistsError):  # another command was quicker
            (folder := stem.with_name(f"{stem.name}-{next(numbers)}")).mkdir()
            return folder
