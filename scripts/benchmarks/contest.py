"""covey at its defaults against Diffrax on a formation, at the loosest tolerance that is as accurate."""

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

ACCURACY = 2e-5  # the position error at any sample that covey's defaults and the slow peers must keep to
LADDER = (1e-4, 5e-5, 2e-5, 1e-5, 5e-6, 2e-6, 1e-6, 5e-7, 2e-7, 1e-7, 5e-8, 2e-8, 1e-8)
SOLVERS = ("Heun", "Bosh3", "Tsit5")


class Entry(NamedTuple):
    seconds: float
    name: str
    rtol: float
    error: float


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


def loosest(
    name: str, positions: Callable[[float], Any], truth: np.ndarray, allowed: float, start: float
) -> Entry:
    """Down the ladder from `start` until the error is `allowed`. Then the best of a few timings."""
    for rtol in LADDER[LADDER.index(start) :]:
        began = time.perf_counter()
        error = float(np.abs(np.asarray(positions(rtol)) - truth).max())
        once = time.perf_counter() - began
        if error <= allowed or rtol == LADDER[-1]:
            break
    again = once if once > 5 else best_time(lambda: np.asarray(positions(rtol)), patience=3)
    return Entry(min(once, again), name, rtol, error)


def contest(
    work: str,
    scenario: Scenario,
    T: float,
    rate: float = Gains().rate,
    solvers: Sequence[str] = SOLVERS,
    start: float = LADDER[0],
    truth_rtol: float = 1e-8,
) -> tuple[Row, np.ndarray]:
    """The yardstick is a tight run of covey's. The peer, a separate model, has to agree with it too."""
    bd = diagram(scenario, rate)
    truth = covey.simulate(bd, T, rtol=truth_rtol)["p"].values
    allowed = float(np.abs(covey.simulate(bd, T)["p"].values - truth).max())
    ours, peers = best_time(lambda: covey.simulate(bd, T)), []
    for solver in solvers:
        program = compiled(diffrax_program(scenario, T, solver, flat=len(scenario.starts) < 20), Gains(), 1.0)
        peers.append(
            loosest(solver, lambda rtol, run=program: run(Gains(rate=rate), rtol), truth, allowed, start)
        )
    peer = min(peers)
    assert max(allowed, peer.error) <= ACCURACY, (work, allowed, peer)
    note = f"errors {allowed:.1e} and {peer.error:.1e}; peer rtol {peer.rtol:g}"
    return Row(work, ours, f"Diffrax {peer.name}", peer.seconds, note), truth
