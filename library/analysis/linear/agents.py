"""One agent's linear model, apart from its team."""

from __future__ import annotations

from typing import Any

import numpy as np

from covey.analysis.graph.splitting import blocks, by_agent, distinct
from covey.analysis.linear.jacobian import Point
from covey.analysis.linear.model import Linear
from covey.analysis.linear.sampling import Matrices, realise
from covey.analysis.refusals import Undecided
from covey.core.errors import ModelError
from covey.model.roles import ROLES


def _apart(linear: Linear, wire: str) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's own Jacobian, and which variable each of its first rows stands for."""
    graph = linear.loop.graph
    assert graph
    i, j = linear.jacobian.nonzero()
    if (linear.owners < 0).any() or (linear.row_owners[i] != linear.owners[j]).any():
        raise Undecided(f"the agents act on each other by more than {wire}, so they cannot be taken apart")
    rows, columns = by_agent(linear.row_owners, graph.size), by_agent(linear.owners, graph.size)
    return blocks(linear.jacobian, rows, columns), linear.index[rows[0][rows[0] < len(linear.index)]]


class Agents:
    """Each kind of agent with its controller, closed by coupled = λ·error."""

    def __init__(self, point: Point, most: int) -> None:
        loop = point.loop
        assert point.graph and loop.sent
        self.graph, coupled = point.graph, loop.entry(ROLES.coupled)
        if loop.nodes[coupled.path].held:
            raise Undecided("the agents cannot be taken apart at a sampled coupling; sample the controller")
        self.linear = Linear(point, [coupled], [loop.sent], broken=True)
        jacobian, self.index = _apart(self.linear, "coupled")
        jacobian, size = distinct(jacobian, most), len(self.index)
        self.own, self.shared = (
            jacobian[:, :size, :size],
            jacobian[:, :size, size:] @ jacobian[:, size:, :size],
        )

    def closed(self, eigenvalues: Any) -> Matrices:
        """A stack with the axes of `eigenvalues`, then one for the kinds of agent."""
        jacobian = self.own + np.asarray(eigenvalues)[..., None, None, None] * self.shared
        return realise(jacobian, self.linear.roles, self.index)


def plant_models(point: Point, dt: float = 0.0) -> Matrices:
    """Each agent's A and B from u, with its error as the state. It is sampled if the controller is."""
    loop = point.loop
    if any(loop.nodes[path].flows or loop.nodes[path].clock for path in loop.part(ROLES.coupling)):
        raise Undecided(
            "state feedback is designed for ideal links, but this coupling samples or delays. "
            "Design without it, and then check the loop with it"
        )
    u = loop.entry(ROLES.command)
    clock = loop.nodes[u.path].clock
    linear = Linear(point, [u], [loop.entry(ROLES.error)], broken=True, states=loop.plant_states())
    jacobian, index = _apart(linear, "the controller")
    A, B, C, D, period = realise(jacobian, linear.roles, index, clock.period if clock else dt)
    if C.shape[-1] != C.shape[-2] or (np.linalg.cond(C) > 1e12).any():
        raise ModelError(
            f"state feedback needs an error that shows the plant's whole state, but an agent has "
            f"{C.shape[-1]} states and its error {C.shape[-2]} entries"
        )
    return Matrices(C @ A @ np.linalg.inv(C), C @ B, C, D, period)
