"""What a Python function is made of, and whose it is."""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
import types
from typing import Any

LIBRARIES = {"covey", "bdsim", "jax", "jaxlib", "numpy", "scipy", "control", "diffrax", "equinox"}
LIBRARIES |= {"xarray", "pandas", "networkx", "matplotlib"} | sys.stdlib_module_names - {"__main__"}
ABSENT = object()


def in_library(module: str | None) -> bool:
    """Whether this module's code can be taken as it was released."""
    return (module or "").partition(".")[0] in LIBRARIES


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType, kind: str = "") -> frozenset[str]:
    """The globals and attributes that a function, or one within it, may touch; or those of one kind."""
    own = (i.argval for i in dis.get_instructions(code) if i.opcode in dis.hasname and kind in i.opname)
    inner = (names_in(constant, kind) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(own).union(*inner)


def content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


@functools.lru_cache(maxsize=4096)
def bytecode(code: types.CodeType) -> str:
    """A digest that is the same in every process, and wherever in its file the code stands."""

    def plain(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return bytecode(constant)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    parts = code.co_code, code.co_names, list(map(plain, code.co_consts))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
