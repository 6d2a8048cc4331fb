"""A team without a leader is free to move as one, so only its disagreement has to decay."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from covey.analysis.graph.splitting import Stack, blocks, by_agent, probe, split
from covey.analysis.linear.loop import Loop
from covey.analysis.linear.model import Linear
from covey.analysis.linear.vector_field import Entry
from covey.analysis.refusals import LARGEST_DENSE, Undecided
from covey.graph.graph import Graph


class Pieces(NamedTuple):
    stacks: list[Stack]
    drifting: int = 0
    """How many poles at zero may still be those of the common motion."""


def root_of(graph: Graph) -> int:
    """An agent that reaches all others, if any does."""
    return graph.labels.index(graph.sources[0])


def common_motions(loop: Loop, entries: Sequence[Entry]) -> list[np.ndarray]:
    """Which of these entries might move as one: all, or else those of the plant."""
    plant = np.isin(loop.vector_field.indices(entries), loop.vector_field.indices(loop.plant_states()))
    return [np.ones_like(plant), plant]


def relative(matrix: Any, owners: np.ndarray, common: np.ndarray, root: int) -> Any:
    """A square matrix with the root agent's rows taken off the others', where they are `common`.

    Without the root's common rows and columns, that maps the differences to the root. None if a motion
    of all agents as one, in those entries, would not stay one.
    """
    places = by_agent(owners, owners.max() + 1)
    places = places[:, common[places[0]]]
    copies = np.tile(places[root], len(places))
    spread = sparse.csr_array((np.ones(places.size), (places.ravel(), copies)), shape=matrix.shape)
    result = sparse.csr_array(matrix - spread @ matrix)
    motion = spread @ probe(len(owners))
    sizes = abs(matrix) @ motion
    return result if (np.abs(result @ motion) <= 1e-12 * (sizes + spread @ sizes)).all() else None


def without_common_motion(
    matrix: Any, owners: np.ndarray, graph: Graph, limit: int, choices: Iterable[np.ndarray]
) -> Pieces:
    """The pieces of a leaderless team's matrix. The `choices` mark the entries that might move as one."""
    root = root_of(graph)
    first, *others = stacks = split(matrix, owners, graph, limit, root)
    if first.is_modal:
        return Pieces([first._replace(matrices=first.matrices[1:])])
    drifting = int(np.count_nonzero(owners == root))
    for common in choices if (owners >= 0).all() else ():
        if (differences := relative(matrix, owners, common, root)) is not None:
            dropped = common & (owners == root)
            kept = first.rows[~dropped[first.rows]]
            reduced = Stack(blocks(differences, kept[None], kept[None]), kept)
            return Pieces([reduced, *others], drifting - int(dropped.sum()))
    return Pieces(stacks, drifting)


def differences_only(loop: Loop, maps: list[Any], states: Sequence[Entry]) -> list[Any]:
    """The maps of a leaderless team's states, as maps of their differences to one agent."""
    assert loop.graph
    owners, root = loop.owners(states), root_of(loop.graph)
    for common in common_motions(loop, states) if (owners >= 0).all() else ():
        found, kept = [relative(F, owners, common, root) for F in maps], ~common | (owners != root)
        if all(F is not None for F in found):
            return [F[kept][:, kept] for F in found]
    raise Undecided("the team has no leader, and its common motion cannot be told from its disagreement")


def disagreement(linear: Linear, limit: int = LARGEST_DENSE) -> Pieces:
    """The pieces of a closed or a broken loop that decide its stability."""
    if not (linear.loop.is_leaderless and (graph := linear.point.graph)):
        return Pieces(linear.stacks(limit))
    choices = common_motions(linear.loop, [*linear.variables, *linear.inputs])
    return without_common_motion(linear.jacobian, linear.owners, graph, limit, choices)
