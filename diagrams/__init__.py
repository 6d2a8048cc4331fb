"""Wiring: the papers' figures as subsystems, and the closed loops."""

import importlib
import pkgutil
from typing import Any


def __getattr__(name: str) -> Any:
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    for module in [] if name in modules or name.startswith("_") else modules:
        if name in (found := vars(importlib.import_module(f"{__name__}.{module}"))):
            return found[name]
    raise AttributeError(name)
