"""Many runs: sweeps, gradients and tuning."""

from covey.studies.gradients import Gradient, gradient
from covey.studies.sweeps import sweep
from covey.studies.tuning import Tuned, tune

__all__ = ["Gradient", "Tuned", "gradient", "sweep", "tune"]
