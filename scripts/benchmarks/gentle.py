"""Five teams that are not stiff: covey at its defaults against Diffrax at equal accuracy.

`row("unicycles", 1000, 0.1)` times one of them.
"""

import bisect
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gentle_peers as peers
import jax
import jax.numpy as jnp
import numpy as np
from contest import compiled
from timing import Row, best_time

import covey
from covey import blocks, diagrams, shapes

T = 30.0
TEAMS = ("linear", "kuramoto", "unicycles", "quadrotors", "platoon")
SIZES = (10, 100, 1000, 10_000)
COARSE, FINE = 0.1, 0.01  # the errors are taken at the coarse samples
SOLVERS = ("Tsit5", "Dopri5", "Dopri8", "Bosh3")
CONTROLLERS = {"I": (0.0, 1.0), "PI": (0.3, 0.4)}
LADDER = 10 ** -np.arange(2, 12.1, 0.25)
TIGHT = 1e-13
AGREEMENT = 1e-3  # beyond this error, the two models are not the same


class Kuramoto(covey.ContinuousBlock):
    """ṗ_i = ω_i + K·Σ_j a_ij·sin(p_j − p_i)"""

    outputs = states = {"p": covey.Port("phase", ("agent",), "rad", record=True)}
    p0 = covey.parameter(description="start phase", unit="rad", per_agent=True)
    frequency = covey.parameter(description="ω", unit="rad/s", per_agent=True)
    gain = covey.parameter(description="K", unit="1/s")

    def initial(self) -> Any:
        return self.p0

    def derivative(self, p: Any) -> Any:
        graph = self.outer("graph")
        pulls = jnp.sin(p[graph.senders] - p[graph.receivers])
        return self.frequency + self.gain * graph.weigh(pulls, 0.0)


@functools.cache
def numbers(name: str, agents: int) -> peers.Team:
    rng = np.random.default_rng(0)
    if name == "platoon":
        graph, places = covey.Graph.path(agents, {1: 1}), shapes.line(agents, 10, axes=1)
        velocity, gains, scatter = [20.0], (1.0, 2.0, 1.0), 1.0
    else:
        graph = covey.Graph.random(agents, np.arange(agents) % 10 == 0)
        velocity, gains, scatter = {
            "linear": ([1.0, 0.5], (1.0, 2.0), 1.0),
            "kuramoto": ([0.0], (1.0,), 1.0),
            "unicycles": ([1.0, 0.5], (1.0, 2.0), 0.5),
            "quadrotors": ([1.0, 0.5, 0.2], (1.0, 1.0), 0.2),
        }[name]
        places = rng.uniform(-np.pi, np.pi, (agents, len(velocity)))
    starts = places + scatter * rng.normal(size=places.shape)
    spread = rng.normal(size=agents)
    return peers.Team(graph.adjacency, graph.pinning, starts, places, np.array(velocity), gains, spread)


def diagram(name: str, agents: int) -> covey.Diagram:
    team = numbers(name, agents)
    if name == "kuramoto":
        bd = covey.Diagram(graph=covey.Graph(team.adjacency))
        bd.add("team", Kuramoto(team.starts, team.spread, *team.gains))
        return bd
    plant = {
        "linear": blocks.DoubleIntegrator,
        "unicycles": functools.partial(blocks.Unicycle, heading0=team.spread),
        "quadrotors": blocks.Quadrotor,
        "platoon": functools.partial(blocks.ThirdOrderVehicle, v0=team.velocity[0]),
    }[name](p0=team.starts)
    controller = blocks.ConsensusGain(team.gains) if name == "platoon" else blocks.ConsensusPD(*team.gains)
    graph, leader = covey.Graph(team.adjacency, team.pinning), blocks.ConstantLeader(v=team.velocity)
    return diagrams.formation(graph, team.places, plant, controller, leader, disturbance=None)


@functools.cache
def program(name: str, agents: int, solver: str, dt: float) -> Any:
    model = getattr(peers, name)(numbers(name, agents))
    return compiled(peers.program(model, solver, T, dt), 1.0, 1.0, 1.0)


class Peer(NamedTuple):
    name: str
    agents: int
    solver: str = "Tsit5"
    controller: str = "PI"

    def at(self, dt: float, tolerance: float) -> Callable[[], peers.Signals]:
        run = program(self.name, self.agents, self.solver, dt)
        return lambda: jax.block_until_ready(run(float(tolerance), *CONTROLLERS[self.controller]))

    def loosest(self, allowed: float) -> float:
        """The tolerance at which the error is at most `allowed`, or else the tightest."""
        rung = bisect.bisect_left(LADDER[:-1], True, key=lambda rtol: peer_error(self, rtol) <= allowed)
        return LADDER[rung]


@functools.lru_cache(2)
def truth(name: str, agents: int) -> np.ndarray:
    return np.asarray(Peer(name, agents).at(COARSE, TIGHT)()["p"])


def error(name: str, agents: int, positions: Any) -> float:
    return float(abs(np.asarray(positions) - truth(name, agents)).max())


@functools.cache
def peer_error(peer: Peer, tolerance: float) -> float:
    return error(peer.name, peer.agents, peer.at(COARSE, tolerance)()["p"])


def our_error(name: str, agents: int, dt: float) -> float:
    run = covey.simulate(diagram(name, agents), T, dt)
    found = error(name, agents, run["p"][:: round(COARSE / dt)])
    assert found < AGREEMENT, f"{name} of {agents} is {found:.1e} from its peer"
    return found


@functools.cache
def best_peer(name: str, dt: float, agents: int = 100) -> Peer:
    """The fastest solver and step controller, tried on a team of middling size."""
    allowed = our_error(name, agents, dt)
    tried = (Peer(name, agents, *choice) for choice in itertools.product(SOLVERS, CONTROLLERS))
    return min(tried, key=lambda peer: best_time(peer.at(dt, peer.loosest(allowed)), patience=0.2))


def row(name: str, agents: int, dt: float) -> Row:
    peer, bd = best_peer(name, dt)._replace(agents=agents), diagram(name, agents)
    allowed = our_error(name, agents, dt)
    tolerance = peer.loosest(allowed)
    ours = best_time(lambda: covey.simulate(bd, T, dt), 9, patience=1.5)
    theirs = best_time(peer.at(dt, tolerance), 9, patience=1.5)
    errors = f"errors {allowed:.0e} and {peer_error(peer, tolerance):.0e}"
    note = f"{errors}; peer rtol {tolerance:.1e}, {peer.controller} control"
    return Row(f"{name}, {agents:,} agents, dt {dt:g}", ours, f"Diffrax {peer.solver}", theirs, note)


def rows() -> Iterator[Row]:
    done = []
    for case in itertools.product(TEAMS, SIZES, (COARSE, FINE)):
        done.append(row(*case))
        yield done[-1]
    ours, theirs = (
        statistics.geometric_mean(times) for times in zip(*((r.ours, r.theirs) for r in done), strict=True)
    )
    yield Row(f"the geometric mean of all {len(done)}", ours, "Diffrax", theirs)
