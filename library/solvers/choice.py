"""Methods by name: ours, and each of Diffrax's that estimates its own error."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from covey.core.errors import unknown
from covey.model.model import Memory
from covey.solvers.method import Attempt, State, Task
from covey.solvers.ode import Ode

AUTO, GENTLE, STIFF = "auto", "Tsit5", "ROS34PW2"
EXPLICIT = ("Heun", "Midpoint", "Ralston", "Bosh3", "Dopri5", "Dopri8")
IMPLICIT = ("ImplicitEuler", "Kvaerno3", "Kvaerno4", "Kvaerno5")


def solver_name(name: str | None) -> str:
    known = {known.lower(): known for known in (AUTO, GENTLE, STIFF, *EXPLICIT, *IMPLICIT)}
    if str(name or AUTO).lower() not in known:
        raise unknown("solver", name, known.values())
    return known[(name or AUTO).lower()]


class Diffrax:
    """Takes single steps of a Diffrax solver, for our own loop to drive."""

    error_constant, safety, implicit = 0.01, 1.0, False

    def __init__(self, name: str, ode: Ode, rtol: Any, atol: Any) -> None:
        import diffrax

        self.term = diffrax.ODETerm(lambda t, y, memory: ode.rates(t, y, memory).dy)
        newton = {"root_finder": diffrax.VeryChord(rtol, atol + 1e-3 * rtol)} if name in IMPLICIT else {}
        self.solver = getattr(diffrax, name)(**newton)
        self.order = float(self.solver.error_order(self.term))

    def workspace(self, y: State, memory: Memory) -> Any:
        return self.solver.init(self.term, 0.0, 1.0, y, memory)

    def attempt(self, task: Task) -> Attempt:
        t, t1, y = task.t, task.t1, task.y
        y1, error, dense, workspace, _ = self.solver.step(
            self.term, t, t1, y, task.memory, task.workspace, task.rejected | task.jumped
        )
        at = self.solver.interpolation_cls(t0=t, t1=t1, **dense).evaluate
        change = [end - start for start, end in zip(y, y1, strict=True)]
        # Some of these interpolants are straight lines, so a tenth of the change stands for the bend.
        bend: State = [jnp.abs(part) / 10 for part in change]
        rates: State = [jnp.zeros(())] * len(y)
        return Attempt(
            y1, error, rates, change, bend, at, lambda rate: rate, lambda: (change, change), workspace
        )
