"""The closed formation loop, and the example of Aryankia and Selmic that its defaults give."""

from typing import Any

import numpy as np

from covey import blocks
from covey.diagram import Diagram
from covey.diagrams.neural_rise import NeuralRise
from covey.graph import Graph, as_graph
from covey.parameters import numbers

PAPER: Any = "the paper's"
ADJACENCY = [[0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 1], [0, 0, 1, 0, 0]]
PINNING = [1, 0, 0, 0, 0]
STARTS = np.array([(2.1, 0), (0, 2.5), (-1.1, 2), (-1.8, 0.7), (-1, -1.7)])


def formation(
    graph: Any = PAPER,
    offsets: Any = PAPER,
    plant: Any = PAPER,
    controller: Any = PAPER,
    leader: Any = PAPER,
    disturbance: Any = PAPER,
    *,
    allow_unreached: bool = False,
    seed: int = 0,
) -> Diagram:
    """A team that keeps a formation around a leader. Every argument defaults to the paper's example.

    Args:
        graph: who hears whom.
        offsets: each agent's place relative to the leader, one row per agent; a regular polygon by default.
        plant: a block with the input `u`, perhaps `w`, and the output `x`.
        controller: a block that gives `u` from any of `x`, `error`, `coupled` and `mode`.
        leader: a block with the output `x`.
        disturbance: a block with the output `w`, or None.
        allow_unreached: run even if the leader cannot reach some agents.
        seed: of the random draws.
    """
    graph = Graph(ADJACENCY, PINNING) if graph is PAPER else as_graph(graph, "graph")
    if offsets is PAPER:
        angles = 2 * np.pi * np.arange(graph.size) / graph.size
        offsets = np.column_stack([-np.sin(angles), np.cos(angles)])
    offsets = numbers(offsets, "offsets")
    axes = offsets.shape[1] if offsets.ndim == 2 else 1 if offsets.size == graph.size else offsets.size

    def per_axis(*values: float) -> np.ndarray:
        return np.resize(values, axes)

    bd = Diagram("formation", graph=graph, seed=seed)
    bd.declare("offsets", offsets, "each agent's place relative to the leader")
    starts = STARTS if (graph.size, axes) == STARTS.shape else np.zeros((graph.size, axes))
    bd.declare("starts", starts, "where the agents of a plant without its own p0 start")
    leader = blocks.VanDerPolLeader(per_axis(0.2, 0.3), per_axis(1, -1)) if leader is PAPER else leader
    bd.add("leader", leader)
    bd.add("shape", blocks.FixedOffsets())
    bd.add("errors", blocks.FormationError(), leader="leader.x", offsets="shape")
    bd.add("coupling", blocks.GraphCoupling(allow_unreached=allow_unreached))
    bd.add("controller", NeuralRise() if controller is PAPER else controller)
    bd.add("plant", blocks.TwoLinkArm() if plant is PAPER else plant, u="controller.u")
    if disturbance is PAPER:
        disturbance = blocks.SinusoidalDisturbance(per_axis(-0.12, 0.1), phase=per_axis(np.pi / 2, 0))
    if disturbance is not None:
        bd.add("disturbance", disturbance)
        bd.offer(w="disturbance.w")
    bd.add("fixed_mode", blocks.FixedMode())
    bd.offer(x="plant.x", error="errors.error", coupled="coupling.coupled", mode="fixed_mode")

    for part, source, names, dims in (
        ("state", "x", ("p", "v"), ("agent", "axis")),
        ("coupled_error", "coupled", ("e", "delta"), ("agent", "axis")),
        ("leader_state", "leader.x", ("leader_p", "leader_v"), ("axis",)),
    ):
        bd.add(part, blocks.Split(), x=source)
        for name, port in zip(names, "pv", strict=True):
            bd.expose(name, f"{part}.{port}", dims, unit=f"{{{port}}}")
    bd.expose("u", "controller.u", ("agent", "axis"), unit="{u}")
    return bd
