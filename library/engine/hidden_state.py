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
from covey.core.introspection import ABSENT, content, in_library, names_in

MOST_ITEMS = 200  # followed in one container
LARGEST_ARRAY = 100_000


def _same(now: Iterable[Any], before: list[Any]) -> bool:
    return list(map(id, now)) == list(map(id, before))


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
        if isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._waiting += [getattr(value, "__func__", None), value.__self__]
        elif isinstance(value, functools.partial):
            self._waiting += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._waiting.append(value.fget)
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
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, Iterator):
            self.has_iterator = True
        elif isinstance(value, types.SimpleNamespace) or not in_library(type(value).__module__):
            self._object(value)
        elif callable(value):  # such as a jitted function or a static method
            self._waiting.append(getattr(value, "__wrapped__", None))

    def _function(self, function: types.FunctionType) -> None:
        cells = function.__closure__ or ()
        if in_library(function.__globals__.get("__name__")):  # it may wrap a function of the user's
            self._waiting += filter(callable, map(content, cells))
            return
        self.code.append(function.__code__)
        names = names_in(function.__code__)
        self._waiting += [function.__defaults__, function.__kwdefaults__, vars(function)]
        reached = self._namespace(function.__globals__, names_in(function.__code__, "GLOBAL"))
        reached += map(self._cell, cells)
        for module in (value for value in reached if isinstance(value, types.ModuleType)):
            if not in_library(module.__name__):
                self._namespace(vars(module), names)
            elif module is np and "random" in names:
                self._waiting.append(np.random)

    def _cell(self, cell: types.CellType) -> Any:
        before = content(cell)
        self._kept.append((lambda: content(cell) is before, lambda: setattr(cell, "cell_contents", before)))
        self._waiting.append(before)
        return before

    def _namespace(self, namespace: dict[str, Any], names: Iterable[str]) -> list[Any]:
        before = {name: namespace.get(name, ABSENT) for name in sorted(names)}

        def put_back() -> None:
            namespace.update(before)
            for name in (name for name, value in before.items() if value is ABSENT):
                del namespace[name]

        self._kept.append(
            (lambda: all(namespace.get(name, ABSENT) is value for name, value in before.items()), put_back)
        )
        self._waiting += before.values()
        return list(before.values())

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

    def _class(self, cls: type) -> None:
        if not in_library(cls.__module__):
            self._waiting += cls.__bases__
            self._attributes(cls, [name for name in vars(cls) if name != "__abstractmethods__"])

    def _object(self, instance: Any) -> None:
        self._waiting += [type(instance), getattr(instance, "__dict__", None)]
        slots = [n for n, v in vars(type(instance)).items() if isinstance(v, types.MemberDescriptorType)]
        self._attributes(instance, [name for name in slots if hasattr(instance, name)])

    def _attributes(self, owner: Any, names: list[str]) -> None:
        read = vars(owner).get if isinstance(owner, type) else functools.partial(getattr, owner)
        before = [read(name) for name in names]
        self._waiting += before

        def put_back() -> None:
            for name, value in zip(names, before, strict=True):
                if read(name) is not value:
                    setattr(owner, name, value)

        self._kept.append((lambda: _same(map(read, names), before), put_back))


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
    return NotCompilable(f"{title} keeps hidden state or draws its own random numbers")
