"""The example of Aryankia and Selmic, fitted to any team, and the loop that keeps it fitted."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from covey import blocks, shapes
from covey.core.component import Every
from covey.hierarchy.wiring import Wiring
from covey.layout import shared
from covey.modeling.diagram import Diagram

PAPER: Any = "the paper's"
STARTS = np.array([(2.1, 0), (0, 2.5), (-1.1, 2), (-1.8, 0.7), (-1, -1.7)])


class Defaults(NamedTuple):
    """The paper's values, fitted to a team, for the paths that `formation` was given nothing for."""

    agents: int
    axes: int
    is_spread: bool
    values: dict[str, Any]

    @classmethod
    def of(cls, agents: int, axes: int, is_spread: bool, keep: Callable[[str], bool]) -> "Defaults":
        values = {
            "starts": STARTS if (agents, axes) == STARTS.shape else np.zeros((agents, axes)),
            "offsets": shapes.polygon(agents, axes=axes) if is_spread else np.zeros((agents, axes)),
            "leader.mu": np.resize([0.2, 0.3], axes),
            "leader.p0": np.resize([1, -1], axes),
            "disturbance.amplitude": shared(np.resize([-0.12, 0.1], axes), agents),
            "disturbance.phase": shared(np.resize([np.pi / 2, 0], axes), agents),
        }
        return cls(agents, axes, is_spread, {path: value for path, value in values.items() if keep(path)})


class Formation(Diagram):
    """A loop that a modifier leaves as if it had been built that way.

    Its controller is sampled whenever it has a period, and its defaults follow the team's size and axes.
    """

    paper_values: Defaults | None = None
    paper_disturbance: tuple[Any, ...] = ()
    """The very arrays of the default disturbance. A modifier puts others there, and makes it the user's."""

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        if name == "period":
            clocks = {slot: clock for slot, clock in self.wiring.clocks.items() if slot != "controller"}
            sampled = {} if value is None else {"controller": Every()}
            self.wiring = dataclasses.replace(self.wiring, clocks=clocks | sampled)

    def consequences(self) -> dict[str, Any]:
        if (old := self.paper_values) is None or self.graph is None:
            return {}

        def given(path: str) -> Any:
            part, _, name = path.rpartition(".")
            if part and part not in self.wiring.parts:
                return PAPER
            value: Any = getattr(self.wiring.parts[part] if part else self, "settings", {}).get(name)
            return PAPER if path in old.values and np.array_equal(value, old.values[path]) else value

        agents, start = self.graph.size, "leader" in self.wiring.parts and given("leader.p0")
        axes = (
            axes_of(agents, self.wiring.parts["plant"], map(given, ("offsets", "starts")), start) or old.axes
        )
        if (agents, axes) == (old.agents, old.axes):
            self.fit_disturbance()
            return {}
        self.paper_values = Defaults.of(
            agents, axes, old.is_spread, lambda p: p in old.values and given(p) is PAPER
        )
        is_fitted = self.fit_disturbance(anew=True)
        values = self.paper_values.values.items()
        return {path: value for path, value in values if not (is_fitted and path.startswith("disturbance."))}

    def fit_disturbance(self, anew: bool = False) -> bool:
        """Give the paper's disturbance to the paper's plant alone. False if the user has chosen one."""
        paper = self.paper_values.values if self.paper_values else {}
        block = self.wiring.parts.get("disturbance")
        arrays = map(id, getattr(block, "settings", {}).values())
        is_papers = self.paper_disturbance and list(arrays) == list(map(id, self.paper_disturbance))
        if "disturbance.amplitude" not in paper or (block is not None and not is_papers):
            return False
        is_wanted = isinstance(self.wiring.parts["plant"], blocks.TwoLinkArm)
        if is_wanted == (block is not None) and not anew:
            return True
        self.wiring = _undisturbed(self.wiring)
        if is_wanted:
            block = blocks.SinusoidalDisturbance(
                paper["disturbance.amplitude"], 1, paper["disturbance.phase"]
            )
            self.paper_disturbance = tuple(self.add("disturbance", block).settings.values())
            offer_disturbance(self, "disturbance.w")
        return True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "paper_values": self.paper_values,
            "paper_disturbance": self.paper_disturbance,
        }


def offer_disturbance(bd: Diagram, source: str, dim: str = "axis") -> None:
    """Put a disturbance on the bus, and record it as `w`."""
    bd.offer(w=source)
    bd.add("acting", blocks.DisturbanceRows())
    bd.expose("w", "acting.rows", ("agent", dim), description="disturbance")


def _undisturbed(wiring: Wiring) -> Wiring:
    """A copy without the disturbance and what `offer_disturbance` has added."""

    def without(entries: dict[str, Any], *names: str) -> dict[str, Any]:
        return {name: entry for name, entry in entries.items() if name not in names}

    return dataclasses.replace(
        wiring,
        parts=without(wiring.parts, "disturbance", "acting"),
        bus=without(wiring.bus, "w"),
        exposed=without(wiring.exposed, "w"),
    )


def axes_of(agents: int, plant: Any, tables: Iterable[Any], leader_start: Any) -> int | None:
    """The size of a position, from the first of the arguments that tells."""
    if fixed := getattr(plant, "axes", None):
        return fixed
    if isinstance(plant, blocks.LinearAgents) and isinstance(plant.A, np.ndarray):
        return max(1, len(plant.A) // 2)
    fallback = None
    for places in itertools.chain([getattr(plant, "p0", None)], tables):
        if isinstance(places, np.ndarray) and places.ndim:
            if places.ndim == 2 and len(places) == agents:
                return places.shape[1]
            if places.size != agents or agents == 1:
                return places.shape[-1]
            fallback = 1  # one number per agent, unless a later argument shows that it may be one point
    return leader_start.size if isinstance(leader_start, np.ndarray) and leader_start.size > 1 else fallback
