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
from covey.engine.slices import Pending
from covey.model.model import Arrays, Memory
from covey.solvers.krylov import Krylov
from covey.solvers.linear import Dense, LastStep, finite
from covey.solvers.ode import Attempt, Ode, State, Task
from covey.solvers.stages import Factored, Whole, combine, no_stages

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
B_EMBEDDED = np.array([3.7810903145369372e-01, -9.6042292212423178e-02, 0.5, 2.1793326075422950e-01])


def _dense_weights() -> np.ndarray:
    """d in b(θ) = θ·B + θ(θ − 1)·d: of order 2 with any matrix, and exact for infinitely stiff states."""
    stiff_limit = np.linalg.solve(ALPHA + GAMMAS, ALPHA.sum(axis=1) ** 2)
    conditions = np.array([np.ones(4), ALPHA.sum(axis=1), GAMMAS.sum(axis=1), stiff_limit])
    return np.linalg.solve(conditions, [0.0, 0.5, 0.0, 1.0])


DENSE = _dense_weights()


class Workspace(NamedTuple):
    matrix: Any
    slow_outputs: Arrays
    """At the end of the last step. They only enter the matrix, so they need not be exact."""
    last: LastStep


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
    order = 3.0

    def __init__(self, ode: Ode) -> None:
        self.ode, self.linear = ode, Krylov(ode) if Krylov.suits(ode) else Dense(ode.size)
        ode.model.factored = ode.slow

    def workspace(self, y: State, memory: Memory) -> Workspace:
        last = LastStep(jnp.asarray(False), jnp.zeros((), int), jnp.asarray(jnp.inf, float))
        return Workspace(self.linear.workspace(), self.ode.rates(jnp.zeros(()), y, memory)[1], last)

    def attempt(self, task: Task) -> Attempt:
        t, t1, y, memory, workspace, tolerance, rejected, _ = task
        h = t1 - t

        def stiff_rates(t: Array, z: Array) -> Array:
            return self.ode.stiff_rates(t, z, workspace.slow_outputs, memory)

        last = workspace.last._replace(rejected=rejected)
        matrix, solve, drift = self.linear.prepare(
            workspace.matrix, stiff_rates, t, y[0], jax.lax.stop_gradient(h * GAMMA), tolerance, last
        )

        def advanced(weights: Array, stages: Stages, start: bool = True) -> State:
            parts = zip([Whole(stages.stiff), *stages.slow], y, strict=True)
            return [rates.combined(weights, part, start) for rates, part in parts]

        def stage(i: Array, done: Stages) -> Stages:
            alpha, gammas = h * jnp.asarray(ALPHA)[i, :-1], jnp.asarray(GAMMAS)[i] / GAMMA
            moved = advanced(alpha, done)
            for index, (path, earlier) in enumerate(zip(self.ode.slow_owners, done.slow, strict=True), 1):
                if path in self.ode.sliced and isinstance(earlier, Factored):
                    moved[index] = Pending(earlier, alpha, y[index])
            rates, slow_outputs = self.ode.rates(t + alpha.sum(), moved, memory)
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
            [no_stages(rate, len(B)) for rate in self.ode.rates.eval_shape(t, y, memory)[0][1:]],
            workspace.slow_outputs,
            y[0],
            jnp.zeros(y[0].shape, bool),
            jnp.zeros((), int),
        )
        stages = jax.lax.fori_loop(0, len(B), stage, none)
        *_, slow_outputs, rate0, broken, iterations = stages
        y1, error = advanced(h * B, stages), advanced(h * (B - B_EMBEDDED), stages, start=False)
        defect = self._defect(t1, h, y[0], y1[0], rate0, slow_outputs, memory, tolerance)
        error[0] = jnp.where(broken, jnp.inf, jnp.maximum(jnp.abs(error[0]), jnp.abs(defect)))

        def at(time: Array) -> State:
            theta = jnp.where(h > 0, (time - t) / jnp.where(h > 0, h, 1.0), 0.0)
            return advanced(h * theta * (B + (theta - 1) * DENSE), stages)

        strain = jax.lax.stop_gradient(error[0] / tolerance).max(initial=0.0)
        return Attempt(
            y1,
            error,
            at,
            Workspace(matrix, slow_outputs, last._replace(iterations=iterations, strain=strain)),
        )

    def _defect(
        self, t1: Array, h: Array, z0: Array, z1: Array, rate0: Array, held: Any, memory: Memory, scale: Array
    ) -> Array:
        """A second error estimate, for stiffness that ends within the step, as when a sliding mode is left.

        The matrix then damps every stage, and with them the first estimate. The trapezoidal rule's
        defect shows what was missed, once it is discounted by the stiffness at the end of the step.
        """
        z0, z1, rate0, held, memory = jax.lax.stop_gradient((z0, z1, rate0, held, memory))
        rate1, jacobian = jax.linearize(lambda z: self.ode.stiff_rates(t1, z, held, memory), z1)
        defect = z1 - z0 - h / 2 * (rate0 + rate1)
        size = jnp.abs(defect / scale).max(initial=0.0)
        stiffness = jnp.nan_to_num(jnp.abs(jacobian(defect) / scale).max(initial=0.0) / size)
        return defect / (4 + 2 * h * stiffness)
