"""Fig. 2 of Aryankia and Selmic: the NN-RISE controller."""

from typing import Any

from covey import blocks
from covey.blocks.control_linear import CONTROL, COUPLED, SHORTFALL
from covey.blocks.control_neural_network import as_weights
from covey.core.component import Array
from covey.core.parameters import option, parameter
from covey.diagrams.robust import wire_rise
from covey.layout import require_alike
from covey.modeling.diagram import Diagram
from covey.modeling.subsystem import Subsystem

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    # From scripts/examples/tune_neural_rise.py, for the paper's arms.
    "tuned": {"k1": 1.27, "k2": 100, "k3": 3270, "alpha": 8000, "dead_zone": 1e-5},
}
"""What each preset changes in the paper's values, which are the defaults."""


class NeuralRise(Subsystem):
    """u = −(k3 + k4)(ζ − ζ(0)) − ∫ [N̂ + k2(k3 + k4)ζ + κ·sgn ζ] dt (57)

    The network may be any block that gives `estimate` from some of `x`, `coupled`, `zeta` and
    `kappa`. With `network=None` this is RISE feedback with an adaptive gain.

    While an actuator's limit cuts u, the integral is drawn back at the rate anti_windup·k2.
    """

    inputs = {"coupled": COUPLED, "x": "the agents' states [p, v]", "shortfall": SHORTFALL}
    outputs = {"u": CONTROL}
    is_rise = True
    k1: Array = parameter(4.0, "gain of the filtered error ζ = δ + k1·e", "1/s", per_entry=True)
    k2: Array = parameter(37.5, "gain of the integrals and of the tuning laws", "1/s", per_agent=True)
    k3: Array = parameter(380.0, "feedback gain", per_entry=True)
    k4: Array = parameter(2.0, "feedback gain, added to k3", per_entry=True)
    alpha: Array = parameter(0.05, "learning rate of W", per_agent=True, at_least=0)
    beta: Array = parameter(0.05, "learning rate of Z", per_agent=True, at_least=0)
    gamma: Array = parameter(0.05, "learning rate of V", per_agent=True, at_least=0)
    dead_zone: Array = parameter(0.005, "the ‖ζ‖₁ up to which κ rests", per_agent=True, at_least=0)
    weights: Any = parameter(
        None, "the network's (V, Z, W) at the start; random by default", convert=as_weights
    )
    network: Any = option(blocks.ThreeLayerNetwork, "the block that estimates the dynamics, or None")
    anti_windup: Array = blocks.ConsensusPID.anti_windup
    preset: str = option("paper", "a set of values, which explicit ones override", choices=PRESETS)
    explicit: frozenset[str] = frozenset()
    """The parameters that no preset changes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.explicit = frozenset([*list(self.declared)[: len(args)], *kwargs])
        self._follow_preset()

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        self.explicit |= {name}
        self._follow_preset()

    def _follow_preset(self) -> None:
        for name in set().union(*PRESETS.values()) - self.explicit:
            super().assign(name, PRESETS[self.preset].get(name, self.declared[name].default))
        require_alike(self, "k3", "k4")

    def build(self, bd: Diagram) -> None:
        bd.add("filter", blocks.FilteredError())
        bd.add("adaptive_gain", blocks.AdaptiveGain())
        bd.offer(zeta="filter.zeta", kappa="adaptive_gain.kappa")
        bd.add("sign", blocks.TeamSign(), u="zeta")
        bd.add("robust", blocks.TeamProduct(), u1="kappa", u2="sign")
        terms = ["robust"]
        if self.network is not None:
            bd.add("network", self.network() if isinstance(self.network, type) else self.network)
            terms.append("network.estimate")
        wire_rise(bd, self.k3 + self.k4, self.k2, self.anti_windup, *terms)
