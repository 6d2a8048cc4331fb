"""Solves (I − hγJ)·k = r for a large team, in time and memory that grow with its edges.

BiCGSTAB needs only products with J, which cost one pass over the stiff blocks. Each agent's own
block of the matrix is the preconditioner, so no graph causes fill-in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.component import Array, row_sums
from covey.graph.links import Links
from covey.solvers.linear import LastStep, Prepared, Rates, finite, invert, linearized, renewed
from covey.solvers.method import Cached, Task
from covey.solvers.ode import Ode

AGENT_STATES = 48  # beyond this the preconditioner would cost more than the solve
COLOURS = 8
MAX_AGE = 25  # steps for which one preconditioner may serve
DRIFT = 0.4  # how far the step may move from the one that it was made for
ITERATIONS = 60
INVERSION = 8  # iterations that take about as long as inverting the blocks
ACCURACY = 0.02  # of a stage, in tolerances; at 0.1 what the solves leave outgrows the error of the steps


class Parts(NamedTuple):
    """A stiff vector as the team's matrix and the rest. XLA does not vectorise across their seam."""

    team: Array
    rest: Array

    def plus(self, factor: Array, other: Parts) -> Parts:
        return Parts(self.team + factor * other.team, self.rest + factor * other.rest)

    def times(self, other: Parts) -> Parts:
        return Parts(self.team * other.team, self.rest * other.rest)

    def dot(self, other: Parts) -> Array:
        return row_sums(self.team * other.team).sum() + self.rest @ other.rest

    def exceeds_one(self) -> Array:
        return (jnp.abs(self.team) > 1).any() | (jnp.abs(self.rest) > 1).any()

    def vector(self) -> Array:
        return jnp.concatenate([self.team.ravel(), self.rest])


class Blocks(NamedTuple):
    inverses: Cached
    """Of each agent's block, with the agents along the last axis."""
    colours: Array
    step: Array
    age: Array


def colour(links: Links) -> Array:
    """A small number for each agent that differs from those of its neighbours."""
    rank = jax.random.uniform(jax.random.key(0), (links.size,))
    ends = jnp.stack([links.receivers, links.senders])
    yielding, leading = jnp.where(rank[ends[0]] < rank[ends[1]], ends, ends[::-1])

    def lowest_free(_: Array, colours: Array) -> Array:
        taken = jnp.zeros((links.size, COLOURS), bool).at[yielding, colours[leading]].set(True)
        return jnp.argmin(taken, axis=1)

    # A clash that is left, as in a dense graph, only weakens the preconditioner.
    rounds = min(2 * COLOURS, len(links.senders))  # without edges, XLA would run them while it compiles
    return jax.lax.fori_loop(0, rounds, lowest_free, jnp.zeros(links.size, int))


def bicgstab(product: Callable[[Parts], Parts], rhs: Parts) -> tuple[Parts, Array]:
    """x for which no entry of rhs − product(x) exceeds 1, and the iterations. NaN if no such x comes."""

    def iterate(state: tuple[Parts, Parts, Parts, Array, Array]) -> tuple[Parts, Parts, Parts, Array, Array]:
        x, residual, direction, rho, count = state
        along = product(direction)
        alpha = rho / rhs.dot(along)
        halfway = residual.plus(-alpha, along)
        image = product(halfway)
        omega = finite(image.dot(halfway) / image.dot(image))
        x, residual = x.plus(alpha, direction).plus(omega, halfway), halfway.plus(-omega, image)
        following = rhs.dot(residual)
        direction = residual.plus(finite(following / rho * alpha / omega), direction.plus(-omega, along))
        return x, residual, direction, following, count + 1

    start: Any = jax.tree.map(jnp.zeros_like, rhs), rhs, rhs, rhs.dot(rhs), jnp.zeros((), int)
    x, *_, count = jax.lax.while_loop(lambda s: s[1].exceeds_one() & (s[-1] < ITERATIONS), iterate, start)
    return x.plus(jnp.where((count < ITERATIONS) & jnp.isfinite(start[3]), 0.0, jnp.nan), rhs), count


def _adjoint(product: Callable[[Parts], Parts], rhs: Parts) -> tuple[Parts, Array]:
    """The solve of a gradient's backward pass. It has no tolerances to go by, so it gets six digits."""
    size = 1e-6 * jnp.sqrt(rhs.dot(rhs)) + 1e-300
    x, count = bicgstab(product, jax.tree.map(lambda part: part / size, rhs))
    return jax.tree.map(lambda part: part * size, x), count


class Krylov:
    """Iterates, with the inverse of each agent's own block as the preconditioner."""

    def __init__(self, ode: Ode) -> None:
        assert ode.agents
        self.ode, self.shape = ode, (ode.team_size // ode.agents, ode.agents)

    @staticmethod
    def suits(ode: Ode) -> bool:
        return bool(ode.agents and 0 < ode.team_size <= AGENT_STATES * ode.agents)

    def workspace(self) -> Blocks:
        inverses = Cached(jnp.zeros((self.shape[0], *self.shape)))
        return Blocks(inverses, jnp.zeros(self.shape[1], int), jnp.zeros(()), jnp.zeros((), int))

    def _parts(self, vector: Array) -> Parts:
        return Parts(vector[: self.ode.team_size].reshape(self.shape), vector[self.ode.team_size :])

    def _own_blocks(self, matrix: Callable[[Parts], Parts], colours: Array) -> Array:
        """Agents of one colour do not hear each other, so one product gives a column of all their blocks."""
        slots, rest = jnp.arange(self.shape[0]), jnp.zeros(self.ode.size - self.ode.team_size)

        def columns(slot: Array) -> Array:
            def probe(colour: Array, found: Array) -> Array:
                seed = Parts(1.0 * ((slots[:, None] == slot) & (colours == colour)), rest)
                return jnp.where(colours == colour, matrix(seed).team, found)

            return jax.lax.fori_loop(0, colours.max() + 1, probe, jnp.zeros(self.shape))

        return jax.lax.map(columns, slots)

    def _is_stale(self, old: Blocks, task: Task, step: Array, last: LastStep) -> Array:
        """A preconditioner is also renewed when the last step's iterations cost more than that does.

        Each agent that enters or leaves a boundary layer spoils its block, so large teams wear it fastest.
        """
        worn = last.iterations > self.shape[0] * (old.colours.max() + 1) / 2 + INVERSION
        return task.rejected | worn | (old.age >= MAX_AGE) | (jnp.abs(step - old.step) > DRIFT * step)

    def prepare(self, old: Blocks, rates: Rates, task: Task, step: Array, last: LastStep) -> Prepared:
        t, z = task.t, task.y[0]
        # The factors are made finite and not the products, which must stay linear.
        jacobian = jax.tree.map(lambda a: finite(a) if a.dtype == float else a, linearized(rates, t, z))

        @jax.jit
        def matrix(x: Parts) -> Parts:
            return x.plus(-step, self._parts(jacobian(jnp.zeros(()), x.vector())))

        def renew() -> Blocks:
            links = self.ode.model.values["graph"]
            colours = renewed(old.age == 0, lambda: colour(links), old.colours)
            return Blocks(
                Cached(invert(self._own_blocks(matrix, colours))), colours, step, jnp.zeros((), int)
            )

        new = renewed(self._is_stale(old, task, step, last), renew, old)

        def precondition(x: Parts) -> Parts:
            terms = [inverse * x.team[slot] for slot, inverse in enumerate(new.inverses.value)]
            return Parts(sum(terms[1:], terms[0]), x.rest)

        def solve(rhs: Array) -> tuple[Array, Array]:
            # The iteration counts in the error that each entry may have, and asks for twelve digits at most.
            least = 1e-12 * jnp.abs(jax.lax.stop_gradient(rhs)).max() + 1e-290
            unit = self._parts(jnp.maximum(ACCURACY * task.tolerance / jnp.maximum(step, 1e-30), least))
            per_unit = Parts(1 / unit.team, 1 / unit.rest)
            solution, count = jax.lax.custom_linear_solve(
                lambda x: precondition(matrix(x.times(unit))).times(per_unit),
                precondition(self._parts(rhs)).times(per_unit),
                bicgstab,
                _adjoint,
                has_aux=True,
            )
            return solution.times(unit).vector(), count

        return Prepared(
            new._replace(age=new.age + 1),
            solve,
            lambda rhs: precondition(self._parts(rhs)).vector(),
            finite(jacobian(jnp.ones(()), jnp.zeros_like(z))),
        )
