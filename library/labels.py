"""Values that name their agents, as a Series, a DataFrame or a DataArray does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from covey.errors import ModelError

Labels = tuple[Hashable, ...]


class Labelled(np.ndarray):
    """An array that keeps the labels of its rows, and of a table's columns, until it meets a graph."""

    labels: tuple[Labels, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return with_labels, (np.asarray(self), self.labels)

    def __deepcopy__(self, memo: Any) -> Any:
        return with_labels(np.array(self), self.labels)


def with_labels(array: Any, labels: tuple[Labels, ...]) -> Any:
    """`array` with these labels, if they are as many as its rows."""
    if not (labels and isinstance(array, np.ndarray) and array.shape[:1] == (len(labels[0]),)):
        return array
    labelled = array.view(Labelled)
    labelled.labels = labels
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


def order_of(labels: Labels, agents: Sequence[Hashable], where: str) -> np.ndarray:
    """The indices that put rows with these labels in the order of the agents.

    Rows stay as they are if they name no agent, or have the numbers from 0 that pandas gives by default.
    """
    place = {agent: index for index, agent in enumerate(agents)}
    as_text = {str(agent): agent for agent in agents}  # as a CSV file or a run's coordinate may hold them
    labels = tuple(label if label in place else as_text.get(label, label) for label in labels)  # type: ignore[call-overload]
    named = set(labels)
    strangers = [label for label in labels if label not in place]
    if named != place.keys() and (named == set(range(len(labels))) or len(strangers) == len(labels)):
        return np.arange(len(labels))
    if strangers or len(named) < len(labels):
        fault = f"there is no agent {strangers[0]!r}" if strangers else "an agent is named twice"
        raise ModelError(
            f"{where}: {fault}. Expected the labels {list(agents)!r:.60}, or a plain array in their order"
        )
    return np.argsort([place[label] for label in labels])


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
        return array[order_of(rows, graph.link_labels, where)]
    array = array[order_of(rows, graph.labels, where)]
    if others and set(others[0]) == set(graph.labels):
        if set(rows) == set(graph.labels):
            in_sequence = others[0] == tuple(range(len(rows))) != rows  # numbered axes, not agents
            return array if in_sequence else array[:, order_of(others[0], graph.labels, where)]
        if set(others[0]) != set(range(graph.size)):
            raise ModelError(f"{where}: expected one row per agent, but its columns name the agents")
    return array
