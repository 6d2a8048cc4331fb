"""Operating points: exact formation, an equilibrium that a trim finds, or a time of a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from covey.analysis.linear.jacobian import Point, flat, jacobian
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.newton import rate_jacobian, solve
from covey.analysis.linear.vector_field import TIME, Entry
from covey.analysis.refusals import TrimFailed
from covey.core.equivalents import Noise
from covey.core.errors import ModelError, SimulationError
from covey.engine.compiled import Runner
from covey.engine.program import Program
from covey.model.binding import validate
from covey.model.roles import ROLES
from covey.simulation import run_settings
from covey.solvers.choice import solver_name

AT_REST = 1e-7  # a rate this small, relative to the largest state, counts as zero


def starting_point(loop: Loop) -> Point:
    """The diagram at t = 0, with κ and a planned gain fixed."""
    start = loop.vector_field.start
    states = {entry: value for entry, value in start.items() if entry.kind == "state"}
    return Point(loop, 0.0, states, {entry: start[entry] for entry in _learned(loop)} | loop.hold)


def _learned(loop: Loop) -> list[Entry]:
    """Signals to hold. κ has ‖ζ‖₁ in it besides its state, so holding the state is not enough."""
    return [*loop.learned(ROLES.learned_gain), *([loop.planned] if loop.planned else [])]


def exact_formation(start: Point, moving: bool = False) -> Point:
    """Every error zero, without the disturbance or a network's estimate, and the input that keeps it so.

    The leader stands still unless `moving`. The controller's states give as much of that input as
    they can, and the rest is `added` to it.
    """
    loop, plant = start.loop, start.loop.plant_states()
    error, u = loop.entry(ROLES.error), loop.entry(ROLES.command)
    sources = {*loop.part(ROLES.disturbance), *loop.declaring(Noise)}
    quiet = [e for e in loop.vector_field.shapes if e.kind == "signal" and e.path in sources]
    fixed = {entry: np.zeros(loop.shape(entry)) for entry in (*quiet, *loop.learned(ROLES.estimate))}
    fixed |= start.fixed
    point = solve(
        start.fixing({**fixed, u: np.zeros(loop.shape(u))}),
        plant,
        lambda p: p.result[error].ravel(),
        lambda p: jacobian(p, [error], plant, coupled=False),
    )
    point = _kept_in_place(point, moving)
    needed, rest = point.fixed[u], [e for e in loop.states() if e not in plant and e.path not in loop.outer]
    point = solve(
        point,
        rest,
        lambda p: flat([*map(p.rate, rest), p.result[u] - needed]),
        lambda p: rate_jacobian(p, rest, [u], rest, coupled=False),
    )
    return replace(point, fixed=fixed, added={u: needed - point.result[u]})


def _kept_in_place(point: Point, moving: bool) -> Point:
    """With the input for which the errors stay zero, and the plant's other states at rest."""
    loop, plant = point.loop, point.loop.plant_states()
    error, u = loop.entry(ROLES.error), loop.entry(ROLES.command)
    outside = [e for e in loop.vector_field.shapes if e.kind == "state" and e.path in loop.outer]
    sight = jacobian(point, [error], plant, coupled=False)
    seen = np.bincount(sight.indices, minlength=sight.shape[1])
    hidden = [entry for entry, part in loop.parts(plant, seen).items() if not part.any()]
    drift = np.zeros(sight.shape[0])
    if moving:
        motion = flat([*map(point.rate, outside), np.ones(())])[None]
        drift = point.along(
            motion, loop.vector_field.indices([*outside, TIME]), loop.vector_field.indices([error])
        )[0]

    def jacobian_at(p: Point) -> Any:
        matrix = rate_jacobian(p, plant, [], [*hidden, u], coupled=False)
        resting = np.isin(loop.vector_field.indices(plant), loop.vector_field.indices(hidden))
        return sparse.vstack([sight @ matrix, matrix[resting]], format="csr") if hidden else sight @ matrix

    def residual(p: Point) -> np.ndarray:
        return flat([sight @ flat(map(p.rate, plant)) + drift, *map(p.rate, hidden)])

    return solve(point, [*hidden, u], residual, jacobian_at)


def spare_states(point: Point) -> int:
    """How many of the states that the errors depend on stay free at exact formation, as a heading does."""
    error, plant = point.loop.entry(ROLES.error), point.loop.plant_states()
    elsewhere = replace(point, states={**point.states, **{e: point.states[e] + 0.1 for e in plant}})
    sight, other = (jacobian(p, [error], plant, coupled=False) for p in (point, elsewhere))
    if not (sight != other).nnz:  # a linear output mixes states, but leaves none free
        return 0
    return max(0, len(np.unique(sight.indices)) - sight.shape[0])


def trimmed(point: Point, targets: Mapping[Entry, np.ndarray], free: Sequence[Entry]) -> Point:
    """An equilibrium near `point` at which some signals and states have given values."""
    states, given = point.loop.states(), {e: value for e, value in targets.items() if e.kind == "state"}
    wanted = [entry for entry in targets if entry not in given]
    unknowns = [entry for entry in (*states, *free) if entry not in given]
    if both := set(wanted) & set(free):
        raise ModelError(f"{dotted(both.pop())} is free and has a target; give it that value with hold=")

    def misses(p: Point) -> dict[Entry, np.ndarray]:
        signals = {entry: p.result[entry] + p.added.get(entry, 0.0) - targets[entry] for entry in wanted}
        return {entry: p.rate(entry) for entry in states} | signals

    point = solve(
        replace(point, states={**point.states, **given}),
        unknowns,
        lambda p: flat(misses(p).values()),
        lambda p: rate_jacobian(p, states, wanted, unknowns, coupled=True),
    )
    entry, size = largest(misses(point))
    if entry and not size <= tolerance(point):
        what = (
            f"changes by {size:.3g} a second" if entry.kind == "state" else f"misses its target by {size:.3g}"
        )
        raise TrimFailed(
            f"the trim found no equilibrium: {dotted(entry)} still {what}. Give trim another guess "
            "or free a signal, or take a time of a run with at=<seconds>"
        )
    return point


def dotted(entry: Entry) -> str:
    return f"{entry.path}.{entry.name}"


def largest(values: Mapping[Entry, np.ndarray]) -> tuple[Entry | None, float]:
    sizes = {
        e: float(np.nan_to_num(np.abs(v), nan=np.inf, posinf=np.inf).max(initial=0))
        for e, v in values.items()
    }
    return max(sizes.items(), key=lambda item: item[1], default=(None, 0.0))


def tolerance(point: Point) -> float:
    return AT_REST * (1 + largest({entry: point.states[entry] for entry in point.loop.states()})[1])


def during_run(loop: Loop, T: float, count: int, only: Iterable[str] | None = None) -> list[Point]:
    """The points at `count` even times from 0 to T. With `only`, just those blocks run."""
    start, netlist = starting_point(loop), loop.netlist
    signals = [entry for entry in (*_learned(loop), loop.mode) if entry and entry not in loop.hold]
    if only is not None:
        netlist, signals = netlist.with_nodes({p: node for p, node in loop.nodes.items() if p in only}), []
    states = [entry for entry in start.states if entry.path in netlist.nodes]
    columns: dict[Entry, np.ndarray] = {}
    if states or signals:
        validate(netlist, T)
        settings = run_settings(None, T, T / (count - 1), int(loop.settings.seed))
        program = Program(netlist, [entry[1:] for entry in (*states, *signals)], solver_name(None))
        outcome = Runner(program, settings).run(settings, lambda time: None)
        if failure := outcome.failure:
            raise SimulationError(str(failure), failure.time, failure.block)
        if len(outcome.columns[0]) < count:
            raise ModelError(f"the run stops before t = {T:g} s")
        columns = dict(zip((*states, *signals), outcome.columns, strict=True))

    def at(index: int, entries: list[Entry]) -> dict[Entry, np.ndarray]:
        return {entry: columns[entry][index].reshape(loop.shape(entry)) for entry in entries}

    return [
        Point(loop, float(t), {**start.states, **at(i, states)}, {**start.fixed, **at(i, signals)})
        for i, t in enumerate(np.linspace(0, T, count))
    ]
