"""Many runs: sweeps, gradients and tuning."""

from covey.studies.sweeps import sweep

__all__ = ["sweep"]
