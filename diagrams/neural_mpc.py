"""Fig. 1 of Chaubey et al.: the NN-MPC controller."""

import math
from typing import Any

import bdsim

from covey import blocks
from covey.blocks.mpc_surrogates import NETWORKS
from covey.core.component import Array, Every, Port
from covey.core.errors import ModelError, unknown
from covey.core.parameters import option, parameter
from covey.hierarchy.wiring import Same
from covey.modeling.diagram import Diagram
from covey.modeling.subsystem import Subsystem

SETTINGS = ("horizon", "r", "f", "umax", "Kmax", "every", "epochs", "warm", "weighting")
PRESETS = {
    "default": (200, 0.3, 30, 5, 20, 5, 8, True, "identity"),
    "fast": (100, 0.1, 30, 10, 20, 5, 8, True, "identity"),
    "frugal": (200, 0.3, 30, 5, 20, 5, 8, True, "identity"),
    "published": (100, 0, 0, math.inf, math.inf, 1, 20, False, "graph"),
}


def _network(value: Any, where: str) -> Any:
    if value is None or isinstance(value, bdsim.Block) or (isinstance(value, str) and value in NETWORKS):
        return value
    raise unknown("network", value, NETWORKS, where)


class NeuralMpc(Subsystem):
    """u = −(H ⊗ K)e (2), where each plan searches for the K of least predicted cost (7).

    The predictor gives the cost of some gains, the network learns from those and proposes others,
    and the predictor verifies them. A setting that is left at None follows the preset.
    """

    inputs = {
        "x": "the agents' states",
        "error": "each agent's error",
        "coupled": "H·error",
        "mode": Port("which graph is in force, from 0", default=0.0),
        "leader": Port("the leader's state", default=0.0),
    }
    outputs = {"u": Port("control input", ("agent", "input"))}
    net: Any = option("fitnet", "fitnet, feedforward, cascade, elman, a block, or None", convert=_network)
    preset: str = option("default", "default, fast, frugal or published", choices=tuple(PRESETS))
    predictor: Any = option(None, "the block that gives each gain's cost; ExpectedCost by default")
    horizon: int = option(None, "how many samples a prediction covers", at_least=1)
    r: Array = parameter(None, "weight of the input in the cost", ndim=0, at_least=0)
    f: Array = parameter(None, "weight of the last error in the cost", ndim=0, at_least=0)
    umax: Array = parameter(None, "the limit of each input", ndim=0, above=0, finite=False)
    Kmax: Array = parameter(None, "the limit of each entry of K", ndim=0, above=0, finite=False)
    stop: Array = parameter(
        0.01, "λ: no search while the cost is below it; 0 turns this off", ndim=0, at_least=0
    )
    K0: Array = parameter(None, "the gain before the first plan; zero by default", ndim=2)
    per_agent: bool = option(False, "give each agent a gain of its own")
    every: int = option(None, "samples from one plan to the next", at_least=1)
    epochs: int = option(None, "the most training steps in a search", at_least=0)
    warm: bool = option(None, "train on from the last weights, instead of from fresh ones")
    weighting: str = option(None, "of the error in the cost", choices=("identity", "graph"))
    from_preset: frozenset[str] = frozenset()
    """The settings that a change of preset changes too."""

    def assign(self, name: str, value: Any, where: str = "") -> None:
        self.from_preset -= {name}
        super().assign(name, value, where)

    def _build(self) -> None:
        preset = dict(zip(SETTINGS, PRESETS[self.preset], strict=True))
        self.from_preset |= {name for name in preset if self.settings[name] is None}
        chosen = {name: self.declared[name].clean(preset[name], name) for name in self.from_preset}
        vars(self)["settings"] = self.settings | chosen
        super()._build()

    def build(self, bd: Diagram) -> None:
        def plan(name: str, block: Any, **inputs: str) -> None:
            bd.add(name, block, clock=Every(self.every), **inputs)

        predictor = blocks.ExpectedCost() if self.predictor is None else self.predictor
        network = NETWORKS[self.net]() if isinstance(self.net, str) else self.net
        plan("stored", blocks.StoredGain(), chosen="selection.K")
        plan("forecast", blocks.Forecast())
        bd.offer(motion="forecast.motion", scenario="forecast.scenario")
        wire = self._published_search if self.preset == "published" else self._random_search
        wire(plan, predictor, network)
        bd.add("feedback", blocks.GainFeedback(), clock=Every(), K="selection.K")
        bd.add("limit", blocks.Saturation(self.umax), clock=Every(), u="feedback")
        bd.connect("limit", "u")
        dims = ("agent",) * bool(self.per_agent) + ("input", "state")
        bd.expose("K", "selection.K", dims, description="the gain in force")
        bd.expose("cost", "selection.cost", (), description="the predicted cost of that gain")

    def _random_search(self, plan: Any, predictor: Any, network: Any) -> None:
        gate, ranking = {"search": "stop"}, {"search": "stop", "spread": "sampler.spread"}
        plan("predictor", predictor, candidates="sampler.candidates", **ranking)
        plan("monitor", Same("predictor"), candidates="stored.candidates")
        plan("stop", blocks.StopCriterion(), J="monitor.J")
        frugal = self.preset == "frugal"
        sizes: dict[str, Any] = {"samples": 0, "explore": 0, "pool_size": 1024} if frugal else {}
        plan("sampler", blocks.RandomSearch(**sizes), K="stored.K", **gate)
        tried = {"candidates": "sampler.candidates", "J": "predictor.J"}
        tried |= {"proposals": "shortlist", "verified": "verify.J"}
        scores = {}
        if network is not None:
            if frugal:
                plan(
                    "examples", blocks.RecentExamples(), K="stored.K", reach="sampler.reach", **tried, **gate
                )
                data = {port: f"examples.{port}" for port in ("features", "targets", "count")}
            else:
                data = {"features": "sampler.features", "targets": "targets"}
                plan("targets", blocks.LogTargets(), J="predictor.J", features="sampler.features")
            plan("network", network, queries="sampler.queries", **data, **gate)
            scores = {"scores": "network.scores"}
        plan("shortlist", blocks.Shortlist(3 if frugal else 2), pool="sampler.pool", **scores, **gate)
        plan("verify", Same("predictor"), candidates="shortlist", **ranking)
        plan("selection", blocks.Selection(), stored="stored.K", stored_J="monitor.J", **tried, **gate)

    def _published_search(self, plan: Any, predictor: Any, network: Any) -> None:
        if network is None:
            raise ModelError(
                "the published preset moves its gain by the network alone, so net cannot be None"
            )
        gate = {"search": "grid.learning"}
        plan("predictor", predictor, candidates="stored.candidates")
        plan("stop", blocks.StopCriterion(), J="predictor.J")
        plan("grid", blocks.GridSearch(), K="stored.K", J="predictor.J", search="stop")
        data = {port: f"grid.{port}" for port in ("features", "targets", "queries", "count")}
        plan("network", network, **data, **gate)
        plan("step", blocks.GridStep(), pool="grid.pool", scores="network.scores", zero="grid.zero")
        plan("verify", Same("predictor"), candidates="step", **gate)
        stored = {"stored": "stored.K", "stored_J": "predictor.J"}
        plan("selection", blocks.Selection(), proposals="step", verified="verify.J", **stored, **gate)
