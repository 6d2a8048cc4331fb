"""Controllers that reject disturbances by the sign of the filtered error."""

from covey import blocks
from covey.blocks.control_linear import CONTROL, COUPLED, SHORTFALL
from covey.core.component import Array
from covey.core.parameters import parameter
from covey.modeling.diagram import Diagram
from covey.modeling.subsystem import Subsystem


class SlidingMode(Subsystem):
    """u = −k·ζ − gain·sgn ζ, with ζ = δ + k1·e"""

    inputs = {"coupled": COUPLED}
    outputs = {"u": CONTROL}
    gain: Array = parameter(description="of the sign; above what it must reject", per_entry=True)
    k: Array = parameter(0.0, "gain on ζ, which speeds up the reaching phase", per_entry=True)
    k1: Array = parameter(4.0, "the rate at which e decays while sliding", "1/s", per_entry=True)

    def build(self, bd: Diagram) -> None:
        bd.add("filter", blocks.FilteredError())
        bd.add("proportional", blocks.TeamGain(self.k), u="filter")
        bd.add("sign", blocks.TeamSign(), u="filter")
        bd.add("robust", blocks.TeamGain(self.gain), u="sign")
        bd.add("sum", blocks.TeamSum("--"), u1="proportional", u2="robust")
        bd.connect("sum", "u")


def wire_rise(bd: Diagram, k: Array, k2: Array, anti_windup: Array, *terms: str) -> None:
    """Wire u = −k(ζ − ζ(0)) − ∫ [k2·k·ζ + the terms] dt, on a bus with `zeta` and `shortfall`."""
    bd.add("proportional", blocks.TeamGain(k), u="zeta")
    bd.add("integral_gain", blocks.TeamGain(k2), u="proportional")
    wires = {f"u{number}": term for number, term in enumerate(("integral_gain", *terms), 1)}
    bd.add("integrand", blocks.TeamSum("-" * len(wires)), **wires)
    bd.add("unwinding", blocks.TeamGain(anti_windup * k2), u="shortfall")
    # Starting from the proportional path makes u(0) = 0.
    bd.add("integrator", blocks.TeamIntegrator(), u="integrand", base="proportional", correction="unwinding")
    bd.add("sum", blocks.TeamSum("+-"), u1="integrator", u2="proportional")
    bd.connect("sum", "u")


class Rise(Subsystem):
    """u = −k(ζ − ζ(0)) − ∫ [k2·k·ζ + gain·sgn ζ] dt, with ζ = δ + k1·e: RISE feedback with a constant gain.

    While an actuator's limit cuts u, the integral is drawn back at the rate anti_windup·k2.
    """

    inputs = {"coupled": COUPLED, "shortfall": SHORTFALL}
    outputs = {"u": CONTROL}
    k1: Array = parameter(4.0, "gain of the filtered error ζ = δ + k1·e", "1/s", per_entry=True)
    k2: Array = parameter(37.5, "gain of the integral", "1/s", per_agent=True)
    k: Array = parameter(382.0, "feedback gain", per_entry=True)
    gain: Array = parameter(50.0, "of the sign; above the rate of what it must reject", per_entry=True)
    anti_windup: Array = blocks.ConsensusPID.anti_windup

    def build(self, bd: Diagram) -> None:
        bd.add("filter", blocks.FilteredError())
        bd.offer(zeta="filter.zeta")
        bd.add("sign", blocks.TeamSign(), u="zeta")
        bd.add("robust", blocks.TeamGain(self.gain), u="sign")
        wire_rise(bd, self.k, self.k2, self.anti_windup, "robust")
