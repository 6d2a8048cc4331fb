"""Notices when users' code changes something that outlives its call, and undoes the change.

A trace runs such code once, where bdsim's engine runs it at every step, and it would leave tracers
in the user's variables.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from covey.core.errors import NotCompilable
from covey.core.introspection import Variable, in_library, is_library_function, variables

MOST_ITEMS = 200  # followed in one container
LARGEST_ARRAY = 100_000


def _same(now: Iterable[Any], before: list[Any]) -> bool:
    return list(map(id, now)) == list(map(id, before))


def _is_users_object(value: Any) -> bool:
    return not isinstance(value, type) and not in_library(type(value).__module__)


def _holds(variable: Variable, value: Any) -> bool:
    return variable.read() is value


class Snapshot:
    """What can be reached from some code: closures, globals, defaults, attributes and random generators."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.code: list[types.CodeType] = []
        self.has_iterator = False
        self._kept: list[tuple[Callable[[], bool], Callable[[], Any]]] = []
        self._seen: dict[int, Any] = {}
        self._waiting = deque(roots)
        while self._waiting:
            value = self._waiting.popleft()
            if not isinstance(value, str | int | float | None) and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)

    def restore(self) -> bool:
        """Put everything back, and tell whether anything had changed."""
        changed = [put_back for unchanged, put_back in self._kept if not unchanged()]
        for put_back in changed:
            put_back()
        return bool(changed)

    def _visit(self, value: Any) -> None:
        if is_library_function(value):  # its own state is not the user's concern
            self._waiting += filter(callable, (variable.read() for variable in variables(value)))
            return
        self._watch(variables(value))
        if isinstance(value, types.FunctionType):
            self.code.append(value.__code__)
        elif isinstance(value, types.BuiltinMethodType):
            self._waiting.append(value.__self__)
        elif isinstance(value, dict | list | set | deque | tuple):
            self._container(value)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= LARGEST_ARRAY:
                copy = value.copy()
                self._kept.append((lambda: value.tobytes() == copy.tobytes(), lambda: np.copyto(value, copy)))
        elif isinstance(value, np.random.Generator):
            bits = value.bit_generator
            self._generator(lambda: bits.state, functools.partial(setattr, bits, "state"))
        elif isinstance(value, np.random.RandomState) or value is np.random:
            self._generator(lambda: value.get_state(legacy=False), value.set_state)
        elif type(value) is random.Random or value is random:
            self._generator(value.getstate, value.setstate)
        elif isinstance(value, Iterator):
            self.has_iterator = True
        elif isinstance(value, types.SimpleNamespace) or _is_users_object(value):
            self._waiting += [type(value), getattr(value, "__dict__", None)]
            slots = (n for n, v in vars(type(value)).items() if isinstance(v, types.MemberDescriptorType))
            self._watch(Variable(value, name) for name in slots if hasattr(value, name))

    def _watch(self, watched: Iterable[Variable]) -> None:
        for variable in watched:
            self._waiting.append(before := variable.read())
            self._kept.append(
                (functools.partial(_holds, variable, before), functools.partial(variable.write, before))
            )

    def _container(self, container: Any) -> None:
        items = container.values if isinstance(container, dict) else container.__iter__
        before = list(items())
        self._waiting += islice(before, MOST_ITEMS)
        if not isinstance(container, tuple):
            copy = dict(container) if isinstance(container, dict) else before
            fill = container.update if isinstance(container, dict | set) else container.extend
            self._kept.append((lambda: _same(items(), before), lambda: (container.clear(), fill(copy))))

    def _generator(self, get_state: Callable[[], Any], set_state: Callable[[Any], Any]) -> None:
        before = get_state()
        self._kept.append(
            (lambda: pickle.dumps(get_state()) == pickle.dumps(before), lambda: set_state(before))
        )


@contextlib.contextmanager
def stateless(title: str, roots: Iterable[Any]) -> Iterator[Snapshot]:
    """Raises NotCompilable, with all as it was, if the body changes what can be reached from `roots`."""
    snapshot, refusal = Snapshot(roots), impure(title)
    if snapshot.has_iterator:  # which could not be wound back
        raise refusal
    try:
        yield snapshot
    finally:
        if snapshot.restore():
            raise refusal


def impure(title: str) -> NotCompilable:
    """The error for a block whose code is not a pure function."""
    return NotCompilable(f"{title} keeps hidden state or draws its own random numbers")
