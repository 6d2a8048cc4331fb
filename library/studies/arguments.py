"""Checks those arguments of a study that are dicts."""

from collections.abc import Callable
from typing import Any

from covey.core.errors import ModelError


def by_name(given: Any, where: str, of: str) -> dict[str, Any]:
    """A copy of the argument as a dict. A DataFrame gives its columns, and None an empty dict."""
    if given is not None and not hasattr(given, "keys"):
        raise ModelError(f"{where}: expected a dict of {of} by name, got {given!r:.60}")
    return {} if given is None else dict(given)


def functions(given: Any, where: str) -> dict[str, Callable[..., Any]]:
    """A copy of the argument, which must be a dict of functions by name."""
    named = by_name(given, where, "functions")
    if not all(isinstance(name, str) and callable(function) for name, function in named.items()):
        raise ModelError(f"{where}: expected a dict of functions by name, got {given!r:.60}")
    return named
