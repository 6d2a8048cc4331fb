"""`check`: all that can be said about a loop before it is simulated."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.analysis.agents import Agents
from covey.analysis.gains import best_common_gain
from covey.analysis.graphs import TooLarge, components, reach_condition, require_size
from covey.analysis.instant import IdealCoupling
from covey.analysis.jacobian import Point
from covey.analysis.linear import Linear
from covey.analysis.loop import Loop, NotTimeInvariant
from covey.analysis.operating import locate, missing_input, require_invariance
from covey.analysis.points import during_run, exact_formation, starting_point
from covey.analysis.report import Condition, Report, bound
from covey.analysis.rise import GAINS, RiseConditions, rise_conditions
from covey.analysis.robustness import BrokenLoop
from covey.analysis.splitting import eigenvalues_of
from covey.analysis.switching import Chain, GainLoop, radius_condition
from covey.analysis.verdicts import AGREEMENT, Poles, deciding_poles, is_leaderless
from covey.component import seconds
from covey.engine.netlist import Netlist
from covey.errors import ModelError, NotCompilable, SimulationError
from covey.modifiers import modified

EXACT_ALWAYS, EXACT_ONCE = 250, 1200  # the states of a group whose poles are found at each time, or at one
LARGEST_GROUP, MOST_AGENTS, MOST_MOMENTS = 1500, 5000, 100  # beyond these a check would not be quick
KINDS = 24  # how many agents, and how many eigenvalues, an estimate pairs
VERDICTS = {"fails": "unstable", "unknown": "unknown", "marginal": "marginal", "holds": "stable"}
EVIDENCE = "Poles at frozen times are evidence and no proof, and they speak of small errors only."


@dataclass(frozen=True, repr=False, eq=False)
class Check(Report):
    """It `holds` if the graph, the theorem and the linearised loop all pass."""

    verdict: str
    """Of the linearised loop alone: "stable", "marginal", "unstable" or "unknown"."""
    theorem: RiseConditions | None
    """For a controller with the gains k1 to k4."""
    times: np.ndarray
    growth: np.ndarray
    """At each of the `times`, the largest real part of a pole, or its equivalent in 1/s."""


@dataclass
class Findings:
    rows: list[Condition] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    times: Any = ()
    growth: Any = ()

    def unknown(self, reason: str) -> None:
        self.rows.append(Condition("stability of the loop", "stable", None, "unknown"))
        self.notes.append(f"{reason[0].upper()}{reason[1:]}.")


def trajectory(loop: Loop, T: float, count: int | None = None) -> list[Point]:
    """Exact formation with the leader at rest at its start, then moving, at times up to T."""
    assert loop.graph
    count = count or (31 if loop.graph.size <= 100 else 7)
    leading = loop.upstream([loop.entry("error").path]) & loop.outer
    leading -= loop.upstream([*loop.part("disturbance"), *loop.part("switching")])
    rest = exact_formation(starting_point(loop))
    moves = any(
        loop.nodes[p].component.states or "t" in loop.nodes[p].component.arguments("observe") for p in leading
    )
    return [rest, *(exact_formation(point, True) for point in during_run(loop, T, count, leading) if moves)]


def _estimate(point: Point) -> Poles:
    """The poles that the team would have if all its agents were like one of them."""
    agents = Agents(point, KINDS)
    assert agents.linear.graph
    values = eigenvalues_of(agents.linear.graph)[int(is_leaderless(point.loop)) :]
    picks = np.r_[np.linspace(0, len(values) - 1, KINDS).astype(int), np.angle(values).argmax()]
    return Poles.of([agents.closed(values[picks])])


def frozen_poles(points: list[Point]) -> tuple[list[Poles], str]:
    """The poles at each point, and a note if they are estimates."""
    try:
        return [deciding_poles(Linear(point), EXACT_ALWAYS) for point in points], ""
    except TooLarge:
        note = "The team is large and its agents differ, so the poles are estimates: those of teams of like agents"
    found = [_estimate(point) for point in points]
    worst = int(np.argmax([poles.slowest.real for poles in found]))
    try:
        exact = deciding_poles(Linear(points[worst]), EXACT_ONCE)
    except TooLarge:
        return found, f"{note}."
    found = [exact if i == worst or p.slowest.real > exact.slowest.real else p for i, p in enumerate(found)]
    return found, f"{note}. The worst is exact, and caps the others."


def _judge(
    points: list[Point], growth: list[float], row: Callable[[int, str], Condition], to: Findings
) -> None:
    """A row for the start, and one for the worst time along the leader's path."""
    to.rows.append(row(0, ", leader at rest" * (len(points) > 1)))
    if len(points) > 1:
        worst = 1 + int(np.argmax(growth[1:]))
        to.rows.append(row(worst, f", worst at t = {points[worst].time:.3g} of {points[-1].time:g} s"))
    to.times, to.growth = [0.0, *(point.time for point in points[2:])], [max(growth[:2]), *growth[2:]]


def _fixed_graph(points: list[Point], to: Findings, mode: str = "") -> None:
    require_invariance(points[0])
    found, note = frozen_poles(points)
    _judge(points, [p.slowest.real for p in found], lambda i, where: found[i].condition(mode + where), to)
    to.notes += [note] if note and note not in to.notes else []


def _markov(chain: Chain, points: list[Point], to: Findings) -> None:
    points = [points[0], *points[1::5]]
    radii = [chain.radius(point, MOST_MOMENTS) for point in points]
    growth = list(np.log(np.maximum(radii, 1e-300)) / (2 * chain.period))
    _judge(points, growth, lambda i, where: radius_condition(radii[i], where), to)


def _planned(loop: Loop, to: Findings) -> None:
    if loop.mode is None or loop.setting(loop.mode.path, "transition") is not None:
        K, radius = best_common_gain(GainLoop(loop, MOST_MOMENTS))
        row = radius_condition(radius, f" of the constant gain {np.round(K, 3).squeeze().tolist()!r:.60}")
        to.rows += [row] if row.verdict == "holds" else []
    to.unknown(
        "the controller chooses its gain as it runs, so no test of fixed gains decides its stability"
        + ". The constant gain shows that it has a stable one to find" * bool(to.rows)
    )


def _team(loop: Loop, T: float, count: int | None, to: Findings) -> list[Point]:
    assert loop.graph
    require_size(components(loop.graph.adjacency)[-1].shape[1], "the spectrum, in a check,", LARGEST_GROUP)
    if loop.graph.size > MOST_AGENTS:
        raise TooLarge(f"a check takes up to {MOST_AGENTS:,} agents; stability(bd) takes more")
    if loop.planned:
        _planned(loop, to)
        return []
    points = trajectory(loop, T, count)
    if loop.mode is None:
        _fixed_graph(points, to)
    elif loop.setting(loop.mode.path, "transition") is not None:
        _markov(Chain(loop), points, to)
    else:
        for mode in range(len(loop.graph.modes)):
            _fixed_graph(
                [point.fixing({loop.mode: np.float64(mode)}) for point in points], to, f" in mode {mode}"
            )
        to.rows, to.times, to.growth = [row._replace(required="", verdict="") for row in to.rows], (), ()
        to.unknown("the modes follow a given order, and the poles of each do not decide the switched loop")
    if size := max(map(missing_input, points[:1])):
        to.notes.append(
            f"The controller cannot give the input of {size:.3g} that holds exact formation, so an error will remain."
        )
    to.notes += [AGREEMENT] * is_leaderless(loop) + [
        EVIDENCE if len(points) > 1 else "This speaks of small errors only."
    ]
    return points


def _network(settings: Mapping[str, Any], points: list[Point], to: Findings) -> None:
    """What the links do to a loop that is stable with ideal ones."""
    effects = [name for name in ("loss", "threshold", "interval") if settings.get(name) is not None]
    small = [name for name in ("noise", "quantum") if settings.get(name) is not None]
    to.notes.insert(0, "The poles are those with ideal links.")
    delay = np.unique(settings["delay"] if settings["delay"] is not None else 0.0)
    exact = len(delay) == 1 and not effects + small and (settings.get("own") == "sent" or not delay.any())
    if points and points[0].loop.mode is None and all(row.verdict == "holds" for row in to.rows):
        worst = [points[0], *points[1::5]]
        row = bound(
            "delay of the links, s",
            float(delay.max()),
            "<",
            min(BrokenLoop(p, "coupled").delay_margin for p in worst),
        )
        to.rows.append(row if exact else row._replace(verdict=""))
    elif delay.any():
        exact = False
    if not exact:
        to.unknown("the delay margin is for one delay of all differences, and these links do more than that")


def _theorem(netlist: Netlist) -> RiseConditions | None:
    gains = [netlist.values.get(f"controller.{name}") for name in GAINS]
    graph = netlist.graph
    if graph is None or len(graph.modes) > 1 or graph.unreached or any(gain is None for gain in gains):
        return None
    return rise_conditions(graph, *gains)


def check(
    bd: Any, T: float = 30.0, *, params: Mapping[str, Any] | None = None, points: int | None = None
) -> Check:
    """Will this loop work? The graph, the gain conditions that apply, and the linearised loop, together.

    A team is linearised at exact formation, at several times along the leader's path, for which only the
    leader is simulated. What cannot be decided reads "unknown", with the reason.

    Args:
        bd: the diagram.
        T: how far to follow the leader, in seconds.
        params: modifiers by dotted path, as for `simulate`.
        points: how many times to look at; 31, or 7 for more than 100 agents.
    """
    T = seconds(T, "T")
    if points is not None and (not isinstance(points, int | np.integer) or points < 2):
        raise ModelError(f"points: expected a whole number of at least 2, got {points!r}")
    with modified(bd, params):
        netlist = Netlist(bd)
        coupling = netlist.top.children.get("coupling")
        links = dict(getattr(coupling and coupling.part, "settings", {}))
        if "delay" in links:
            bd, params = bd.copy().replace("coupling", IdealCoupling()), None
    theorem, found = _theorem(netlist), Findings()
    first = list(theorem.conditions) if theorem is not None else []
    first = first or ([reach_condition(netlist.graph)] if netlist.graph else [])
    if first and first[0].verdict == "fails":
        found.unknown("no gains can make this team agree")
    else:
        loop = Loop(bd, params)
        try:
            if loop.is_team:
                path = _team(loop, T, points, found)
                if "delay" in links:
                    _network(links, path, found)
            else:
                found.rows.append(deciding_poles(Linear(locate(loop, None))).condition())
        except (TooLarge, NotTimeInvariant, NotCompilable, SimulationError) as error:
            found.unknown(str(error))
    verdict = next(word for key, word in VERDICTS.items() if any(row.verdict == key for row in found.rows))
    notes = list(theorem.notes) if theorem is not None else []
    if theorem is not None and (theorem.holds, verdict) == (True, "unstable"):
        notes.append("The theorem's bounds ignore the plant, and these gains do not stabilise this one.")
    if theorem is not None and (theorem.holds, verdict) == (False, "stable"):
        notes.append("The theorem does not cover these gains, though they may well work.")
    title = "The loop's stability is unknown" if verdict == "unknown" else f"The linearised loop is {verdict}"
    rows, notes = (*first, *found.rows), notes + found.notes
    return Check(title, rows, tuple(notes), verdict, theorem, np.array(found.times), np.array(found.growth))
