"""Solves (I − hγJ)·k = r for a large team, in time and memory that grow with its edges.

BiCGSTAB needs only products with J, which cost one pass over the stiff blocks. Each agent's own
block of the matrix is the preconditioner, so no graph causes fill-in.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from covey.component import Array
from covey.engine.linear import Rates, Solve, finite, invert
from covey.engine.ode import Ode
from covey.links import Links

AGENT_STATES = 48  # beyond this the preconditioner would cost more than the solve
COLOURS = 8
MAX_AGE = 25
DRIFT = 0.4
ITERATIONS = 60
ACCURACY = float(os.environ.get("ACC", 0.05))  # of a stage, in tolerances


class Blocks(NamedTuple):
    inverses: Array
    """Of each agent's block, with the agents along the last axis."""
    colours: Array
    step: Array
    age: Array


def colour(links: Links) -> Array:
    """A small number for each agent that differs from those of its neighbours."""
    rank = jax.random.uniform(jax.random.key(0), (links.size,))
    yielding = jnp.where(rank[links.receivers] < rank[links.senders], links.receivers, links.senders)

    def clashes(colours: Array) -> Array:
        clash = (colours[links.receivers] == colours[links.senders]) & (colours[yielding] < COLOURS - 1)
        return jnp.zeros_like(colours).at[yielding].max(clash.astype(int))

    return jax.lax.while_loop(
        lambda c: clashes(c).any(), lambda c: c + clashes(c), jnp.zeros(links.size, int)
    )


def bicgstab(product: Callable[[Array], Array], rhs: Array) -> Array:
    """x for which no entry of rhs − product(x) exceeds 1. NaN if there is none soon, which rejects the step."""

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, direction, rho, count = state
        along = product(direction)
        alpha = rho / (rhs @ along)
        halfway = residual - alpha * along
        image = product(halfway)
        omega = finite((image @ halfway) / (image @ image))
        x, residual = x + alpha * direction + omega * halfway, halfway - omega * image
        following = rhs @ residual
        direction = residual + finite(following / rho * alpha / omega) * (direction - omega * along)
        return x, residual, direction, following, count + 1

    def open_(state: tuple[Array, ...]) -> Array:
        return jnp.abs(state[1]).max() > 1

    start = jnp.zeros_like(rhs), rhs, rhs, rhs @ rhs, 0
    state = jax.lax.while_loop(lambda state: open_(state) & (state[-1] < ITERATIONS), iterate, start)
    if os.environ.get("DBG"):
        jax.debug.print("{}", state[-1])
    return jnp.where(open_(state), jnp.nan, state[0])


class Krylov:
    def __init__(self, ode: Ode) -> None:
        assert ode.agents
        self.ode, self.shape = ode, (ode.team_size // ode.agents, ode.agents)

    @staticmethod
    def suits(ode: Ode) -> bool:
        return bool(ode.agents and 0 < ode.team_size <= AGENT_STATES * ode.agents)

    def workspace(self) -> Blocks:
        inverses = jnp.zeros((self.shape[0], *self.shape))
        return Blocks(
            inverses, colour(self.ode.model.values["graph"]), jnp.zeros(()), jnp.asarray(MAX_AGE, int)
        )

    def _team(self, vector: Array) -> Array:
        return vector[: self.ode.team_size].reshape(self.shape)

    def _with_team(self, team: Array, rest: Array) -> Array:
        return jnp.concatenate([team.ravel(), rest[self.ode.team_size :]])

    def _own_blocks(self, matrix: Callable[[Array], Array], colours: Array) -> Array:
        """Agents of one colour do not hear each other, so one product gives a column of all their blocks."""
        slots = jnp.arange(self.shape[0])

        def probe(index: Array, blocks: Array) -> Array:
            slot, chosen = index % len(slots), colours == index // len(slots)
            seed = self._with_team(1.0 * ((slots[:, None] == slot) & chosen), jnp.zeros(self.ode.size))
            column = jnp.where(chosen, self._team(matrix(seed)), blocks[slot])
            return jax.lax.dynamic_update_index_in_dim(blocks, column, slot, 0)

        return jax.lax.fori_loop(
            0, len(slots) * (colours.max() + 1), probe, jnp.zeros((len(slots), *self.shape))
        )

    def prepare(
        self, old: Blocks, rates: Rates, t: Array, z: Array, step: Array, tolerance: Array, fresh: Array
    ) -> tuple[Blocks, Solve, Array]:
        """The workspace for the next step, the solver for this one, and ∂f/∂t."""
        jacobian = jax.lax.stop_gradient(jax.linearize(rates, t, z)[1])

        @jax.jit
        def matrix(vector: Array) -> Array:
            return vector - step * finite(jacobian(jnp.zeros(()), vector))

        def renew() -> Blocks:
            return Blocks(
                invert(self._own_blocks(matrix, old.colours)), old.colours, step, jnp.zeros((), int)
            )

        stale = fresh | (old.age >= MAX_AGE) | (jnp.abs(step - old.step) > DRIFT * step)
        new = jax.lax.cond(stale, renew, lambda: old)
        unit = ACCURACY * tolerance / jnp.maximum(step, 1e-30)

        def precondition(vector: Array) -> Array:
            team = self._team(vector)
            terms = [new.inverses[slot] * team[slot] for slot in range(len(team))]
            return self._with_team(sum(terms[1:], terms[0]), vector) / unit

        def iterate(_: object, rhs: Array) -> Array:
            return unit * bicgstab(lambda x: precondition(matrix(unit * x)), precondition(rhs))

        def solve(rhs: Array) -> Array:
            # A gradient takes another solve, and not the derivative of the iteration.
            return (
                jax.lax.custom_linear_solve(matrix, rhs, iterate)
                if os.environ.get("CLS")
                else iterate(None, rhs)
            )

        return new._replace(age=new.age + 1), solve, finite(jacobian(jnp.ones(()), jnp.zeros_like(z)))
