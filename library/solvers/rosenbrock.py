"""ROS34PW2, a Rosenbrock-W method of order 3 (Rang and Angermann, BIT 45, 2005).

A W-method keeps its order with any matrix in place of the Jacobian. Ours covers only the stiff
states and may be a few steps old; for the slow states it is zero, which steps them explicitly.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array
from covey.model.model import Arrays, Memory
from covey.solvers.banded import Band, Banded
from covey.solvers.krylov import Krylov
from covey.solvers.linear import Dense, LastStep, LinearSolver, finite
from covey.solvers.method import Attempt, State, Task
from covey.solvers.ode import Ode
from covey.solvers.stages import Factored, Whole, combine, no_stages, share_of_step

GAMMA = 4.3586652150845900e-01
ALPHA = np.array(
    [
        [0, 0, 0, 0],
        [8.7173304301691801e-01, 0, 0, 0],
        [8.4457060015369423e-01, -1.1299064236484185e-01, 0, 0],
        [0, 0, 1, 0],
    ]
)
GAMMAS = np.array(
    [
        [GAMMA, 0, 0, 0],
        [-8.7173304301691801e-01, GAMMA, 0, 0],
        [-9.0338057013044082e-01, 5.4180672388095326e-02, GAMMA, 0],
        [2.4212380706095346e-01, -1.2232505839045147e00, 5.4526025533510214e-01, GAMMA],
    ]
)
B = np.array([2.4212380706095346e-01, -1.2232505839045147e00, 1.5452602553351020e00, GAMMA])
B_EMBEDDED = np.array([3.7810903145819369e-01, -9.6042292212423178e-02, 0.5, 2.1793326075422950e-01])


def _dense_weights() -> np.ndarray:
    """d in b(θ) = θ·B + θ(θ − 1)·d: of order 2 with any matrix, and exact for infinitely stiff states."""
    stiff_limit = np.linalg.solve(ALPHA + GAMMAS, ALPHA.sum(axis=1) ** 2)
    conditions = np.array([np.ones(4), ALPHA.sum(axis=1), GAMMAS.sum(axis=1), stiff_limit])
    return np.linalg.solve(conditions, [0.0, 0.5, 0.0, 1.0])


DENSE = _dense_weights()


class Curvature(NamedTuple):
    """ÿ/2 of the vector's interpolant over a step of length h."""

    value: Array
    h: Array


class Workspace(NamedTuple):
    matrix: Any
    slow_outputs: Arrays
    """At the end of the last step. They only enter the matrix, so they need not be exact."""
    last: LastStep
    curvatures: tuple[Curvature, Curvature]
    """Of the last attempt, and of the accepted step before it."""


class Stages(NamedTuple):
    stiff: Array
    """The rate of the stiff vector at each stage."""
    slow: list[Whole | Factored]
    slow_outputs: Arrays
    first: Array
    """The stiff rate at the start of the step."""
    broken: Array
    """Where a stiff rate was not finite. The solve would spread it, and hide which block is at fault."""
    iterations: Array


class Rosenbrock:
    """Solves for the vector implicitly, and steps the states of slow blocks explicitly."""

    order, error_constant, safety, implicit = 3.0, 0.03, 0.05, True

    def __init__(self, ode: Ode, band: Band | None, twists: bool) -> None:
        self.ode = ode
        self.linear: LinearSolver = (
            Krylov(ode) if Krylov.suits(ode) else Banded(band) if band else Dense(ode.size)
        )
        ode.model.factored = ode.slow
        if twists:  # the width of the layers is a larger error than that of the steps
            self.safety = 1.0

    def workspace(self, y: State, memory: Memory) -> Workspace:
        last = LastStep(jnp.zeros((), int), jnp.zeros(()))
        slow_outputs, flat = (
            self.ode.rates(jnp.zeros(()), y, memory).slow_outputs,
            Curvature(y[0], jnp.zeros(())),
        )
        return Workspace(self.linear.workspace(), slow_outputs, last, (flat, flat))

    def attempt(self, task: Task) -> Attempt:
        t, t1, y, memory, workspace, tolerance, *_ = task
        h = t1 - t

        def stiff_rates(t: Array, z: Array) -> Array:
            return self.ode.stiff_rates(t, z, workspace.slow_outputs, memory)

        matrix, solve, damp, drift, damps_growth = self.linear.prepare(
            workspace.matrix, stiff_rates, task, jax.lax.stop_gradient(h * GAMMA), workspace.last
        )

        def advanced(weights: Array, stages: Stages, start: bool = True) -> State:
            parts = zip([Whole(stages.stiff), *stages.slow], y, strict=True)
            return [rates.combined(weights, part, start) for rates, part in parts]

        def stage(i: Array, done: Stages) -> Stages:
            alpha, gammas = h * jnp.asarray(ALPHA)[i, :-1], jnp.asarray(GAMMAS)[i] / GAMMA
            rates, slow_outputs, *_ = self.ode.rates(t + alpha.sum(), advanced(alpha, done), memory)
            # With W = I − hγJ, h·J·(γs) is s − W·s, so no product with J is needed. Later stages solve for
            # their difference from the first, which is small and so spares an iterative solver half its work.
            s, share = combine(gammas[:-1], done.stiff), gammas.sum()
            rhs = rates[0] + jnp.where(i > 0, s - share * done.first, h * GAMMA * drift)
            solution, iterations = solve(finite(rhs))
            return Stages(
                jnp.where(jnp.arange(len(B))[:, None] == i, solution + share * done.stiff[0] - s, done.stiff),
                [old.with_stage(i, rate, alpha) for old, rate in zip(done.slow, rates[1:], strict=True)],
                slow_outputs,
                jnp.where(i > 0, done.first, rates[0]),
                done.broken | ~jnp.isfinite(rhs),
                done.iterations + iterations,
            )

        # A loop keeps one copy of the model in the program, which compiles several times faster than four.
        none = Stages(
            jnp.zeros((len(B), len(y[0]))),
            [no_stages(rate, len(B)) for rate in jax.eval_shape(self.ode.rates, t, y, memory).dy[1:]],
            workspace.slow_outputs,
            y[0],
            jnp.zeros(y[0].shape, bool),
            jnp.zeros((), int),
        )
        stages = jax.lax.fori_loop(0, len(B), stage, none)
        *_, slow_outputs, rate0, broken, iterations = stages
        y1, error = advanced(h * B, stages), advanced(h * (B - B_EMBEDDED), stages, start=False)
        defect, image = self._defect(task, y1[0], rate0, slow_outputs)
        # The defect counts only as far as the stiffness at the end of the step leaves it.
        scale = tolerance + 1e-6 * jnp.abs(y1[0] - y[0]) + 1e-300
        sizes = [jnp.abs(part / scale).max(initial=0.0) for part in (defect, image)]
        left = jax.lax.stop_gradient(defect / (4 + 2 * h * jnp.nan_to_num(sizes[1] / sizes[0])))
        curvatures, between = self._interpolation_error(task, stages.stiff)
        error[0] = jnp.where(
            broken, jnp.inf, jnp.maximum(jnp.maximum(jnp.abs(error[0]), jnp.abs(left)), between)
        )

        def at(time: Array) -> State:
            theta = share_of_step(time, t, h)
            return advanced(h * theta * (B + (theta - 1) * DENSE), stages)

        parts = zip([Whole(stages.stiff), *stages.slow], y, strict=True)
        change, bend = zip(
            *(rates.motion(h * B, h * DENSE, part, h, task.steps_per_radian) for rates, part in parts),
            strict=True,
        )
        still = [jnp.zeros(jnp.shape(part)) for part in change[1:]]
        last = LastStep(iterations, jax.lax.stop_gradient(error[0] / scale).max(initial=0.0))
        return Attempt(
            y1,
            error,
            [rate0, *[jnp.zeros(())] * len(still)],
            list(change),
            list(bend),
            at,
            damp,
            lambda: ([defect, *still], [image, *still]),
            Workspace(matrix, slow_outputs, last, curvatures),
            damps_growth=damps_growth,
        )

    def _interpolation_error(self, task: Task, rates: Array) -> tuple[tuple[Curvature, Curvature], Array]:
        """A stiff state is exact at the ends of any step, but between them only as good as a parabola."""
        h, rates = jax.lax.stop_gradient((task.t1 - task.t, rates))
        latest, earlier = task.workspace.curvatures
        old = jax.tree.map(lambda a, b: jnp.where(task.rejected, a, b), earlier, latest)
        new = Curvature(finite(combine(DENSE, rates) / h), h)
        is_smooth = (old.h > 0) & (task.memory.since < task.t)
        return (new, old), jnp.where(is_smooth, jnp.abs(new.value - old.value) * h**3 / (h + old.h) / 10, 0.0)

    def _defect(self, task: Task, end: Array, rate0: Array, slow_outputs: Arrays) -> tuple[Array, Array]:
        """The trapezoidal rule's defect, and its product with the Jacobian at the end of the step.

        It is a second error estimate, for stiffness that ends within the step, as when a sliding mode
        is left. The matrix then damps every stage, and with them the first estimate.
        """
        t, t1, start, end, rate0, slow_outputs, memory = jax.lax.stop_gradient(
            (task.t, task.t1, task.y[0], end, rate0, slow_outputs, task.memory)
        )
        rate1, jacobian = jax.linearize(lambda z: self.ode.stiff_rates(t1, z, slow_outputs, memory), end)
        defect = end - start - (t1 - t) / 2 * (rate0 + rate1)
        return defect, finite(jacobian(defect))
