"""Wiring: the papers' figures as subsystems, and the closed loops."""

from typing import NoReturn

from covey.core.errors import unknown
from covey.diagrams.consensus_loop import switching_consensus
from covey.diagrams.deadline_mpc import DeadlineMpc
from covey.diagrams.delay import Delay, Delaying
from covey.diagrams.formation_loop import formation
from covey.diagrams.network import Network
from covey.diagrams.neural_mpc import NeuralMpc
from covey.diagrams.neural_rise import NeuralRise
from covey.diagrams.robust import Rise, SlidingMode

__all__ = [
    "DeadlineMpc",
    "Delay",
    "Delaying",
    "Network",
    "NeuralMpc",
    "NeuralRise",
    "Rise",
    "SlidingMode",
    "formation",
    "switching_consensus",
]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(str(unknown("name", name, __all__, __name__)))
