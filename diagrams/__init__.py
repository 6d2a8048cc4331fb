"""Wiring: the papers' figures as subsystems, and the closed loops."""

from covey.diagrams.formation_loop import formation
from covey.diagrams.neural_rise import NeuralRise
