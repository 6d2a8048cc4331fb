"""Linearising a team and taking its poles, against bdsim's `linearize`; and margins of a large team."""

from collections.abc import Iterator

import bdsim
import numpy as np
from scipy import sparse
from timing import Row, best_time

import covey
from covey import analysis, blocks, diagrams, shapes

AGENTS, AXES = 200, 2
K1, K2, K = 4.0, 37.5, 382.0
REPEATS = 5


def ring() -> covey.Graph:
    """Directed, so that its eigenvalues are complex."""
    behind = np.roll(np.eye(AGENTS), -1, axis=1)
    return covey.Graph(behind + 0.5 * behind.T, pinning=np.arange(AGENTS) % 2 == 0)


def ours() -> covey.Diagram:
    controller = diagrams.NeuralRise(K1, K2, K - 2, 2, network=None)
    return diagrams.formation(ring(), plant=blocks.DoubleIntegrator(), controller=controller)


def theirs() -> bdsim.BlockDiagram:
    """The same loop about exact formation, as one integrator and one vectorised function."""
    H = sparse.csr_array(ring().H)

    def rates(x: np.ndarray) -> np.ndarray:
        p, v, integral = x.reshape(3, AGENTS, AXES)
        feedback = K * (H @ (v + K1 * p))
        return np.concatenate([v, integral - feedback, -K2 * feedback], axis=None)

    sim = bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)
    bd = sim.blockdiagram()
    state, law = bd.INTEGRATOR(x0=np.zeros(3 * AGENTS * AXES)), bd.FUNCTION(rates)
    bd.connect(state, law)
    bd.connect(law, state)
    bd.compile(verbose=False)
    return bd


def farthest(some: np.ndarray, others: np.ndarray) -> float:
    """The largest relative distance from a pole of either set to the nearest of the other."""
    distances = np.abs(some[:, None] - others) / np.abs(others)
    return float(max(distances.min(axis=0).max(), distances.min(axis=1).max()))


def rows() -> Iterator[Row]:
    peer = theirs()

    def their_poles() -> np.ndarray:
        return np.linalg.eigvals(peer.linearize(inputs=[], outputs=[])[0])

    expected, their_time = their_poles(), best_time(their_poles)
    for name, work in (
        ("linearize(bd, [], []).poles()", lambda bd: analysis.linearize(bd, [], []).poles()),
        ("poles(bd)", analysis.poles),
    ):
        found = work(ours())
        if len(found) != len(expected) or (apart := farthest(found, expected)) > 1e-6:
            raise AssertionError("the poles differ from bdsim's")
        fresh = [ours() for _ in range(REPEATS)]  # so that no run reuses a graph's spectrum
        time = best_time(lambda work=work, fresh=fresh: work(fresh.pop()), REPEATS)
        note = f"{len(found):,} poles agree to {apart:.0e}"
        yield Row(f"{name}, {AGENTS} identical agents", time, "bdsim's linearize and NumPy", their_time, note)

    platoon = diagrams.formation(
        covey.Graph.path(1000, pinning={1: 1}),
        shapes.line(1000, 10, axes=1),
        blocks.ThirdOrderVehicle(),
        blocks.ConsensusGain([1, 2, 1]),
        blocks.ConstantLeader(0, 20),
        disturbance=None,
    )
    paper = diagrams.formation()
    for name, job in (
        ("All margins of a platoon of 1,000", lambda: analysis.margins(platoon)),
        ("check of the formation example", lambda: analysis.check(paper)),
    ):
        job()
        yield Row(name, best_time(job))
