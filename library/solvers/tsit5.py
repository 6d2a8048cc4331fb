"""Tsit5, an explicit Runge–Kutta pair of orders 5 and 4 (Tsitouras, Comput. Math. Appl. 62, 2011)."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import polynomial

from covey.core.component import Array
from covey.model.model import Memory, when
from covey.solvers.method import Attempt, State, Task
from covey.solvers.ode import Ode
from covey.solvers.stages import combine, share_of_step

NODES = np.array([0, 0.161, 0.327, 0.9, 0.9800255409045097, 1, 1])
A = np.zeros((7, 7))
A[2, 1] = 0.335480655492357
A[3, 1:3] = -6.359448489975075, 4.3622954328695815
A[4, 1:4] = -11.748883564062828, 7.4955393428898365, -0.09249506636175525
A[5, 1:5] = -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383
A[6, 1:6] = 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774
A[:, 0] = NODES - A.sum(axis=1)
ERROR = np.array(
    [
        0,
        0.0008164344596567469,
        -0.007880878010261995,
        0.1447110071732629,
        -0.5823571654525552,
        0.45808210592918697,
        -1 / 66,
    ]
)
ERROR[0] = -ERROR.sum()


def _dense_weights() -> np.ndarray:
    """Row k holds the stages' weights in the term θᵏ⁺¹ of the quartic interpolant."""
    factors: list[tuple[float, Any]] = [
        (0.1017, [1.2949852507374631, -2.1966568338249754, 1]),
        (2.490627285651252793, [1.57803468208092486, -2.38535645472061657, 1]),
        (-16.54810288924490272, polynomial.polyfromroots([1.21712927295533244, 0.61620406037800089])),
        (47.37952196281928122, polynomial.polyfromroots([1.203071208372362603, 0.658047292653547382])),
        (-34.87065786149660974, polynomial.polyfromroots([1.2, 2 / 3])),
        (2.5, polynomial.polyfromroots([1, 0.6])),
    ]
    later = np.array([scale * np.array([0, *quadratic]) for scale, quadratic in factors]).T
    return np.column_stack([np.eye(4)[0] - later.sum(axis=1), later])


DENSE = _dense_weights()
UNROLLED = 200  # states from which a copy of the model for each stage repays its compilation


class Tsit5:
    """Its last stage is the first of the next step, and is the workspace."""

    order, error_constant, safety, implicit = 5.0, 5e-4, 0.05, False

    def __init__(self, ode: Ode) -> None:
        self.ode = ode

    def workspace(self, y: State, memory: Memory) -> State:
        return self._rates(jnp.zeros(()), y, memory)

    def _rates(self, t: Array, y: State, memory: Memory) -> State:
        """The rates, and then the watched signals."""
        found = self.ode.rates(t, y, memory)
        return [*found.dy, *found.watched]

    def attempt(self, task: Task) -> Attempt:
        t, y, h = task.t, task.y, task.t1 - task.t
        found = self._stages(task)
        stages, watched = found[: len(y)], found[len(y) :]

        def summed(weights: np.ndarray) -> State:
            return [h * combine(weights, rates) for rates in stages]

        change, terms = summed(A[-1, :-1]), [summed(weights) for weights in DENSE]

        def at(time: Array) -> State:
            theta = share_of_step(time, t, h)
            return [
                part + theta * (a + theta * (b + theta * (c + theta * d)))
                for part, a, b, c, d in zip(y, *terms, strict=True)
            ]

        return Attempt(
            [part + moved for part, moved in zip(y, change, strict=True)],
            summed(ERROR),
            [rates[0] for rates in stages],
            change,
            [
                (jnp.abs(moved - h * rates[0]) + jnp.abs(moved - h * rates[-1])) / 2
                for moved, rates in zip(change, stages, strict=True)
            ],
            at,
            lambda disturbance: disturbance,
            lambda: (summed(A[-1] - A[-2]), [rates[-1] - rates[-2] for rates in stages]),  # both are at t1
            [rates[-1] for rates in found],
            {NODES[i]: [values[i] for values in watched] for i in (0, 2, 3, 6)},
        )

    def _stages(self, task: Task) -> list[Any]:
        """The seven rates of each part of the state."""
        t, y, h = task.t, task.y, task.t1 - task.t
        is_new = task.rejected | task.jumped

        def rates(node: Array, weights: Array, stages: list[Any]) -> State:
            moved = [part + h * combine(weights, own) for part, own in zip(y, stages, strict=False)]
            return self._rates(t + node * h, moved, task.memory)

        if sum(part.size for part in y) >= UNROLLED:
            first = when(is_new, lambda: self._rates(t, y, task.memory), task.workspace)
            stages: list[Any] = [[rate] for rate in first]
            for i in range(1, len(NODES)):
                new = rates(NODES[i], A[i, :i], stages)
                stages = [[*own, rate] for own, rate in zip(stages, new, strict=True)]
            return stages

        def stage(i: Array, stages: list[Any]) -> list[Any]:
            def written() -> list[Any]:
                new = rates(jnp.asarray(NODES)[i], jnp.asarray(A)[i, :-1], stages)
                return [
                    jax.lax.dynamic_update_index_in_dim(*pair, i, 0) for pair in zip(stages, new, strict=True)
                ]

            return when((i > 0) | is_new, written, stages)  # type: ignore[no-any-return]

        padding = [(0, len(NODES) - 1)]
        stages = [
            jnp.pad(jnp.where(is_new, 0.0, r)[None], padding + [(0, 0)] * r.ndim) for r in task.workspace
        ]
        return jax.lax.fori_loop(0, len(NODES), stage, stages)  # type: ignore[no-any-return]
