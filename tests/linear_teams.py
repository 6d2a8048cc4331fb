"""Teams of linear agents, whose loops can be written down by hand."""

import numpy as np

import covey
from covey import blocks, diagrams


def double_integrators(graph, kp=1.0, kd=2.0, leader=True, **others):
    """On one axis, with the starts 0, 1, 2, ..."""
    plant = blocks.DoubleIntegrator(p0=np.arange(graph.size))
    leader = blocks.ConstantLeader(0, 0) if leader else None
    return diagrams.formation(graph, None, plant, blocks.ConsensusPD(kp, kd), leader, None, **others)


def platoon(agents=10, gains=(1, 2, 1), directed=False):
    """Each vehicle starts in its place, but the last is 1 m behind it."""
    places = -10.0 * np.arange(1, agents + 1)[:, None]
    starts = places - np.eye(agents)[:, -1:]
    return diagrams.formation(
        covey.Graph.path(agents, {1: 1}, directed),
        places,
        blocks.ThirdOrderVehicle(p0=starts, v0=20, tau=0.5),
        blocks.ConsensusGain(gains),
        blocks.ConstantLeader(0, 20),
        disturbance=None,
    )


def pd_matrix(H, kp, kd):
    return np.block([[0 * H, np.eye(len(H))], [-kp * H, -kd * H]])


def assert_same_poles(found, expected, tolerance=1e-9):
    distances = np.abs(np.ravel(found)[:, None] - np.ravel(expected)) / np.maximum(1, np.abs(expected))
    assert len(found) == len(expected)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < tolerance


PATH = covey.Graph.path(3, pinning={1: 1})
PATH_H = np.array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 1]])


def on_a_path(plant, controller, **parts):
    """Three undisturbed agents with the matrix `PATH_H`, whose leader rests at zero."""
    usual = {"graph": PATH, "offsets": None, "leader": blocks.ConstantLeader(), "disturbance": None}
    return diagrams.formation(plant=plant, controller=controller, **usual | parts)
