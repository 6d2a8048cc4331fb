"""The names by which the parts of a team loop find each other, and by which analysis finds them."""

from typing import NamedTuple


class Roles(NamedTuple):
    """A diagram with a graph, a `plant`, a `controller`, a `command` and an `error` is a team loop."""

    # Blocks or subsystems at the top of the diagram.
    plant: str = "plant"
    controller: str = "controller"
    coupling: str = "coupling"
    disturbance: str = "disturbance"
    switching: str = "switching"

    # Signals.
    command: str = "controller.u"
    applied: str = "u"
    """The command as the actuator passes it on."""
    shortfall: str = "shortfall"
    """What the actuator's limits add to the command."""
    error: str = "error"
    coupled: str = "coupled"
    """H·error, as the agents know it."""
    mode: str = "mode"
    planned_gain: str = "K"
    """Recorded by a controller that chooses its gain as it runs."""

    # Outputs of the controller's `adaptive` blocks.
    learned_gain: str = "kappa"
    estimate: str = "estimate"


ROLES = Roles()
