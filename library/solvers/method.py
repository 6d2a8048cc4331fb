"""What the step control asks of an integration method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from covey.core.component import Array
from covey.model.model import Memory

State = list[Array]
"""The states that a linear solve covers as one vector, then each other state as it is."""


class Cached(NamedTuple):
    """A large part of a workspace, such as a factorisation. A repeated step need not restore it."""

    value: Any


class Task(NamedTuple):
    """A step from y at t to t1."""

    t: Array
    t1: Array
    y: State
    memory: Memory
    workspace: Any
    tolerance: Array
    """That of the previous step, for each entry of the vector. It is zero at the first."""
    steps_per_radian: Array
    rejected: Array
    """True if the previous step was rejected."""
    jumped: Array
    """True if the rates may have jumped since the previous step."""
    reviewed: Array
    """True if the step's `damp` will be used, and so has to stand for the Jacobian at its start."""


class Attempt(NamedTuple):
    """One step, before it is accepted or rejected."""

    y: State
    error: State
    rate: State
    """At the start of the step, or zero for a part where the method does not have it."""
    change: State
    """How far the states have moved."""
    bend: State
    """How far they have strayed from a straight line: about h²·|ÿ|/2."""
    at: Callable[[Array], State]
    """The states at a time within the step."""
    damp: Callable[[Array], Array]
    """Takes a disturbance of the vector's rate to what is left of it once the stiff modes have settled."""
    probe: Callable[[], tuple[State, State]]
    """A direction that is rich in the fastest modes, and its product with the Jacobian."""
    workspace: Any
    """What the method keeps for its next step."""
    watched: dict[float, list[Array]] = {}
    """The model's watched signals at the stages that are accurate, by their share of the step."""
    damps_growth: Callable[[], Array] | None = None
    """Whether the step is too long for an unstable mode to show. None if the method cannot tell."""


class Method(Protocol):
    """A one-step method with an error estimate and dense output."""

    order: float
    """The error estimate goes as the step to this power."""
    error_constant: float
    """The estimate for ẏ = −y is about this times the step to that power."""
    safety: float
    """The share of `rtol` that one step may use, so that the error of a whole run is of that size."""
    implicit: bool

    def workspace(self, y: State, memory: Memory) -> Any:
        """Arrays in the shapes of what a step keeps. They are all zero at the first step."""

    def attempt(self, task: Task) -> Attempt:
        """Take the step, without judging it."""
