"""Consensus by a deadline."""

from covey import blocks
from covey.core.component import Array, Every, Port
from covey.core.parameters import option, parameter
from covey.modeling.diagram import Diagram
from covey.modeling.subsystem import Subsystem


class DeadlineMpc(Subsystem):
    """u_i = −K_i·(H·e)_i, with gains that a central planner sets at each sample to meet a deadline.

    The planner needs every agent's error, as that of `NeuralMpc` does, but no search and no network.
    The default deadlines suit the paper's example.
    """

    inputs = {"error": "each agent's error", "coupled": "H·error"}
    outputs = {"u": Port("control input", ("agent", "input"))}
    deadlines: Array = parameter((1.35, 1.8), "from when each state's error costs", "s", ndim=1, at_least=0)
    penalty: Array = parameter(1000.0, "the weight of such an error", ndim=0, above=0)
    umax: Array = parameter(5.0, "the limit of each input", ndim=0, above=0, finite=False)
    Kmax: Array = parameter(100.0, "the limit of each entry of K", ndim=0, above=0)
    horizon: int = option(500, "how many samples the plan covers", at_least=1)

    def build(self, bd: Diagram) -> None:
        bd.add("plan", blocks.DeadlinePlan())
        bd.add("gains", blocks.MatchingGains(), clock=Every(), u="plan")
        bd.add("feedback", blocks.GainFeedback(), clock=Every(), K="gains")
        bd.add("limit", blocks.Saturation(self.umax), clock=Every(), u="feedback")
        bd.connect("limit", "u")
