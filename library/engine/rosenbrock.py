"""ROS34PW2, a Rosenbrock-W method of order 3 (Rang and Angermann, BIT 45, 2005).

A W-method keeps its order with any matrix in place of the Jacobian. Ours covers only the stiff
states and may be a few steps old; for the slow states it is zero, which steps them explicitly.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.component import Array
from covey.engine.krylov import Krylov
from covey.engine.linear import Dense, finite
from covey.engine.model import Arrays, Memory
from covey.engine.ode import Attempt, Ode, State, Task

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


def _combine(weights: Array, stages: Array) -> Array:
    terms = [weights[i] * stages[i] for i in range(len(weights))]
    return sum(terms[1:], terms[0])


class Workspace(NamedTuple):
    matrix: Any
    slow_outputs: Arrays
    """At the end of the last step. They only enter the matrix, so they need not be exact."""
    iterations: Array
    """Of the last step's solves."""


class Stages(NamedTuple):
    rates: State
    """For each part of the state, its rate at each stage."""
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

    def workspace(self, y: State, memory: Memory) -> Workspace:
        return Workspace(
            self.linear.workspace(), self.ode.rates(jnp.zeros(()), y, memory)[1], jnp.zeros((), int)
        )

    def scratch(self, y: State) -> State:
        return [jnp.zeros((len(B), *part.shape)) for part in y[1:]]

    def attempt(self, task: Task) -> Attempt:
        t, t1, y, memory, workspace, scratch, tolerance, rejected, _ = task
        h = t1 - t

        def stiff_rates(t: Array, z: Array) -> Array:
            return self.ode.stiff_rates(t, z, workspace.slow_outputs, memory)

        fresh = rejected | self.linear.is_worn(workspace.matrix, workspace.iterations)
        matrix, solve, drift = self.linear.prepare(
            workspace.matrix, stiff_rates, t, y[0], jax.lax.stop_gradient(h * GAMMA), tolerance, fresh
        )

        def advanced(weights: Array, stages: State) -> State:
            return [part + _combine(h * weights, k) for part, k in zip(y, stages, strict=True)]

        def stage(i: Array, done: Stages) -> Stages:
            alpha, gammas, last = jnp.asarray(ALPHA)[i], jnp.asarray(GAMMAS)[i] / GAMMA, jnp.maximum(i - 1, 0)
            # Each stage builds on the first and the last alone. Masks keep out what older steps left behind.
            by_first, by_last = h * alpha[0] * (i > 1), h * alpha[last]
            moved = [
                jnp.where(i > 0, part + by_first * k[0] + by_last * k[last], part)
                for part, k in zip(y, done.rates, strict=True)
            ]
            rates, slow_outputs = self.ode.rates(t + h * alpha.sum(), moved, memory)
            known = done.rates[0]
            # With W = I − hγJ, h·J·(γs) is s − W·s, so no product with J is needed. Later stages solve for
            # their difference from the first, which is small and so spares an iterative solver half its work.
            s, share = _combine(gammas[:-1], known), gammas.sum()
            rhs = rates[0] + jnp.where(i > 0, s - share * done.first, h * GAMMA * drift)
            solution, iterations = solve(finite(rhs))
            stiff = solution + share * known[0] - s
            write = jax.lax.dynamic_update_index_in_dim
            written = [jnp.where(jnp.arange(len(B))[:, None] == i, stiff, known)]
            written += [write(k, rate, i, 0) for k, rate in zip(done.rates[1:], rates[1:], strict=True)]
            first = jnp.where(i > 0, done.first, rates[0])
            return Stages(
                written, slow_outputs, first, done.broken | ~jnp.isfinite(rhs), done.iterations + iterations
            )

        # A loop keeps one copy of the model in the program, which compiles several times faster than four.
        none = Stages(
            [jnp.zeros((len(B), len(y[0]))), *scratch],
            workspace.slow_outputs,
            y[0],
            jnp.zeros(y[0].shape, bool),
            jnp.zeros((), int),
        )
        stages, slow_outputs, rate0, broken, iterations = jax.lax.fori_loop(0, len(B), stage, none)
        y1 = advanced(B, stages)
        error = [_combine(h * (B - B_EMBEDDED), k) for k in stages]
        defect = self._defect(t1, h, y[0], y1[0], rate0, slow_outputs, memory, tolerance)
        error[0] = jnp.where(broken, jnp.inf, jnp.maximum(jnp.abs(error[0]), jnp.abs(defect)))

        def at(time: Array) -> State:
            theta = jnp.where(h > 0, (time - t) / jnp.where(h > 0, h, 1.0), 0.0)
            return advanced(theta * (B + (theta - 1) * DENSE), stages)

        return Attempt(y1, error, at, Workspace(matrix, slow_outputs, iterations), stages[1:])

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
