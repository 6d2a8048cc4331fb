"""covey against Diffrax on a formation, each at the loosest tolerance that is accurate enough."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from formation_peers import Gains, Scenario, diffrax_program
from scipy import sparse
from timing import Row, best_time

import covey
from covey import blocks, diagrams

ACCURACY = 2e-5  # the largest position error at any sample
LADDER = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 2e-6, 1e-6, 3e-7, 1e-7)
SOLVERS = ("Heun", "Bosh3", "Tsit5")


class Entry(NamedTuple):
    seconds: float
    name: str
    rtol: float
    error: float

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, error {self.error:.1e}"


def diagram(scenario: Scenario, rate: float = Gains().rate) -> covey.Diagram:
    agents, degree = scenario.heard.shape
    edges = np.repeat(np.arange(agents), degree), scenario.heard.ravel()
    return diagrams.formation(
        graph=covey.Graph(
            sparse.coo_array((scenario.weights.ravel(), edges), (agents, agents)), scenario.pinning
        ),
        plant=blocks.TwoLinkArm(p0=scenario.starts),
        controller=diagrams.NeuralRise(weights=scenario.network, alpha=rate, beta=rate, gamma=rate),
    )


def compiled(function: Callable[..., Any], *args: Any) -> Any:
    """The peer gets the compiler option that it gains from."""
    return jax.jit(function).lower(*args).compile({"xla_cpu_experimental_ynn_fusion_type": ""})


def loosest(name: str, positions: Callable[[float], Any], truth: np.ndarray, start: float) -> Entry:
    """Down the ladder from `start` until the error is small enough. Then the best of a few timings."""
    for rtol in LADDER[LADDER.index(start) :]:
        began = time.perf_counter()
        error = float(np.abs(np.asarray(positions(rtol)) - truth).max())
        once = time.perf_counter() - began
        if error <= ACCURACY:
            again = once if once > 20 else best_time(lambda r=rtol: np.asarray(positions(r)), patience=3)
            return Entry(min(once, again), name, rtol, error)
    raise AssertionError(f"{name} never reaches {ACCURACY}")


def contest(
    work: str,
    scenario: Scenario,
    T: float,
    rate: float = Gains().rate,
    solvers: Sequence[str] = SOLVERS,
    start: float = 1e-4,
    truth_rtol: float = 1e-8,
) -> tuple[Row, Entry, Entry, np.ndarray]:
    """The yardstick is a tight run of covey's. The peer, a separate model, has to agree with it too."""
    bd = diagram(scenario, rate)
    truth = covey.simulate(bd, T, rtol=truth_rtol)["p"].values
    ours = loosest("covey", lambda rtol: covey.simulate(bd, T, rtol=rtol)["p"], truth, 3e-5)
    peers = []
    for solver in solvers:
        program = compiled(diffrax_program(scenario, T, solver, flat=len(scenario.starts) < 20), Gains(), 1.0)
        peers.append(loosest(solver, lambda rtol, run=program: run(Gains(rate=rate), rtol), truth, start))
    peer = min(peers)
    return (
        Row(work, ours.seconds, f"Diffrax {peer.name}", peer.seconds, f"ours {ours}; peer {peer}"),
        ours,
        peer,
        truth,
    )
