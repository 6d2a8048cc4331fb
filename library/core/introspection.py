"""What a Python function is made of, and whose it is."""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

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


class Variable(NamedTuple):
    """An attribute of `owner`, or a global if the owner is a module's dict."""

    owner: Any
    name: str

    def read(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.name, ABSENT)
        if isinstance(self.owner, type) and self.name in vars(self.owner):
            return vars(self.owner)[self.name]  # as it was defined, and not as a descriptor gives it
        try:
            return getattr(self.owner, self.name)
        except (AttributeError, ValueError):  # the latter from an empty cell
            return ABSENT

    def write(self, value: Any) -> None:
        if not isinstance(self.owner, dict):
            setattr(self.owner, self.name, value)
        elif value is ABSENT:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value


def variables(code: Any) -> list[Variable]:
    """The variables through which a function, a class or a wrapper of one reaches other values.

    Whatever has to know what users' code can read or change follows these. Other values have none.
    """
    if isinstance(code, types.FunctionType):
        return _function_variables(code)
    names: Iterable[str] = ()
    if isinstance(code, type):
        if not in_library(code.__module__):
            names = "__bases__", *(name for name, member in vars(code).items() if _is_own(name, member))
    elif isinstance(code, types.MethodType):
        names = "__func__", "__self__"
    elif isinstance(code, functools.partial):
        names = "func", "args", "keywords"
    elif isinstance(code, property):
        names = ("fget",)
    elif (callable(code) or isinstance(code, classmethod)) and hasattr(code, "__wrapped__"):
        names = ("__wrapped__",)  # jitted, cached or static
    return [Variable(code, name) for name in names]


def is_library_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and in_library(value.__globals__.get("__name__"))


def _is_own(name: str, member: Any) -> bool:
    """Whether the class's author wrote this member, rather than Python."""
    is_automatic = name.startswith(("__", "_abc")) or isinstance(member, types.MemberDescriptorType)
    return isinstance(member, types.FunctionType) or not is_automatic


def _function_variables(function: types.FunctionType) -> list[Variable]:
    found = [Variable(cell, "cell_contents") for cell in function.__closure__ or ()]
    if is_library_function(function):  # it may wrap a function of the user's
        return found
    code, modules = function.__code__, set()
    found += [Variable(function.__globals__, name) for name in sorted(names_in(code, "GLOBAL"))]
    for variable in found:  # which grows meanwhile, for a package's modules
        module = variable.read()
        if isinstance(module, types.ModuleType) and module not in modules:
            modules.add(module)
            if not in_library(module.__name__):
                found += [Variable(vars(module), name) for name in sorted(names_in(code))]
            elif module is np and "random" in names_in(code):
                found.append(Variable(np, "random"))
    return found + [Variable(function, name) for name in ("__defaults__", "__kwdefaults__", "__dict__")]


@functools.lru_cache(maxsize=4096)
def bytecode(code: types.CodeType) -> str:
    """A digest that is the same in every process, and wherever in its file the code stands."""

    def plain(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return bytecode(constant)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    parts = code.co_code, code.co_names, list(map(plain, code.co_consts))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
