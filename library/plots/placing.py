"""Where a graph's agents sit in its picture."""

from typing import Any

import numpy as np

from covey.core.errors import ModelError

NAMED_AGENTS = 16  # up to here a graph's agents sit on a circle, each with its name
SPRUNG_AGENTS = 300  # up to here they are laid out by springs, whose work grows with the square
PIVOTS = 64
LEADER_ROOM = 0.8  # radians kept free beside the leader, so that links between its neighbours miss it


def placed(agents: int, ends: np.ndarray, positions: Any) -> np.ndarray:
    """A place for each agent, and last the leader's, who is left out of a crowd.

    `ends` has the links' senders, where the leader is −1, above their receivers.
    """
    if positions is not None:
        places = np.asarray(positions, float)
        if places.shape != (agents, 2):
            raise ModelError(f"positions: expected shape {(agents, 2)}, got {places.shape}")
        beside = places.mean(axis=0) - [0.9 * np.ptp(places, axis=0).max() or 1, 0]
        return np.vstack([places, beside if agents <= NAMED_AGENTS else [np.nan] * 2])
    if agents <= NAMED_AGENTS:
        room = max(2 * np.pi / (agents + 1), LEADER_ROOM) if (ends < 0).any() else np.pi / agents
        angles = np.r_[np.linspace(np.pi - room, room - np.pi, agents), np.pi]
        return np.column_stack([np.cos(angles), np.sin(angles)])
    method = _by_springs if agents <= SPRUNG_AGENTS else _by_pivots
    return np.vstack([method(agents, ends[:, ends[0] >= 0]), [np.nan] * 2])


def _by_springs(agents: int, ends: np.ndarray) -> np.ndarray:
    import pygraphviz

    springs = pygraphviz.AGraph(splines="none")
    springs.add_nodes_from(range(agents), shape="point", label="")
    springs.add_edges_from(ends.T.tolist())
    springs.layout("neato")
    return np.array([springs.get_node(agent).attr["pos"].split(",") for agent in range(agents)], float)


def _by_pivots(agents: int, ends: np.ndarray) -> np.ndarray:
    """Places whose distances follow the hops between agents: multidimensional scaling from a few pivots."""
    from scipy import sparse

    links = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends.astype(np.int32))), (agents, agents))
    draw = np.random.default_rng(0)
    pivots = draw.choice(agents, min(agents, PIVOTS), replace=False)
    hops = sparse.csgraph.dijkstra(links, directed=False, indices=pivots, unweighted=True).T
    squares = np.minimum(hops, hops[np.isfinite(hops)].max() + 1) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    directions, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    places = directions[:, :2] * np.sqrt(sizes[:2] / sizes[0])
    # Agents with the same neighbours would hide each other.
    _, group, counts = np.unique(places.round(6), axis=0, return_inverse=True, return_counts=True)
    return places + draw.normal(size=places.shape) * 0.3 * np.sqrt(counts[group] - 1)[:, None] / agents
