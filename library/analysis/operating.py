"""Operating points as users name them and see them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.analysis.instant import Entry
from covey.analysis.jacobian import Point
from covey.analysis.loop import Loop, NotTimeInvariant, as_names
from covey.analysis.points import (
    dotted,
    during_run,
    exact_formation,
    largest,
    starting_point,
    tolerance,
    trimmed,
)
from covey.analysis.report import Report, bound, fact
from covey.errors import ModelError, unknown
from covey.parameters import numbers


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


def missing_input(point: Point) -> float:
    """The largest input that exact formation needs and the controller cannot give. Zero if it is rounding."""
    size = largest(point.added)[1]
    return size if size > 100 * tolerance(point) else 0.0


def require_invariance(point: Point) -> None:
    loop = point.loop
    states = loop.instant.indices(loop.states())
    direction = np.random.default_rng(0).uniform(1, 2, (1, len(states)))
    now = point.along(direction, states, states)[0]
    for later in (0.0137, 0.731, 4.177, 61.39):
        then = replace(point, later=later).along(direction, states, states)[0]
        for index in states[np.abs(then - now) > 1e-9 * np.abs(now).max(initial=0)][:1]:
            entry = next(e for e, part in loop.instant.slices.items() if part.start <= index < part.stop)
            raise NotTimeInvariant(
                f"the diagram has no time-invariant linearisation: the slopes of {dotted(entry)} change "
                "with time. Freeze it with at=<seconds>, or hold the signal that varies"
            )


def _require_choices(loop: Loop, fixed: Mapping[Entry, Any]) -> None:
    for entry, name, remedy in (
        (loop.mode, "mode", "hold={'mode': 0}, or use mean_square"),
        (loop.planned, "K", "hold={'K': gain}"),
    ):
        if entry and entry not in fixed:
            raise NotTimeInvariant(
                f"the diagram has no time-invariant linearisation: {name} changes as it runs. "
                f"Take a time of a run with at=<seconds>, or give {remedy}"
            )


def locate(loop: Loop, at: Any) -> Point:
    """The point that `at` names: None, a time of a run, an `OperatingPoint`, or values of states."""
    point = starting_point(loop)
    if at is None:
        _require_choices(loop, loop.hold)
        point = exact_formation(point) if loop.is_team else trimmed(point, {}, ())
        require_invariance(point)
        if size := missing_input(point):
            _warn(f"exact formation is no equilibrium: it needs inputs of up to {size:.3g} that the "
                  "controller does not give. They are taken as added to u; at=trim(bd) finds where it rests")  # fmt: skip
        return point
    if isinstance(at, OperatingPoint):
        fixed = {**point.fixed, **_signals(loop, at.fixed), **loop.hold}
        point = replace(
            _with_states(point, at.states), time=at.time, fixed=fixed, added=_signals(loop, at.added)
        )
    elif isinstance(at, Mapping):
        _require_choices(loop, loop.hold)
        point = _with_states(point, at)
    elif (
        isinstance(at, str) or numbers(at, "at").size != 1 or not (time := np.asarray(at, float).item()) >= 0
    ):
        raise ModelError(
            f"at: expected a time of at least 0, a point from trim, or a dict of states, got {at!r:.60}"
        )
    else:
        point = during_run(loop, time or 1e-9, 2)[time > 0] if time or loop.mode or loop.planned else point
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
        ModelError: if the search ends anywhere else. It gives the residual.
    """
    loop = Loop(bd, **options)
    _require_choices(loop, loop.hold)
    point = starting_point(loop)
    if loop.is_team:
        point = replace(point, states=exact_formation(point).states)
    wanted, free_signals = _signals(loop, targets or {}, state=True), [*map(loop.entry, as_names(free))]
    return described(trimmed(_with_states(point, guess or {}), wanted, free_signals))
