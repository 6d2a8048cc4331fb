"""`check`: all that can be said about a loop before it is simulated."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.analysis.criteria.rise import RiseConditions, declared_gains, rise_conditions
from covey.analysis.criteria.switching import Chain, GainLoop, best_common_gain, radius_condition
from covey.analysis.criteria.verdicts import Poles, deciding_poles, omissions
from covey.analysis.graph.facts import components, reach_condition
from covey.analysis.graph.splitting import deciding_eigenvalues
from covey.analysis.linear.agents import Agents
from covey.analysis.linear.equilibrium import during_run, exact_formation, spare_states, starting_point
from covey.analysis.linear.jacobian import Point
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import excess_input, locate, missing_input, require_invariance
from covey.analysis.refusals import TooLarge, Undecided, require_size
from covey.analysis.report import Condition, Report, bound
from covey.core.component import seconds
from covey.core.errors import ModelError, NotCompilable, SimulationError
from covey.graph.graph import Graph
from covey.hierarchy.elaboration import elaborate
from covey.model.netlist import Netlist
from covey.model.roles import ROLES
from covey.modeling.modifiers import modified

EXACT_ALWAYS, EXACT_ONCE = 250, 1200  # the states of a group whose poles are found at each time, or at one
LARGEST_GROUP, MOST_AGENTS, MOST_MOMENTS = 1500, 5000, 100  # beyond these a check would not be quick
KINDS = 24  # how many agents, and how many eigenvalues, an estimate pairs
EVIDENCE = "Poles at frozen times are evidence and no proof, and they speak of small errors only."
SMALL_ERRORS = "A linearisation speaks of small errors only."
VERDICTS = {"fails": "unstable", "unknown": "unknown", "marginal": "marginal", "holds": "stable"}
DISAGREEMENTS = {
    (True, "unstable"): "The theorem's bounds ignore the plant and the timing, and miss this instability.",
    (False, "stable"): "The theorem does not cover these gains, though they may well work.",
}


def _require_quick(graph: Graph) -> None:
    if graph.size > MOST_AGENTS:
        raise TooLarge(f"a check takes up to {MOST_AGENTS:,} agents, and this team has {graph.size:,}")
    require_size(components(graph.adjacency)[-1].shape[1], "a check of this graph", LARGEST_GROUP)


def _along_path(loop: Loop, T: float, count: int) -> list[Point]:
    """Exact formation at even times up to T. Empty if nothing moves the formation."""
    leading = loop.upstream([loop.entry(ROLES.error).path]) & loop.outer
    leading -= {*loop.part(ROLES.disturbance), *loop.part(ROLES.switching)}
    blocks = [loop.nodes[path].component for path in leading]
    if not any(block.states or {"t", "k", "since"} & {*block.arguments("observe")} for block in blocks):
        return []
    return [
        exact_formation(point, moving=True) for point in during_run(loop, T, count, loop.upstream(leading))
    ]


def _some(points: list[Point]) -> list[Point]:
    """The leader at rest, and up to seven times from the first to the last, for a costly test."""
    rest, *path = points
    return [rest, *(path[i] for i in np.linspace(0, len(path) - 1, min(7, len(path))).astype(int))]


def _estimate(point: Point) -> Poles:
    """The poles that the team would have if all its agents were like one of them."""
    agents = Agents(point, KINDS)
    values = deciding_eigenvalues(agents.graph, point.loop.is_leaderless)
    picks = np.r_[np.linspace(0, len(values) - 1, KINDS).astype(int), np.angle(values).argmax()]
    return Poles.of([agents.closed(values[picks])])


def _undecided(row: Condition) -> Condition:
    return row if row.verdict == "holds" else row._replace(verdict="unknown")


class Findings:
    """The rows and notes of a check. Its points start with the leader at rest, and then follow it."""

    def __init__(self) -> None:
        self.rows: list[Condition] = []
        self.limits: list[Condition] = []
        self.notes: list[str] = []
        self.growth: Sequence[float] = ()
        self.times: Sequence[float] = ()

    def unknown(self, reason: str) -> None:
        self.rows.append(Condition("stability of the loop", "stable", None, "unknown"))
        self.notes.append(f"Undecided: {reason}.")

    def examine(self, loop: Loop, T: float, count: int | None) -> None:
        if not (loop.is_team and loop.graph):
            self.rows.append(deciding_poles(Linear(locate(loop, None))).condition(" at the equilibrium"))
            return
        is_markov = loop.transition is not None
        if loop.planned:
            self._planned(loop, testable=is_markov or loop.mode is None)
            return
        points = [rest := exact_formation(starting_point(loop))]
        require_invariance(rest)
        if not (spare := spare_states(rest)):
            points += _along_path(loop, T, count or (31 if loop.graph.size <= 100 else 7))
        if excess := max(map(excess_input, points)):
            self.limits.append(bound("input that the formation needs past the limit", excess, "≤", 0))
            raise Undecided("the actuator cannot keep the team in exact formation")
        if is_markov or loop.arrivals:
            self._mean_square(Chain(loop), _some(points))
        elif loop.mode:
            self._given_modes(loop, points)
        elif spare:
            self._with_spare_states(rest, spare)
        else:
            self._fixed_graph(points)
        if size := missing_input(rest):
            learns = any(loop.nodes[path].component.adaptive for path in loop.part(ROLES.controller))
            outcome = "has to learn it" if learns else "gives it only at an error, which will remain"
            self.notes.append(f"Exact formation needs an input of {size:.3g}. The controller {outcome}.")
        signs = [path for path, node in loop.nodes.items() if "layer" in node.component.arguments("observe")]
        if signs and not loop.learned(ROLES.learned_gain):
            self.notes.append(f"The sign in {signs[0]} has no slope, so the poles are those without it.")
        self.notes += [*omissions(loop), EVIDENCE if len(points) > 1 else SMALL_ERRORS]

    def _judge(self, points: list[Point], growth: list[float], row: Callable[[int, str], Condition]) -> None:
        """A row for the leader at rest, and one for the worst time along its path."""
        self.rows.append(row(0, ", leader at rest" * (len(points) > 1)))
        if len(points) > 1:
            worst = 1 + int(np.argmax(growth[1:]))
            self.rows.append(row(worst, f", worst at t = {points[worst].time:.3g} of {points[-1].time:g} s"))
        self.times, self.growth = [0.0, *(point.time for point in points[2:])], [max(growth[:2]), *growth[2:]]

    def _fixed_graph(self, points: list[Point], mode: str = "") -> None:
        try:
            found = [deciding_poles(Linear(point), EXACT_ALWAYS) for point in points]
        except TooLarge:
            if (Linear(points[0]).owners >= 0).all():
                self._estimated(points, mode)
                return
            points = _some(points)  # links with states of their own keep the agents from being taken apart
            found = [deciding_poles(Linear(point), EXACT_ONCE) for point in points]
        self._judge(points, [p.slowest.real for p in found], lambda i, at: found[i].condition(mode + at))

    def _estimated(self, points: list[Point], mode: str) -> None:
        found = [_estimate(point) for point in points]
        growth = [poles.slowest.real for poles in found]
        self._judge(points, growth, lambda i, at: _undecided(found[i].condition(f"{mode}{at}, estimated")))
        self.notes.append(
            "The agents are many and unlike, so each estimate is the worst of some teams of like ones."
        )
        with contextlib.suppress(TooLarge):
            exact = deciding_poles(Linear(points[np.argmax(growth)]), EXACT_ONCE)
            self.rows.append(exact.condition(f"{mode}, exact at the worst estimate"))

    def _with_spare_states(self, rest: Point, spare: int) -> None:
        found = deciding_poles(Linear(rest), EXACT_ONCE).without_origin(spare)
        self._judge([rest], [found.slowest.real], lambda i, at: _undecided(found.condition()))
        self.notes.append(
            "The formation leaves some states of the plant free, such as a heading. So only the start is "
            "looked at, and their poles at zero are left out."
        )

    def _given_modes(self, loop: Loop, points: list[Point]) -> None:
        assert loop.graph and loop.mode
        for mode in range(len(loop.graph.modes)):
            self._fixed_graph(
                [p.fixing({loop.mode: np.array(float(mode))}) for p in points], f" in mode {mode}"
            )
        self.rows = [row._replace(required="", verdict="") for row in self.rows]
        self.times = self.growth = ()
        self.unknown("the modes follow a given order, and the poles of each do not decide the switched loop")

    def _mean_square(self, chain: Chain, points: list[Point]) -> None:
        radii = [chain.radius(point, MOST_MOMENTS) for point in points]
        growth = list(np.log(np.maximum(radii, 1e-300)) / (2 * chain.period))
        self._judge(points, growth, lambda i, at: radius_condition(radii[i], at))

    def _planned(self, loop: Loop, testable: bool) -> None:
        with contextlib.suppress(ModelError):  # the row is a help, and needs a small team with state feedback
            if testable:
                K, radius = best_common_gain(GainLoop(loop, MOST_MOMENTS))
                named = (
                    f" of the constant gain {np.round(K, 3).squeeze().tolist()}"
                    if K.size <= 4
                    else " of a constant gain"
                )
                self.rows += [radius_condition(radius, named)] if radius < 1 else []
        self.unknown(
            "the controller chooses its gain as it runs, so no test of fixed gains settles it"
            + ". The constant gain shows that there is a stable one to find" * bool(self.rows)
        )


@dataclass(frozen=True, repr=False, eq=False)
class Check(Report):
    """It `holds` if the graph, the theorem and the linearised loop all pass."""

    verdict: str
    """The verdict on the linearised loop alone: "stable", "marginal", "unstable" or "unknown"."""
    theorem: RiseConditions | None
    """The conditions of Theorem 1, for a controller that declares `is_rise`."""
    times: np.ndarray
    growth: np.ndarray
    """At each of the `times`, the largest real part of a pole, or its equivalent in 1/s."""


def _theorem(netlist: Netlist) -> RiseConditions | None:
    gains, graph = declared_gains(netlist), netlist.graph
    if graph is None or len(graph.modes) > 1 or graph.unreached or gains is None:
        return None
    k1, k2, k3, k4 = gains
    return rise_conditions(graph, np.min(k1), k2, np.min(k3), np.min(k4))  # these may differ by axis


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
    netlist = elaborate(modified(bd, params))
    theorem, found = None, Findings()
    rows = [reach_condition(netlist.graph)] if netlist.graph else []
    try:
        if rows and rows[0].verdict == "fails":
            found.unknown("no gains can make this team agree")
        else:
            if netlist.graph:
                _require_quick(netlist.graph)
            theorem = _theorem(netlist)
            found.examine(Loop(bd, params), T, points)
    except (Undecided, NotCompilable, SimulationError) as error:
        found.unknown(str(error).rstrip("."))
    verdict = next(word for key, word in VERDICTS.items() if any(row.verdict == key for row in found.rows))
    notes = list(dict.fromkeys(found.notes))
    if theorem is not None:
        rows = list(theorem.conditions)
        notes = [*theorem.notes, *filter(None, [DISAGREEMENTS.get((theorem.holds, verdict))]), *notes]
    title = "The loop's stability is unknown" if verdict == "unknown" else f"The linearised loop is {verdict}"
    path = np.array(found.times), np.array(found.growth)
    return Check(title, (*rows, *found.limits, *found.rows), tuple(notes), verdict, theorem, *path)
