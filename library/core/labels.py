"""Values that name their agents, as a Series, a DataFrame or a DataArray does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from covey.core.errors import ModelError

Labels = tuple[Hashable, ...]


class Labelled(np.ndarray):
    """An array that keeps the labels of its rows, and of a table's columns, until it meets a graph."""

    labels: tuple[Labels, ...] = ()
    upright = False
    """True if a list that names the agents becomes a column, so that it cannot pass for one per axis."""
    partial = False
    """True if it may name only some agents, as the values of one plant in a mixed team do."""

    def __reduce__(self) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), self.labels, self.upright, self.partial)

    def __deepcopy__(self, memo: Any) -> Any:
        return with_labels(np.array(self), self.labels, self.upright, self.partial)


def with_labels(array: Any, labels: tuple[Labels, ...], upright: bool = False, partial: bool = False) -> Any:
    """`array` with these labels, if they are as many as its rows."""
    if not (labels and isinstance(array, np.ndarray) and (*array.shape, 1)[0] == len(labels[0])):
        return array
    labelled = array.view(Labelled)
    labelled.labels, labelled.upright, labelled.partial = labels, upright, partial
    return labelled


def split_labels(value: Any) -> tuple[Any, tuple[Labels, ...]]:
    """`value` with its agents first, and its labels. Plain arrays have none."""
    if isinstance(value, Labelled):
        return value, value.labels
    if hasattr(value, "iloc"):
        return value, tuple(tuple(axis) for axis in value.axes)
    if "agent" in getattr(value, "indexes", ()):
        return value.transpose("agent", ...), (tuple(value.indexes["agent"]),)
    return value, ()


def named_agents(labels: Labels, agents: Sequence[Hashable], where: str) -> list[int]:
    """The index of the agent that each row names.

    Empty if the rows name no agent, or have the numbers from 0 that pandas gives by default.
    """
    # As text too, which is how a CSV file or a run's coordinate may hold them.
    place: dict[Hashable, int] = {str(agent): index for index, agent in enumerate(agents)}
    place |= {agent: index for index, agent in enumerate(agents)}
    named = [place[label] for label in labels if label in place]
    is_whole = len(set(named)) == len(labels) == len(agents)
    if not named or (not is_whole and set(labels) == set(range(len(labels)))):
        return []
    if len(set(named)) < len(labels):
        strangers = [label for label in labels if label not in place]
        raise _mislabelled(
            f"there is no agent {strangers[0]!r}" if strangers else "an agent is named twice", agents, where
        )
    return named


def _mislabelled(fault: str, agents: Sequence[Hashable], where: str) -> ModelError:
    return ModelError(
        f"{where}: {fault}. Expected the labels {list(agents)!r:.60}, or a plain array in their order"
    )


def order_of(labels: Labels, agents: Sequence[Hashable], where: str) -> np.ndarray:
    """The indices that put rows with these labels in the order of the agents."""
    return np.argsort(named_agents(labels, agents, where) or range(len(labels)))


def require_labels(value: Any, agents: Sequence[Hashable], own: Sequence[int], where: str) -> None:
    """Refuse a value whose rows name agents, but not just those with the indices `own`."""
    if isinstance(value, Labelled) and value.labels:
        named = named_agents(value.labels[0], agents, where)
        if named and set(named) != set(own):
            fault = f"it names the agents {[agents[index] for index in named]!r:.60}"
            raise _mislabelled(fault, [agents[index] for index in own], where)


def aligned(value: Any, graph: Any, where: str) -> Any:
    """A labelled array as a plain one, in the order of the graph's agents. Anything else as it is."""
    if not isinstance(value, Labelled):
        return value
    array = np.asarray(value)
    if graph is None or not value.labels:
        return array
    rows, *others = value.labels
    if rows[-1:] and isinstance(rows[-1], tuple) and rows[-1][:1] == ("leader",):  # from per_link
        if set(rows) != set(graph.link_labels):
            raise ModelError(
                f"{where}: these values are for the links of another graph; use this one's per_link"
            )
        return array[order_of(rows, graph.link_labels, where)] if array.ndim else array
    named = named_agents(rows, graph.labels, where)
    if 0 < len(named) < graph.size and not value.partial:
        require_labels(value, graph.labels, range(graph.size), where)
    if named and array.ndim:
        array = (
            array[np.argsort(named), None] if value.upright and array.ndim == 1 else array[np.argsort(named)]
        )
    if others and array.ndim == 2 and set(others[0]) == set(graph.labels):
        if set(rows) == set(graph.labels):
            in_sequence = others[0] == tuple(range(len(rows))) != rows  # numbered axes, not agents
            return array if in_sequence else array[:, order_of(others[0], graph.labels, where)]
        if set(others[0]) != set(range(graph.size)):
            raise ModelError(f"{where}: expected one row per agent, but its columns name the agents")
    return array
