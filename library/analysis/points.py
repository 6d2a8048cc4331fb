"""Operating points: exact formation, an equilibrium that a trim finds, or a time of a run."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from covey.analysis.instant import TIME, Entry
from covey.analysis.jacobian import Point, flat, jacobian
from covey.analysis.loop import Loop, within
from covey.engine.binding import validate
from covey.engine.compiled import Runner
from covey.engine.program import Program
from covey.engine.solvers import solver_name
from covey.errors import ModelError, SimulationError
from covey.simulation import run_settings

ITERATIONS = 50
AT_REST = 1e-7  # a rate this small, relative to the largest state, counts as zero


def starting_point(loop: Loop) -> Point:
    """The diagram at t = 0, with κ and a planned gain fixed."""
    start = loop.instant.start
    states = {entry: value for entry, value in start.items() if entry.kind == "state"}
    return Point(loop, 0.0, states, {entry: start[entry] for entry in _learned(loop)} | loop.hold)


def _learned(loop: Loop) -> list[Entry]:
    """κ holds ‖ζ‖₁ besides its state, so that holding the state is not enough."""
    kappa = loop.signal("kappa")
    is_held = kappa and loop.nodes[kappa.path].component.adaptive and kappa.path not in loop.included
    return [entry for entry in (kappa if is_held else None, loop.planned) if entry]


def _least_squares(matrix: sparse.csr_array, rhs: np.ndarray) -> np.ndarray:
    """The shortest x that brings matrix·x closest to rhs."""
    if max(matrix.shape) <= 150:
        return linalg.lstsq(matrix.toarray(), rhs, cond=1e-13, check_finite=False)[0]
    top, bottom = (sparse.eye_array(size) for size in matrix.shape)
    system = sparse.block_array([[1e-7 * top, matrix], [matrix.T, -1e-11 * bottom]], format="csc")
    return sparse_linalg.spsolve(system, np.r_[rhs, np.zeros(matrix.shape[1])])[len(rhs) :]


def _moved(point: Point, unknowns: Sequence[Entry], step: np.ndarray) -> Point:
    changed = {"states": dict(point.states), "fixed": dict(point.fixed), "added": dict(point.added)}
    ends = np.cumsum([np.prod(point.loop.shape(entry), dtype=int) for entry in unknowns])
    for entry, part in zip(unknowns, np.split(step, ends[:-1]), strict=True):
        values = changed["states" if entry.kind == "state" else "fixed" if entry in point.fixed else "added"]
        values[entry] = values.get(entry, 0.0) + part.reshape(point.loop.shape(entry))
    return replace(point, **changed)  # type: ignore[arg-type]


def solve(
    point: Point,
    unknowns: Sequence[Entry],
    residual: Callable[[Point], np.ndarray],
    slopes: Callable[[Point], sparse.csr_array],
) -> Point:
    """The nearest point where the residual is least, by damped Gauss–Newton steps."""
    for _ in range(ITERATIONS if unknowns else 0):
        matrix, error = slopes(point), residual(point)
        if not matrix.nnz or not np.isfinite(error).all():
            break
        sizes = np.sqrt((matrix * matrix).sum(axis=1))
        weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-14 * sizes.max())
        step = _least_squares(matrix * weights[:, None], -weights * error)
        small = 1e-12 * (1 + np.abs(point.arguments[1]).max())
        before = np.linalg.norm(weights * error)
        while np.abs(step).max() > small:
            trial = _moved(point, unknowns, step)
            if np.linalg.norm(weights * residual(trial)) < before:
                break
            step /= 2
        else:
            break
        point = trial
        if np.abs(weights * residual(point)).max() <= small:
            break
    return point


def rate_slopes(point: Point, states: Sequence[Entry], columns: Sequence[Entry], *more: Entry) -> Any:
    """The Jacobian of the `rate` of some states, then of `more` signals."""
    matrix = jacobian(point, [*states, *more], columns, coupled=not point.loop.is_team or not point.fixed)
    clocks = {e: clock for e in states if (clock := point.loop.nodes[e.path].clock)}
    if not clocks:
        return matrix
    instant, scale, sampled = (
        point.loop.instant,
        np.ones(point.loop.instant.size),
        np.zeros(point.loop.instant.size),
    )
    for entry, clock in clocks.items():
        scale[instant.slices[entry]], sampled[instant.slices[entry]] = 1 / clock.period, 1
    rows = instant.indices([*states, *more])
    own = sparse.diags_array(sampled, format="csr")[rows][:, instant.indices(columns)]
    return sparse.csr_array((matrix - own) * scale[rows, None])


def exact_formation(start: Point, moving: bool = False) -> Point:
    """Every error zero, without the disturbance, and the input that keeps it so.

    The leader stands still unless `moving`. The controller's states give as much of that input as
    they can, and the rest is `added` to it.
    """
    loop = start.loop
    error, u = loop.entry("error"), loop.entry("controller.u")
    quiet = [e for e in loop.instant.shapes if e.kind == "signal" and within(e.path, "disturbance")]
    start = replace(start, fixed={e: np.zeros(loop.shape(e)) for e in quiet} | dict(start.fixed))
    inner = [entry for entry in loop.states() if entry.path not in loop.outer]
    own = loop.plant_states()
    others = [entry for entry in inner if entry not in own]
    outside = [e for e in loop.instant.shapes if e.kind == "state" and e.path in loop.outer and moving]

    point = start.fixing({u: np.zeros(loop.shape(u))})
    point = solve(point, own, lambda p: flat([p.result[error]]), lambda p: jacobian(p, [error], own, False))
    sight = jacobian(point, [error], [*own, *outside, TIME], False)
    count = len(loop.instant.indices(own))
    drift = sight[:, count:] @ flat([*map(point.rate, outside), np.array(float(moving))])
    sight = sight[:, :count]
    seen = dict(zip(own, np.split(abs(sight).sum(axis=0), _ends(loop, own)), strict=False))
    hidden = [entry for entry in own if not seen[entry].any()]
    picks = sparse.eye_array(count, format="csr")[
        np.isin(loop.instant.indices(own), loop.instant.indices(hidden))
    ]
    steady = sparse.vstack([sight, picks], format="csr")  # the errors stay zero, and the other states rest
    drift = np.r_[drift, np.zeros(picks.shape[0])]
    point = solve(
        point,
        [*hidden, u],
        lambda p: steady @ flat(map(p.rate, own)) + drift,
        lambda p: steady @ rate_slopes(p, own, [*hidden, u]),
    )

    needed = point.fixed[u]
    point = solve(
        point,
        others,
        lambda p: flat([*map(p.rate, others), p.result[u] - needed]),
        lambda p: rate_slopes(p, others, others, u),
    )
    return replace(point, fixed=start.fixed, added={u: needed - point.result[u]})


def _ends(loop: Loop, entries: Sequence[Entry]) -> np.ndarray:
    return np.cumsum([np.prod(loop.shape(entry), dtype=int) for entry in entries])


def trimmed(point: Point, targets: Mapping[Entry, np.ndarray], free: Sequence[Entry]) -> Point:
    """An equilibrium near `point` at which some signals and states have given values."""
    loop = point.loop
    states = loop.states()
    point = replace(point, states={**point.states, **{e: v for e, v in targets.items() if e.kind == "state"}})
    wanted = {entry: value for entry, value in targets.items() if entry.kind == "signal"}
    unknowns = [entry for entry in (*states, *free) if entry.kind == "signal" or entry not in targets]

    def misses(p: Point) -> dict[Entry, np.ndarray]:
        return {e: p.result[e] + p.added.get(e, 0.0) - value for e, value in wanted.items()}

    point = solve(
        point,
        [entry for entry in unknowns if entry not in wanted],
        lambda p: flat([*map(p.rate, states), *misses(p).values()]),
        lambda p: rate_slopes(p, states, [entry for entry in unknowns if entry not in wanted], *wanted),
    )
    entry, size = largest({entry: point.rate(entry) for entry in states} | misses(point))
    if entry and not size <= tolerance(point):
        what = (
            "still changes by {:.3g} a second"
            if entry.kind == "state"
            else "still misses its target by {:.3g}"
        )
        raise ModelError(
            f"the trim found no equilibrium: {dotted(entry)} {what.format(size)}. Give trim another guess "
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
        netlist, signals = copy.copy(netlist), []
        netlist.nodes = {path: node for path, node in loop.nodes.items() if path in only}
        netlist.order = [node for node in netlist.order if node.path in only]
        vars(netlist).pop("clocks", None)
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
