"""A diagram as a python-control system."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import control
import numpy as np
from scipy import sparse

from covey.analysis.graph.splitting import split
from covey.analysis.linear.equilibrium import dotted
from covey.analysis.linear.loop import Loop, as_names
from covey.analysis.linear.model import Linear
from covey.analysis.linear.operating import OperatingPoint, described, locate
from covey.analysis.linear.vector_field import Entry
from covey.analysis.refusals import require_size
from covey.core.errors import ModelError
from covey.graph.graph import Graph
from covey.model.roles import ROLES
from covey.results.dataset import choose_signals

LARGEST = 12_000  # rows or columns of a model; A alone then takes a gigabyte


class Linearization(control.StateSpace):
    """A `control.StateSpace` that knows its operating `point`, and finds a team's poles by splitting it."""

    point: OperatingPoint | None = None
    graph: Graph | None = None
    owners: np.ndarray
    """The agent that each state belongs to, or −1."""

    def poles(self) -> np.ndarray:
        if self.graph is None or not 0 < len(self.A) == len(self.owners):
            return super().poles()
        at = np.divmod(np.flatnonzero(self.A != 0), len(self.A))  # many times faster than SciPy's scan
        stacks = split(sparse.csr_array((self.A[at], at), self.A.shape), self.owners, self.graph, LARGEST)
        return np.concatenate([np.linalg.eigvals(stack.matrices).ravel() for stack in stacks]).astype(complex)


def _labels(loop: Loop, names: Iterable[str], entries: Iterable[Entry]) -> list[str]:
    """python-control keeps the dot for itself, and `name[i]` lets it address a whole signal by `name`."""
    labels = []
    for name, entry in zip(names, entries, strict=True):
        base, shape = name.replace(".", "_").replace("/", "_"), loop.shape(entry)
        labels += [f"{base}[{index}]" for index in range(np.prod(shape))] if shape else [base]
    return labels


def state_space(linear: Linear, inputs: Sequence[str], outputs: Sequence[str]) -> Linearization:
    loop = linear.loop
    require_size(
        max(linear.jacobian.shape), "a python-control model of this diagram, unlike poles(bd),", LARGEST
    )
    states = linear.lasting
    system = Linearization(
        *linear.whole().dense(),
        states=_labels(loop, [dotted(e) + "_held" * (e.kind == "signal") for e in states], states),
        inputs=_labels(loop, inputs, linear.inputs),
        outputs=_labels(loop, outputs, linear.outputs),
        remove_useless_states=False,
    )
    system.graph, system.owners = linear.point.graph, loop.owners(states)
    return system


def _usual_inputs(loop: Loop) -> list[str]:
    if loop.is_team:
        return [ROLES.applied if loop.signal(ROLES.applied) else ROLES.command]
    return [
        node.path if len(node.component.outputs) == 1 else f"{node.path}.{port}"
        for node in loop.nodes.values()
        if not node.sources and not node.component.states
        for port in node.component.outputs
    ]


def _usual_outputs(loop: Loop) -> dict[str, Entry]:
    if loop.is_team:
        return {ROLES.error: loop.entry(ROLES.error)}
    recorded = {name: source for name, (source, _) in choose_signals(loop.netlist, (), None).items()}
    return {name: loop.entry_at(source) for name, source in recorded.items() if isinstance(source, tuple)}


def linearize(
    bd: Any,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    *,
    at: Any = None,
    params: Mapping[str, Any] | None = None,
    hold: Mapping[str, Any] | None = None,
    include: str | Iterable[str] = (),
    slopes: Mapping[str, float] | None = None,
) -> Linearization:
    """The exact linear model of a diagram, by automatic differentiation.

    A diagram with sampled blocks gives a discrete model over the common period of its clocks.

    Args:
        bd: a `covey.Diagram`, or any bdsim diagram that compiles.
        inputs: the signals to which an input is added. By default `u` in a team loop, and else the sources.
        outputs: signals or states. By default `error` in a team loop, and else what a run records.
        at: a time of a run, a point from `trim`, or a dict of states. By default exact formation in a
            team loop, and else the equilibrium that `trim` finds.
        params: modifiers by dotted path, as for `simulate`.
        hold: signals to replace by constants, such as `{"mode": 1}`.
        include: blocks whose states vary although they would be held: the leader, or one that learns.
        slopes: the slope to assume for a block, by its path. A sign's is otherwise 0, and a dead
            zone's is 0 inside the zone and 1 outside. A quantiser's is 1.

    Raises:
        NotTimeInvariant: if the loop switches, re-plans or changes with time, and `at` names no time.

    Warns:
        NoEquilibriumWarning: with the residual, if the diagram would not stay at the point.
    """
    loop = Loop(bd, params, hold, include, slopes)
    inputs = _usual_inputs(loop) if inputs is None else as_names(inputs)
    if outputs is None:
        measured = _usual_outputs(loop)
    else:
        measured = {name: loop.entry(name, state=True) for name in as_names(outputs)}
    if len(set(inputs)) < len(inputs):
        raise ModelError(f"inputs: expected each signal once, got {inputs}")
    driven = [loop.entry(name) for name in inputs]
    point = locate(loop, at)
    system = state_space(Linear(point, driven, list(measured.values())), inputs, list(measured))
    system.point = described(point)
    return system
