"""The closed formation loop, and the example of Aryankia and Selmic that its defaults give."""

from typing import Any

from covey import blocks
from covey.core.component import Component
from covey.core.parameters import parameter
from covey.diagrams.formation_defaults import PAPER, Defaults, Formation, axes_of, offer_disturbance
from covey.diagrams.neural_rise import NeuralRise
from covey.graph.graph import Graph, as_graph
from covey.hierarchy.wiring import ports
from covey.modeling.diagram import Diagram
from covey.modeling.plant import AgentsBlock

ADJACENCY = [[0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 1], [0, 0, 1, 0, 0]]
PINNING = [1, 0, 0, 0, 0]


def formation(
    graph: Any = PAPER,
    offsets: Any = PAPER,
    plant: Any = PAPER,
    controller: Any = PAPER,
    leader: Any = PAPER,
    disturbance: Any = PAPER,
    *,
    actuator: Any = None,
    coupling: Any = None,
    switching: Any = None,
    period: float | None = None,
    allow_unreached: bool = False,
    seed: int = 0,
) -> Diagram:
    """A team that keeps a formation around a leader. Every argument defaults to the paper's example.

    Args:
        graph: who hears whom, or a list with one graph per mode.
        offsets: each agent's place relative to the leader: one row per agent, a block with the output
            `offsets`, or None for no offsets. A regular polygon by default.
        plant: a block with the input `u`, perhaps `w`, and the output `x`, or a python-control system.
        controller: a block that gives `u` from any of `x`, `error`, `coupled`, `mode` and `shortfall`,
            or a python-control system.
        leader: a block with the output `x`, a plant, or None for a team that agrees among itself.
        disturbance: a block with the output `w`, or None. The paper's comes only with a `TwoLinkArm`.
        actuator: a block between the controller and the plant.
        coupling: the block that gives `coupled`, such as a `Network`. By default it is exactly H·error.
        switching: a block with the output `mode`, such as a `ModeSchedule`, for a list of graphs.
        period: samples the controller, and any sampled block that has no clock of its own.
        allow_unreached: run even if some agents are cut off.
        seed: of the random draws.
    """
    graph = (
        Graph(ADJACENCY, None if leader is None else PINNING) if graph is PAPER else as_graph(graph, "graph")
    )
    plant = blocks.TwoLinkArm() if plant is PAPER else plant
    plant = blocks.SystemPlant(plant) if _is_system(plant) else plant
    controller = blocks.SystemController(controller) if _is_system(controller) else controller
    if not (offsets is PAPER or offsets is None or isinstance(offsets, Component)):
        offsets = parameter().clean(offsets, "offsets")
    axes = axes_of(graph.size, plant, [offsets], getattr(leader, "p0", None)) or 2
    given = {"offsets": PAPER if offsets is None else offsets, "leader": leader, "disturbance": disturbance}
    bd = Formation("formation", graph=graph, period=period, seed=seed)
    bd.paper_values = Defaults.of(
        graph.size, axes, offsets is not None, lambda path: given.get(path.partition(".")[0], PAPER) is PAPER
    )
    paper = bd.paper_values.values

    def output(name: str, port: str) -> str:
        return name if ports(bd[name], "outputs") == ["0"] else f"{name}.{port}"  # bdsim's have no names

    bd.declare("allow_unreached", allow_unreached, "run even if some agents are cut off", traced=False)
    bd.declare("leaderless", leader is None, "the team agrees among itself", traced=False)
    bd.declare(
        "starts", paper["starts"], "where the agents of a plant without its own p0 start", private=True
    )
    if not isinstance(offsets, Component):
        bd.declare(
            "offsets",
            paper.get("offsets", offsets),
            "each agent's place relative to the leader",
            private=True,
        )
        offsets = blocks.FixedOffsets()
    leader = blocks.VanDerPolLeader(paper["leader.mu"], paper["leader.p0"]) if leader is PAPER else leader
    if leader is not None:
        bd.add("leader", blocks.PlantLeader(leader) if isinstance(leader, AgentsBlock) else leader)
        bd.offer(leader=output("leader", "x"))
    bd.add("shape", offsets)
    bd.add("errors", blocks.FormationError())
    bd.add("coupling", blocks.GraphCoupling() if coupling is None else coupling)
    bd.add("controller", NeuralRise() if controller is PAPER else controller)
    applied = "controller.u"
    if actuator is not None:
        applied = "actuator"
        bd.add("actuator", actuator)
        bd.connect("controller.u", "actuator")
        bd.add("limits", blocks.Shortfall(), command="controller.u", applied="actuator")
        bd.offer(shortfall="limits")
        bd.expose("command", "controller.u", ("agent", "axis"), unit="{u}")
    bd.add("plant", plant, u=applied)
    if disturbance is not PAPER and disturbance is not None:
        bd.add("disturbance", disturbance)
        offer_disturbance(bd, output("disturbance", "w"))
    bd.fit_disturbance()
    bd.add("switching", blocks.FixedMode() if switching is None else switching)
    bd.offer(
        x="plant.x",
        offsets="shape",
        error="errors.error",
        coupled="coupling.coupled",
        mode=output("switching", "mode"),
    )

    for part, source, names, dims in (
        ("state", "x", ("p", "v"), ("agent", "axis")),
        ("coupled_error", "coupled", ("e", "delta"), ("agent", "axis")),
        ("leader_state", "leader", ("leader_p", "leader_v"), ("axis",)),
    )[: 2 if leader is None else 3]:
        bd.add(part, blocks.Split(), x=source)
        for name, port in zip(names, "pv", strict=True):
            bd.expose(name, f"{part}.{port}", dims, unit=f"{{{port}}}")
    if switching is not None:
        bd.expose("mode", "mode", (), description="which graph is in force, from 0", dtype=int)
    bd.expose("u", applied, ("agent", "axis"), unit="{u}")
    return bd


def _is_system(value: Any) -> bool:
    """Whether it is one of python-control's, found without the wait for importing that."""
    return hasattr(type(value), "dcgain")
