"""The linear model of a diagram at a point, kept sparse until it is split."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from covey.analysis.graph.splitting import Stack, split
from covey.analysis.linear.jacobian import Point, jacobian
from covey.analysis.linear.sampling import Matrices, Role, is_lasting, realise
from covey.analysis.linear.vector_field import Entry
from covey.analysis.refusals import LARGEST_DENSE
from covey.core.errors import ModelError


def _role(point: Point, entry: Entry) -> Role:
    node = point.loop.nodes[entry.path]
    if entry.kind == "signal":
        return Role("held", node.clock)
    if node.flows:
        return Role("flows")
    stepped = node.component.has("update") or node.component.has("sample")
    return Role("stock" if not node.held else "step" if stepped else "euler", node.clock)


class Linear:
    """`jacobian` has a row and a column for each of the `variables`, then the outputs and the inputs.

    An input is added to its signal. With `broken`, it takes the signal's place, and an output is
    what arrives there. `sampled` lists more signals to make variables of, and so to sample.
    """

    def __init__(
        self,
        point: Point,
        inputs: Sequence[Entry] = (),
        outputs: Sequence[Entry] = (),
        broken: bool = False,
        states: Sequence[Entry] | None = None,
        sampled: Sequence[Entry] = (),
    ) -> None:
        self.loop, self.inputs, self.outputs, self.broken = point.loop, list(inputs), list(outputs), broken
        self.states = list(self.loop.states(inputs, outputs) if states is None else states)
        for entry in set(outputs) - {*self.states}:
            if entry.kind == "state":
                raise ModelError(f"{entry.path}.{entry.name} is held; vary it with include={entry.path!r}")
        self._base = point.cut(inputs) if broken else point
        self.variables = [*self.states, *dict.fromkeys([*self._held(always=bool(sampled)), *sampled])]
        self.point = self._base.cut(self.variables[len(self.states) :])
        self.roles = [_role(point, entry) for entry in self.variables]
        self.lasting = [e for e, role in zip(self.variables, self.roles, strict=True) if is_lasting(role)]
        sizes = [len(self.loop.vector_field.indices([entry])) for entry in self.variables]
        self.index = np.repeat(np.arange(len(sizes)), sizes)
        self.row_owners = self.loop.owners([*self.variables, *outputs])
        self.owners = self.loop.owners([*self.variables, *inputs])

    def _held(self, always: bool) -> list[Entry]:
        """The sampled signals that count. Where all states step at once, none needs a variable."""
        loop = self.loop
        ends = [entry.path for entry in (*self.states, *self.outputs)]
        starts = [entry.path for entry in self.states]
        starts += [
            path
            for path, node in loop.nodes.items()
            if {e[1:] for e in self.inputs} & {*node.sources.values()}
        ]
        active = loop.downstream(starts) & loop.upstream(ends)
        held = [
            entry
            for entry in loop.vector_field.shapes
            if entry.kind == "signal" and entry.path in active and loop.nodes[entry.path].held
            if entry not in self._base.fixed
        ]
        clocks = {loop.nodes[entry.path].clock for entry in (*self.states, *held)}
        together = len(clocks) == 1 and self.states and all(loop.nodes[e.path].held for e in self.states)
        return [] if together and not always and not any(clock and clock.offset for clock in clocks) else held

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        vector_field, size = self.loop.vector_field, len(self.index)
        rows, columns = [*self.variables, *self.outputs], [*self.variables, *self.inputs]
        wanted = list(dict.fromkeys(columns))
        matrix = jacobian(self.point, rows, wanted)
        if not self.inputs and not self.outputs:
            return matrix
        down, across = vector_field.indices(rows), vector_field.indices(columns)
        place = np.zeros(vector_field.size, int)
        place[vector_field.indices(wanted)] = np.arange(matrix.shape[1])
        matrix = matrix[:, place[across]]
        # An output that is a variable reads that, and one that is also an input holds what is added.
        is_output = np.arange(len(down)) >= size
        direct = is_output & np.isin(down, across[:size])
        fixed = np.isin(down, vector_field.indices([e for e in self.outputs if e in self._base.fixed]))
        kept = ~direct & ~(is_output & fixed & (not self.broken))
        same = sparse.eye_array(vector_field.size, format="csr")
        echo = (same[down] @ same[across[: size if self.broken else None]].T) * is_output[:, None]
        echo.resize(matrix.shape)
        return sparse.csr_array(matrix * kept[:, None] + echo)

    def stacks(self, limit: int = LARGEST_DENSE) -> list[Stack]:
        """The Jacobian in small pieces. The model's outputs must be its inputs, if it has any."""
        return split(self.jacobian, self.owners, self.point.graph, limit)

    def realised(self, stack: Stack, dt: float = 0.0, roles: Sequence[Role] | None = None) -> Matrices:
        index = self.index[stack.rows[stack.rows < len(self.index)]]
        return realise(stack.matrices, roles or self.roles, index, dt)

    def whole(self, dt: float = 0.0) -> Matrices:
        return realise(self.jacobian, self.roles, self.index, dt)
