"""Compiled programs, kept in memory and on disk.

JAX's own disk cache looks a program up by its lowered text, so each process would trace and lower it
again. Ours looks it up by the diagram's structure.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import tempfile
import threading
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from importlib import metadata, util
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

T = TypeVar("T")
IN_MEMORY = 128
ON_DISK = 1000

_memory: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()
_turns: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def remembered(key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, once for each of the keys last used. Threads wait only for those that make the same."""
    with _lock:
        turn = _turns.setdefault(key, threading.RLock())
    with turn:
        made = make() if (found := _memory.get(key)) is None else found
        keep(key, made)
    return made


def recall(key: Hashable) -> Any:
    return _memory.get(key)


def keep(key: Hashable, value: Any) -> None:
    with _lock:
        _memory[key] = value
        _memory.move_to_end(key)
        while len(_memory) > IN_MEMORY:
            _memory.popitem(last=False)


def folder() -> Path:
    return Path(os.environ.get("COVEY_CACHE") or platformdirs.user_cache_dir("covey"))


@functools.cache
def _installation() -> bytes:
    """A digest of all that a program depends on besides its diagram: our source, JAX and the processor."""
    digest = hashlib.sha256()
    spec: Any = util.find_spec("covey")
    for source in sorted(Path(spec.origin).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    device = jax.devices()[0]
    facts = [metadata.version(name) for name in ("jax", "jaxlib", "diffrax")]
    facts += [
        platform.node(),
        platform.platform(),
        platform.python_version(),
        device.device_kind,
        _processor(),
    ]
    digest.update(repr([*facts, os.environ.get("XLA_FLAGS")]).encode())
    return digest.digest()


def _processor() -> str:
    """Its instruction sets: machines that share a home folder, or an image, may differ in them."""
    return repr(np.show_config(mode="dicts")["SIMD Extensions"])


def stored(key: Hashable, make: Callable[[], list[Any]]) -> list[Any]:
    """Programs or plain data from disk, or made and written there. A folder that fails only costs time."""
    path = folder() / f"{hashlib.sha256(_installation() + repr(key).encode()).hexdigest()}.program"
    with contextlib.suppress(Exception):
        return _read(path)
    programs = make()
    with contextlib.suppress(Exception):
        _write(path, programs)
    return programs


def _read(path: Path) -> list[Any]:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        # Loading runs the file's code, so in a shared folder only one's own files will do.
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(path)
        data = zlib.decompress(file.read())  # its checksum catches corruption
    name, entries = pickle.loads(data)
    if b"lapack_" in data or jax.default_backend() != "cpu":
        # jaxlib loads its linear algebra only when it lowers such a call, and crashes without it.
        jax.jit(jax.numpy.linalg.inv).lower(np.eye(2))
    if name != path.name:
        raise ValueError(path)
    return [
        serialize_executable.deserialize_and_load(entry[0], entry[1], entry[2], None, jax.devices()[:1])
        if is_code
        else entry
        for is_code, entry in entries
    ]


def _write(path: Path, programs: list[Any]) -> None:
    entries = [
        (True, serialize_executable.serialize(p)) if isinstance(p, jax.stages.Compiled) else (False, p)
        for p in programs
    ]
    data = zlib.compress(pickle.dumps((path.name, entries)), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `files.writing`: this file is for its owner alone, and must replace a link, not follow it.
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False) as file:
        file.write(data)
    os.replace(file.name, path)
    for old in sorted(path.parent.glob("*.program"), key=lambda entry: entry.stat().st_mtime)[:-ON_DISK]:
        old.unlink()
