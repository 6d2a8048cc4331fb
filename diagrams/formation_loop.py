"""The closed formation loop, and the example of Aryankia and Selmic that its defaults give."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from covey import blocks, shapes
from covey.component import Component, Every
from covey.diagram import Diagram
from covey.diagrams.neural_rise import NeuralRise
from covey.graph import Graph, as_graph
from covey.layout import shared
from covey.parameters import parameter
from covey.plant import AgentsBlock
from covey.wiring import ports

PAPER: Any = "the paper's"
ADJACENCY = [[0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 1], [0, 0, 1, 0, 0]]
PINNING = [1, 0, 0, 0, 0]
STARTS = np.array([(2.1, 0), (0, 2.5), (-1.1, 2), (-1.8, 0.7), (-1, -1.7)])


class Formation(Diagram):
    """A loop that a modifier leaves as if it had been built that way.

    Its controller is sampled whenever it has a period, and its defaults follow the team's size and axes.
    """

    size: tuple[int, int] | None = None
    is_spread = True
    defaults: dict[str, Any] = {}
    """By path, what the values that `formation` was not given are at this size."""

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        if name == "period":
            clocks = {slot: clock for slot, clock in self.wiring.clocks.items() if slot != "controller"}
            sampled = {} if value is None else {"controller": Every()}
            self.wiring = dataclasses.replace(self.wiring, clocks=clocks | sampled)

    def consequences(self) -> dict[str, Any]:
        if self.size is None or self.graph is None:
            return {}
        given = map(self._given, ("offsets", "starts"))
        axes = _axes(self.graph.size, self.wiring.parts["plant"], given, self._given("leader.p0"))
        size = self.graph.size, axes or self.size[1]
        if size == self.size:
            return {}
        paper = _paper(*size, self.is_spread)
        kept = [path for path in self.defaults if self._given(path) is PAPER]
        self.size, self.defaults = size, {path: paper[path] for path in kept}
        return self.defaults

    def _given(self, path: str) -> Any:
        """The value at `path`, or PAPER if it is still the default."""
        part, _, name = path.rpartition(".")
        value = getattr(self.wiring.parts.get(part) if part else self, "settings", {}).get(name)
        return PAPER if path in self.defaults and np.array_equal(value, self.defaults[path]) else value

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "size": self.size,
            "is_spread": self.is_spread,
            "defaults": self.defaults,
        }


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
        disturbance: a block with the output `w`, or None.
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
    size = graph.size, _axes(graph.size, plant, [offsets], getattr(leader, "p0", None)) or 2
    paper = _paper(*size, offsets is not None)
    left = {
        "starts": PAPER,
        "offsets": PAPER if offsets is None else offsets,
        "leader": leader,
        "disturbance": disturbance,
    }
    bd = Formation("formation", graph=graph, period=period, seed=seed)
    bd.size, bd.is_spread = size, offsets is not None
    bd.defaults = {path: value for path, value in paper.items() if left[path.partition(".")[0]] is PAPER}

    def output(name: str, port: str) -> str:
        return name if ports(bd[name], "outputs") == ["0"] else f"{name}.{port}"  # bdsim's have no names

    bd.declare("allow_unreached", allow_unreached, "run even if some agents are cut off", traced=False)
    bd.declare("leaderless", leader is None, "the team agrees among itself", traced=False)
    bd.declare("starts", paper["starts"], "where the agents of a plant without its own p0 start")
    if not isinstance(offsets, Component):
        bd.declare(
            "offsets", bd.defaults.get("offsets", offsets), "each agent's place relative to the leader"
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
    if disturbance is PAPER:
        disturbance = blocks.SinusoidalDisturbance(
            paper["disturbance.amplitude"], 1, paper["disturbance.phase"]
        )
    if disturbance is not None:
        bd.add("disturbance", disturbance)
        bd.offer(w=output("disturbance", "w"))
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


def _paper(agents: int, axes: int, is_spread: bool) -> dict[str, Any]:
    """The paper's values by path, fitted to any team."""
    mu, p0, amplitude, phase = (
        np.resize(pair, axes) for pair in ((0.2, 0.3), (1, -1), (-0.12, 0.1), (np.pi / 2, 0))
    )
    return {
        "starts": STARTS if (agents, axes) == STARTS.shape else np.zeros((agents, axes)),
        "offsets": shapes.polygon(agents, axes=axes) if is_spread else np.zeros((agents, axes)),
        "leader.mu": mu,
        "leader.p0": p0,
        "disturbance.amplitude": shared(amplitude, agents),
        "disturbance.phase": shared(phase, agents),
    }


def _axes(agents: int, plant: Any, tables: Iterable[Any], leader_start: Any) -> int | None:
    """The size of a position, from the first of the arguments that tells."""
    if fixed := getattr(plant, "axes", None):
        return fixed
    if isinstance(plant, blocks.LinearAgents) and isinstance(plant.A, np.ndarray):
        return max(1, len(plant.A) // 2)
    for places in itertools.chain([getattr(plant, "p0", None)], tables):
        if isinstance(places, np.ndarray) and places.ndim:
            is_table = places.ndim == 2 and len(places) == agents
            return places.shape[1] if is_table else 1 if places.size == agents else places.shape[-1]
    return leader_start.size if isinstance(leader_start, np.ndarray) and leader_start.size > 1 else None
