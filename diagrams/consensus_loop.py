"""The sampled consensus loop, and the example of Chaubey et al. that its defaults give."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from covey import blocks
from covey.blocks.switching import as_transition
from covey.core.component import Array, Every
from covey.core.errors import ModelError
from covey.diagrams.formation_defaults import PAPER, offer_disturbance
from covey.diagrams.neural_mpc import NeuralMpc
from covey.graph.graph import Graph, as_graph
from covey.layout import shared
from covey.modeling.diagram import Diagram

GRAPHS = (
    Graph([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]], pinning=[1, 0, 0, 0]),
    Graph([[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]], pinning=[0, 1, 0, 0]),
)
TRANSITION = [[0.95, 0.05], [0.02, 0.98]]
A, B, BD = [[0, 1], [0, -0.5]], [0.8, 1.2], [[0, 1], [1, 0]]
STARTS = [(3, -1), (1, -1), (1, -3), (3, -3)]


def _weak_sine(x: Array) -> Array:
    return 0.01 * jnp.sin(x)


def switching_consensus(
    graph: Any = PAPER,
    transition: Any = PAPER,
    plant: Any = PAPER,
    controller: Any = PAPER,
    leader: Any = None,
    disturbance: Any = PAPER,
    *,
    actuator: Any = None,
    modes: Any = None,
    period: float = 0.01,
    continuous: bool = False,
    allow_unreached: bool = False,
    seed: int = 0,
) -> Diagram:
    """A sampled team that follows a leader over a switching graph. The defaults are the paper's example.

    Args:
        graph: a list with one graph per mode, or one graph.
        transition: the modes' Markov matrix, per sample; the row is the mode left.
        plant: a block with the input `u`, perhaps `w`, and the output `x`.
        controller: a block that gives `u` from any of `x`, `error`, `coupled`, `mode` and `leader`.
        leader: a block with the output `x`; without one the leader rests at 0.
        disturbance: a block with the output `w`, or None. The paper's acts on a plant that has a `Bd`.
        actuator: a block between the controller and the plant, such as a `Saturation`.
        modes: one mode per sample, in place of the Markov chain.
        period: the sample period in seconds.
        continuous: let the plant, leader and disturbance flow between samples, instead of by forward Euler.
        allow_unreached: run even if the leader cannot reach some agents.
        seed: of the random draws.
    """
    graph = as_graph(GRAPHS if graph is PAPER else graph, "graph")
    if transition is PAPER:
        transition = {1: [[1]], 2: TRANSITION}.get(len(graph.modes))
    if transition is None and modes is None:
        raise ModelError(
            f"transition is required, or else modes, to switch between {len(graph.modes)} graphs"
        )
    if plant is PAPER:
        plant = blocks.LinearAgents(A, B, np.resize(STARTS, (graph.size, 2)), BD, _weak_sine)
    if disturbance is PAPER:
        Bd = getattr(plant, "Bd", None)
        phase = None if Bd is None else np.resize([0, np.pi / 2], Bd.shape[1] if len(Bd) > 1 else 1)
        disturbance = (
            None if phase is None else blocks.SinusoidalDisturbance(0.02, 1, shared(phase, graph.size))
        )

    bd = Diagram("switching_consensus", graph=graph, period=period, seed=seed)
    bd.declare("transition", transition, "the modes' Markov matrix", convert=as_transition)
    bd.declare("allow_unreached", allow_unreached, "run even if some agents are cut off", traced=False)
    physics = None if continuous else Every()
    bd.add("switching", blocks.MarkovChain() if modes is None else blocks.ModeSequence(modes))
    if leader is not None:
        bd.add("leader", leader, clock=physics)
        bd.offer(leader="leader.x")
    bd.add("errors", blocks.FormationError())
    bd.add("coupling", blocks.GraphCoupling())
    bd.add("controller", NeuralMpc() if controller is PAPER else controller, clock=Every())
    applied = "controller.u" if actuator is None else "actuator"
    if actuator is not None:
        bd.add("actuator", actuator, clock=physics)
        bd.connect("controller.u", "actuator")
    bd.add("plant", plant, clock=physics, u=applied)
    if disturbance is not None:
        bd.add("disturbance", disturbance, clock=physics)
        offer_disturbance(bd, "disturbance.w", "channel")
    bd.offer(x="plant.x", error="errors.error", coupled="coupling.coupled", mode="switching.mode")

    bd.expose("x", "x", ("agent", "state"), description="the agents' states")
    bd.expose("error", "error", ("agent", "state"), description="x − leader")
    bd.expose("u", applied, ("agent", "input"), description="control input", unit="{u}")
    bd.expose("mode", "mode", (), description="which graph is in force, from 0", dtype=int)
    if leader is not None:
        bd.expose("leader_x", "leader.x", ("state",), description="the leader's state")
    return bd
