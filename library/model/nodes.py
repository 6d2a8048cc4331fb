"""The parts of a netlist: its leaf blocks, and the scopes that enclose them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from covey.core.component import Clock, Component
from covey.core.parameters import Parameter

Signal: TypeAlias = tuple[str, str]
"""A leaf block's path and one of its outputs or states."""
Source: TypeAlias = Signal | float | np.ndarray
"""What feeds an input: a signal, or a constant."""


def join(*names: str) -> str:
    return ".".join(filter(None, names))


def within(path: str, part: str) -> bool:
    """Whether `path` is the block or subsystem `part`, or lies inside it."""
    return f"{path}.".startswith(f"{part}.")


@dataclass(frozen=True, eq=False, repr=False)
class Scope:
    """The diagram, or one use of a subsystem. The blocks in it can follow its parameters."""

    path: str
    home: str
    """The path that its parameters are kept under. It differs from `path` in a second use."""
    parent: Scope | None
    settings: Mapping[str, Any]
    declared: Mapping[str, Parameter]
    component: Component | None = None
    """The declarations of one of covey's subsystems, without its inside."""
    children: Mapping[str, Scope | Node] = field(default_factory=dict)
    inputs: Mapping[str, Source] = field(default_factory=dict)
    outputs: Mapping[str, Source] = field(default_factory=dict)
    bus: Mapping[str, Source] = field(default_factory=dict)

    def chain(self) -> Iterator[Scope]:
        """This scope, and then each one around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class Early(NamedTuple):
    """Outputs of a block that do not depend on some of its inputs, and so are known before those."""

    outputs: tuple[str, ...]
    unread: Mapping[str, tuple[int, ...]]
    """The shape of each such input."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One use of a leaf block."""

    path: str
    home: str
    """The path that its parameters are kept under."""
    component: Component
    scope: Scope
    clock: Clock | None
    sources: Mapping[str, Source] = field(default_factory=dict)
    """What feeds each input."""
    traces: tuple[str, ...] = ()
    """If it is a sink that shows its inputs, the names under which a run records them."""
    stands_for: tuple[str, ...] = ()
    """The blocks that it computes at once, if it is a bank."""
    early: tuple[Early, ...] = ()
    """If it lies on a loop that only some of its outputs close, those outputs, the earliest first."""
    start_is_given: bool = False
    """True if its whole initial state is a parameter, so that `initial` is not called."""

    def __repr__(self) -> str:
        return self.title

    @property
    def held(self) -> bool:
        """True if its outputs change only when its clock ticks."""
        return self.clock is not None and not self.component.stock

    @property
    def flows(self) -> bool:
        """True if it has continuous states."""
        return self.clock is None and bool(self.component.states)

    @property
    def title(self) -> str:
        return f"{self.path} ({self.component.title})"

    @property
    def outputs(self) -> Mapping[str, Source]:
        return {name: (self.path, name) for name in self.component.outputs}

    def feeds(self, *equations: str) -> list[Signal]:
        """The signals that these equations read; without any, all that feed this block."""
        names = self.component.reads(*equations) if equations else self.sources
        return [source for name in names if isinstance(source := self.sources[name], tuple)]

    def upstream(self, *equations: str) -> list[str]:
        """The paths of the blocks that give those signals."""
        return [path for path, _ in self.feeds(*equations)]
