"""Operating points as users name them and see them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.analysis.graph.splitting import probe
from covey.analysis.linear.equilibrium import (
    dotted,
    during_run,
    exact_formation,
    largest,
    starting_point,
    tolerance,
    trimmed,
)
from covey.analysis.linear.jacobian import Point
from covey.analysis.linear.loop import BRIEFLY, Loop, as_names
from covey.analysis.linear.vector_field import Entry
from covey.analysis.refusals import NotTimeInvariant
from covey.analysis.report import Report, bound, fact
from covey.core.component import EQUATIONS, seconds
from covey.core.errors import ModelError, unknown
from covey.model.roles import ROLES

LATER = (0.0137, 0.731, 4.177, 61.39)  # seconds, in no simple ratio, at which Jacobians are compared


class NoEquilibriumWarning(UserWarning):
    """A diagram is linearised at a point where it would not stay."""


@dataclass(frozen=True, repr=False, eq=False)
class OperatingPoint(Report):
    """Arrays by dotted path. It `holds` if it is an equilibrium."""

    time: float
    states: dict[str, np.ndarray]
    signals: dict[str, np.ndarray]
    fixed: dict[str, np.ndarray]
    """Signals that were replaced by these constants."""
    added: dict[str, np.ndarray]
    """What has to be added to some signals to stay here."""
    residual: float
    """The largest rate of a state."""


def described(point: Point) -> OperatingPoint:
    loop = point.loop
    worst, residual = largest({entry: point.rate(entry) for entry in loop.states()})
    rows = [bound(f"largest rate, that of {dotted(worst)}", residual, "≤", tolerance(point))] if worst else []
    rows += [fact(f"most added to {dotted(e)}", float(np.abs(v).max())) for e, v in point.added.items()]
    values = {e: v + point.added.get(e, 0.0) for e, v in point.result.items() if e.kind == "signal"}
    values |= point.fixed
    sources = {name: Entry("signal", *s) for name, s in loop.netlist.signals.items() if isinstance(s, tuple)}
    signals = {name: values[entry] for name, entry in sources.items() if entry in values}
    states, fixed, added = (
        {dotted(e): v for e, v in d.items()} for d in (point.states, point.fixed, point.added)
    )
    title = f"Operating point at t = {point.time:g} s"
    return OperatingPoint(title, tuple(rows), (), point.time, states, signals, fixed, added, residual)


def _with_states(point: Point, states: Mapping[str, Any]) -> Point:
    known = {dotted(entry): entry for entry in point.states}
    known |= {e.path: e for e in point.states if len(point.loop.nodes[e.path].component.states) == 1}
    for name in states.keys() - known:
        raise unknown("state", name, map(dotted, point.states))
    given = {known[name]: point.loop.shaped(known[name], value, name) for name, value in states.items()}
    return replace(point, states={**point.states, **given})


def _signals(loop: Loop, values: Mapping[str, Any], state: bool = False) -> dict[Entry, np.ndarray]:
    entries = {name: loop.entry(name, state) for name in values}
    return {entry: loop.shaped(entry, values[name], name) for name, entry in entries.items()}


def _beyond_rounding(point: Point, inputs: Mapping[Entry, np.ndarray]) -> float:
    size = largest(inputs)[1]
    return size if size > 100 * tolerance(point) else 0.0


def missing_input(point: Point) -> float:
    """The largest input that exact formation needs and the controller cannot give."""
    return _beyond_rounding(point, point.added)


def excess_input(point: Point) -> float:
    """How far the input that exact formation needs lies beyond the actuator's limit."""
    shortfall = point.loop.signal(ROLES.shortfall)
    return _beyond_rounding(point, {shortfall: point.result[shortfall]} if shortfall else {})


def require_invariance(point: Point) -> None:
    """Refuse a loop whose Jacobian changes with time. Steps, and what acts on a team, stay as they are."""
    loop = point.loop
    inner = [loop.nodes[path] for path in loop.vector_field.plan.evaluated if path not in loop.outer]
    asked = {
        node.path: {name for e in EQUATIONS[1:] for name in node.component.arguments(e)} for node in inner
    }
    for node in inner:
        if (
            "key" in asked[node.path]
            and node.component.states
            and node.path in loop.upstream(node.upstream())
        ):
            raise NotTimeInvariant(
                f"the diagram has no time-invariant linearisation: {node.title} acts at random"
            )
    if not any(names & {"t", "k", "key", "since"} for names in asked.values()):
        return
    states = loop.vector_field.indices(loop.states())
    direction = probe(len(states))[None]
    now = point.along(direction, states, states)[0]
    for later in LATER:
        then = replace(point, later=later).along(direction, states, states)[0]
        for index in states[np.abs(then - now) > 1e-9 * np.abs(now).max(initial=0)][:1]:
            entry = loop.vector_field.entry_at(index)
            raise NotTimeInvariant(
                f"the diagram has no time-invariant linearisation: the slopes of {dotted(entry)} change "
                "with time. Freeze it with at=<seconds>, or hold the signal that varies"
            )


def require_choices(loop: Loop, *free: Entry | None) -> None:
    """Refuse a loop whose mode, planned gain or losses are neither held nor among the `free` signals."""
    if loop.arrivals and loop.arrivals not in free:
        raise NotTimeInvariant(
            "the diagram has no time-invariant linearisation: its links act at random. Take mean_square(bd)"
        )
    for entry, name, value in ((loop.mode, ROLES.mode, "0"), (loop.planned, ROLES.planned_gain, "gain")):
        if entry and entry not in (*loop.hold, *free):
            raise NotTimeInvariant(
                f"the diagram has no time-invariant linearisation: {name} changes as it runs. Give "
                f"hold={{{name!r}: {value}}}" + ", or take a time of a run with at=<seconds>" * (not free)
            )


def _given_point(start: Point, at: Any) -> Point:
    loop = start.loop
    if isinstance(at, OperatingPoint):
        fixed, added = {**start.fixed, **_signals(loop, at.fixed), **loop.hold}, _signals(loop, at.added)
        return replace(_with_states(start, at.states), time=at.time, fixed=fixed, added=added)
    if isinstance(at, Mapping):
        require_choices(loop)
        return _with_states(start, at)
    if np.size(at) != 1 or np.asarray(at).dtype.kind not in "iuf" or not 0 <= np.asarray(at).item() < np.inf:
        raise ModelError(
            f"at: expected a time from 0 on, a point from trim or a dict of states, got {at!r:.60}"
        )
    require_choices(loop, loop.mode, loop.planned)
    if not np.any(at):
        return during_run(loop, BRIEFLY, 2)[0] if loop.mode or loop.planned else start
    return during_run(loop, seconds(at, "at"), 2)[1]


def locate(loop: Loop, at: Any) -> Point:
    """The point that `at` names: None, a time of a run, an `OperatingPoint`, or values of states."""
    if at is None:
        require_choices(loop)
        point = (
            exact_formation(starting_point(loop)) if loop.is_team else trimmed(starting_point(loop), {}, ())
        )
        require_invariance(point)
        if loop.is_team and (size := excess_input(point)):
            _warn(f"exact formation is no equilibrium: the residual is an input of {size:.3g} past the limit")
        elif size := missing_input(point):
            _warn(
                f"exact formation is no equilibrium: the residual is an input of {size:.3g} that the "
                "controller does not give. It is taken as added to u; at=trim(bd) is where the loop rests"
            )
        return point
    point = _given_point(starting_point(loop), at)
    worst, residual = largest({entry: point.rate(entry) for entry in loop.states()})
    if worst and not residual <= tolerance(point):
        _warn(f"this point is no equilibrium: the residual is {residual:.3g}, the rate of {dotted(worst)}")
    return point


def _warn(message: str) -> None:
    warnings.warn(message, NoEquilibriumWarning, stacklevel=4)


def trim(
    bd: Any,
    guess: Mapping[str, Any] | None = None,
    targets: Mapping[str, Any] | None = None,
    free: str | Iterable[str] = (),
    **options: Any,
) -> OperatingPoint:
    """An equilibrium, with the sources, the leader and the learned values held as they start.

    Args:
        bd: the diagram.
        guess: states to start the search from, by path. The others start as the diagram does, or in a
            team loop at exact formation.
        targets: the values that some signals or states must have there.
        free: signals to which the search may add a constant, in order to meet the targets.
        options: `params`, `hold`, `include` and `slopes`, as for `linearize`.

    Raises:
        TrimFailed: if the search ends anywhere else. It gives the residual.
    """
    loop = Loop(bd, **options)
    require_choices(loop)
    point = starting_point(loop)
    if loop.is_team:
        point = replace(point, states=exact_formation(point).states)
    wanted, free_signals = _signals(loop, targets or {}, state=True), [*map(loop.entry, as_names(free))]
    return described(trimmed(_with_states(point, guess or {}), wanted, free_signals))
