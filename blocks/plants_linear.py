"""Agents given by matrices. Numbers in brackets are the equations of Chaubey et al."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from covey.core.component import Array, Port
from covey.core.parameters import option, parameter, square
from covey.layout import per_row
from covey.modeling.block import ContinuousBlock
from covey.modeling.plant import as_function


def apply(matrix: Array, rows: Array) -> Array:
    """matrix·row for each row. A stack of matrices gives each row its own."""
    return (matrix * rows[..., None, :]).sum(axis=-1)


class LinearAgents(ContinuousBlock):
    """ẋ_i = A·x_i + B·u_i + f(x_i) + Bd·w_i (3). With a clock it advances by forward Euler."""

    inputs = {"u": "control input", "w": Port("disturbance", default=0.0)}
    outputs = {"x": Port("the agents' states", ("agent", "state"))}
    states = {"x": Port("the agents' states", ("agent", "state"))}
    A: Array = parameter(description="state matrix", convert=square)
    B: Array = parameter(description="input matrix; a vector for one input", ndim=2)
    x0: Array = parameter(None, "start states, one row per agent; at rest at the loop's starts by default")
    Bd: Array = parameter(None, "disturbance matrix; B by default", ndim=2)
    nonlinearity: Callable[[Array], Array] | None = option(
        None, "f, a jax.numpy function of one agent's state", convert=as_function
    )

    def matrix(self, name: str) -> Array:
        """B or Bd, with one row per state."""
        given = self.B if self.settings[name] is None else self.settings[name]
        matrix = given.T if given.shape == (1, len(self.A)) else given
        if len(matrix) != len(self.A):
            raise ValueError(f"{name} must have {len(self.A)} rows, as A has, but has shape {given.shape}")
        return matrix

    @property
    def input_count(self) -> int:
        return int(self.matrix("B").shape[1])

    @property
    def disturbance_count(self) -> int:
        return int(self.matrix("Bd").shape[1])

    def follows(self, name: str) -> bool:
        return super().follows(name) or (name == "starts" and self.x0 is None)

    def initial(self) -> Array:
        if self.x0 is not None:
            return per_row(self, self.x0, "x0", len(self.A))
        starts = per_row(self, self.outer("starts", 0.0), "starts")[:, : len(self.A)]
        return jnp.pad(starts, ((0, 0), (0, len(self.A) - starts.shape[1])))

    def derivative(self, x: Array, u: Array, w: Array) -> Array:
        B, Bd = self.matrix("B"), self.matrix("Bd")
        rate = apply(self.A, x) + apply(B, self.rows(u, "u", B.shape[1]))
        rate += apply(Bd, self.rows(w, "the disturbance w", Bd.shape[1]))
        if self.nonlinearity is None:
            return rate
        f = jax.vmap(lambda row: jnp.asarray(self.nonlinearity(row)))(x)  # type: ignore[misc]
        if f.size != x.size:
            raise ValueError(f"nonlinearity must give {x.shape[1]} rates, but gives shape {f.shape[1:]}")
        return rate + f.reshape(x.shape)


class LinearLeader(ContinuousBlock):
    """ẋ = A·x, a leader without input. With the followers' A they can track it exactly."""

    outputs = {"x": Port("the leader's state", ("state",))}
    states = {"x": Port("the leader's state", ("state",))}
    A: Array = parameter(description="state matrix", convert=square)
    x0: Array = parameter(description="start state", ndim=1)

    def initial(self) -> Array:
        if len(self.x0) != len(self.A):
            raise ValueError(f"x0 must have {len(self.A)} entries, as A has rows, but has {len(self.x0)}")
        return self.x0

    def derivative(self, x: Array) -> Array:
        return apply(self.A, x)
