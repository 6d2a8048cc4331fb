"""How a block's values spread over a team's agents and axes. A list that could mean either is refused."""

import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component
from covey.core.errors import ModelError


def per_entry(block: Component, name: str, signal: Array) -> Array:
    """A parameter that is a number, one per agent, one per axis or a table, ready to meet `signal`."""
    value = block.settings[name]
    shape, size = value.shape, value.size
    if size == 1:
        return jnp.reshape(value, ())
    agents, axes = (block.agents, *(jnp.shape(signal) or (1,)))[-2:]
    if shape == (agents,) == (axes,):
        raise _ambiguous(name, size, "a column [[a], [b]] for one value per agent")
    if size in shape and size in (agents or size, axes):
        is_per_axis = size == axes and shape != (agents, 1)
        return value.reshape(-1 if is_per_axis else (-1, 1))
    if shape != (agents or len(value), axes):
        raise ValueError(
            f"{name} must be a number, one for each of {agents} agents, one for each of {axes} axes "
            f"or a table of both, but has shape {shape}"
        )
    return value


def per_row(block: Component, value: Array, name: str, axes: int | None = None) -> Array:
    """A parameter as (agents, axes), from a number, one shared row or one row per agent.

    Where the number of axes is free, a flat list is one number per agent, on one axis.
    """
    shape, size, agents = np.shape(value), np.size(value), block.agents
    if size == 1:
        return block.rows(jnp.reshape(value, ()), name, axes)
    if axes is None and agents and agents > 1 and size in shape:
        if shape == (1, agents):
            raise ValueError(
                f"{name} is ambiguous as one row of {agents}, with as many agents; give a flat list for "
                "one number per agent, or a table with one row per agent"
            )
        if size != agents and shape != (1, size):
            raise ValueError(
                f"{name} has {size} numbers for {agents} agents; give one number per agent, one row per "
                "agent, or a row [[x, y]] that all share"
            )
    if size == agents == axes and shape != (1, axes):
        raise _ambiguous(name, size, "a table with one row per agent")
    return block.rows(value, name, axes)


def require_alike(block: Component, *names: str) -> None:
    """Refuse values per entry that cannot be combined before it is known what their lists count."""
    values = (block.settings[name] for name in names)
    if len({(a.shape, type(a)) for a in values if isinstance(a, np.ndarray) and a.size > 1}) > 1:
        raise ModelError(
            f"{block.title}: expected {' and '.join(names)} in the same form, or one as a number"
        )


def shared(values: Array, agents: int) -> Array | list[Array]:
    """One value per axis, written so that it cannot pass for one per agent."""
    return [values] if len(values) == agents > 1 else values


def _ambiguous(name: str, count: int, per_agent: str) -> ValueError:
    return ValueError(
        f"{name} is ambiguous with {count} agents and as many axes; give one number for all, "
        f"a row [[a, b]] for one value per axis, or {per_agent}"
    )
