"""Solvers by name: ours, and each of Diffrax's that estimates its own error."""

from __future__ import annotations

from typing import Any

from covey.core.errors import unknown
from covey.model.model import Memory
from covey.solvers.ode import Attempt, Ode, Solver, State, Task
from covey.solvers.rosenbrock import Rosenbrock

DEFAULT = "ROS34PW2"
EXPLICIT = ("Heun", "Midpoint", "Ralston", "Bosh3", "Tsit5", "Dopri5", "Dopri8")
IMPLICIT = ("ImplicitEuler", "Kvaerno3", "Kvaerno4", "Kvaerno5")


def solver_name(name: str | None) -> str:
    known = {known.lower(): known for known in (DEFAULT, *EXPLICIT, *IMPLICIT)}
    if str(name or DEFAULT).lower() not in known:
        raise unknown("solver", name, known.values())
    return known[(name or DEFAULT).lower()]


def make_solver(name: str, ode: Ode) -> Solver:
    return Rosenbrock(ode) if name == DEFAULT else Diffrax(name, ode)


class Diffrax:
    """Takes single steps of a Diffrax solver, for our own loop to drive."""

    def __init__(self, name: str, ode: Ode) -> None:
        import diffrax

        self.term = diffrax.ODETerm(lambda t, y, memory: ode.rates(t, y, memory)[0])
        newton = (
            {"root_finder": diffrax.VeryChord(ode.model.rtol, ode.model.atol)} if name in IMPLICIT else {}
        )
        self.solver = getattr(diffrax, name)(**newton)
        self.order = float(self.solver.error_order(self.term))

    def workspace(self, y: State, memory: Memory) -> Any:
        return self.solver.init(self.term, 0.0, 1.0, y, memory)

    def attempt(self, task: Task) -> Attempt:
        t, t1, y, memory, workspace, _, rejected, jumped = task
        y1, error, dense, workspace, _ = self.solver.step(
            self.term, t, t1, y, memory, workspace, rejected | jumped
        )
        return Attempt(y1, error, self.solver.interpolation_cls(t0=t, t1=t1, **dense).evaluate, workspace)
