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

from covey.engine import kernel

T = TypeVar("T")
IN_MEMORY = 128
ON_DISK = 1000
RANDOM_SETTINGS = "jax_default_prng_impl", "jax_threefry_partitionable", "jax_random_seed_offset"
CPU_FACTS = "vendor_id", "model name", "flags", "CPU part", "Features"  # keys of /proc/cpuinfo

_memory: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()
_turns: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def remembered(key: Hashable, make: Callable[[], T]) -> T:
    """The result of `make()`, which is kept in memory under `key` while it is among the last used.

    A thread waits only for other threads that are making the same entry.
    """
    kernel.require_threads()
    key = key, random_settings()
    with _lock:
        turn = _turns.setdefault(key, threading.RLock())
    with turn:
        made = make() if (found := _memory.get(key)) is None else found
        keep(key, made)
    return made


def recall(key: Hashable) -> Any:
    """The value that is kept in memory under `key`, or None."""
    return _memory.get(key)


def keep(key: Hashable, value: Any) -> None:
    """Keep a value in memory, and forget the least recently used ones beyond `IN_MEMORY`."""
    with _lock:
        _memory[key] = value
        _memory.move_to_end(key)
        while len(_memory) > IN_MEMORY:
            _memory.popitem(last=False)


def folder() -> Path:
    """The folder in which programs are stored."""
    return Path(os.environ.get("COVEY_CACHE") or platformdirs.user_cache_dir("covey"))


def random_settings() -> tuple[Any, ...]:
    """Those of JAX's settings that decide which numbers a seed gives."""
    return tuple(getattr(jax.config, name, None) for name in RANDOM_SETTINGS)


@functools.cache
def source_digest() -> str:
    """A hash of covey's own source code."""
    spec: Any = util.find_spec("covey")
    sources = sorted(Path(spec.origin).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@functools.cache
def _installation() -> tuple[Any, ...]:
    """What a program depends on besides its diagram. Machines that agree in this can share programs."""
    packages = [metadata.version(name) for name in ("jax", "jaxlib", "diffrax")]
    system = platform.system(), platform.machine(), platform.python_version()
    device = jax.devices()[0].device_kind, _processor(), os.environ.get("XLA_FLAGS")
    return source_digest(), packages, system, device


def _processor() -> Any:
    """The processor's model and instruction sets. Machines that share a cache may differ in them."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = [platform.processor()]
    else:
        lines = sorted({line for line in lines if line.startswith(CPU_FACTS)})
    return lines, np.show_config(mode="dicts")["SIMD Extensions"]


class Loaded:
    """A program from disk. If its first call fails, it is compiled again."""

    def __init__(self, program: jax.stages.Compiled, remake: Callable[[], jax.stages.Compiled]) -> None:
        self._program = program
        self._remake: Callable[[], jax.stages.Compiled] | None = remake

    def __getattr__(self, name: str) -> Any:
        return getattr(self._program, name)

    def __call__(self, *args: Any) -> Any:
        if (remake := self._remake) is None:
            return self._program(*args)
        try:
            result = jax.block_until_ready(self._program(*args))
        except jax.errors.JaxRuntimeError:
            self._program = remake()
            result = self._program(*args)
        self._remake = None
        return result


def stored(key: Hashable, make: Callable[[], list[Any]]) -> list[Any]:
    """The programs or plain data that `make()` gives, read from disk or else made and written there.

    If the folder cannot be read or written, that only costs time.
    """
    name = hashlib.sha256(repr((_installation(), random_settings(), key)).encode()).hexdigest()
    path = folder() / f"{name}.program"

    @functools.cache
    def made() -> list[Any]:
        hits, programs = kernel.jax_cache_hits(), make()
        with contextlib.suppress(Exception):
            path.unlink(missing_ok=True)
            if kernel.jax_cache_hits() == hits:
                _write(path, programs)
        return programs

    def guarded(index: int, found: Any) -> Any:
        return Loaded(found, lambda: made()[index]) if isinstance(found, jax.stages.Compiled) else found

    with contextlib.suppress(Exception):
        return [guarded(index, found) for index, found in enumerate(_read(path))]
    return made()


def _read(path: Path) -> list[Any]:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        # Loading runs the file's code, so only files that no other user can write are trusted.
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError(path)
        data = zlib.decompress(file.read())  # its checksum catches corruption
    name, entries = pickle.loads(data)
    if name != path.name:
        raise ValueError(path)
    return [kernel.deserialized(entry) if is_code else entry for is_code, entry in entries]


def _write(path: Path, programs: list[Any]) -> None:
    entries = [
        (True, kernel.serialized(p)) if isinstance(p, jax.stages.Compiled) else (False, p) for p in programs
    ]
    data = zlib.compress(pickle.dumps((path.name, entries)), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    # `files.writing` would not do: this file must be private, and must replace a link, not follow it.
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False) as file:
        file.write(data)
    os.replace(file.name, path)
    for old in sorted(path.parent.glob("*.program"), key=lambda entry: entry.stat().st_mtime)[:-ON_DISK]:
        old.unlink()
