"""Five teams that are not stiff, written by hand for Diffrax."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

Array = Any
Signals = dict[str, Array]
HAND = 0.2
LAG = 0.5
BANDWIDTH, DAMPING, MAX_TILT, MAX_THRUST, GRAVITY = 20.0, 0.9, 0.6, 25.0, 9.81


class Team(NamedTuple):
    """The numbers that both sides start from. The leader moves from the origin at `velocity`."""

    adjacency: sparse.csr_array
    pinning: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    velocity: np.ndarray
    gains: tuple[float, ...]
    spread: np.ndarray
    """One random number for each agent: an oscillator's frequency, or a unicycle's first heading."""


class Model(NamedTuple):
    rates: Callable[[Array, Any], Any]
    signals: Callable[[Array, Any], Signals]
    start: Any


def rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def coupling(team: Team) -> Callable[[Array], Array]:
    """The product with H, by the fastest way that we found: covey's own, with the graph as a constant."""
    agents, degrees = len(team.pinning), np.diff(team.adjacency.indptr)
    slots = np.arange(degrees.max() + degrees.max() % 2).reshape(2, -1, 1)
    edges = np.where(slots < degrees, team.adjacency.indptr[:-1] + slots, 0)
    tables = team.adjacency.indices[edges], team.adjacency.data[edges] * (slots < degrees)
    diagonal = team.adjacency.sum(axis=1) + team.pinning
    if agents <= 12:
        H = np.diag(diagonal) - team.adjacency.toarray()
        return lambda x: (H[:, :, None] * x).sum(axis=1)

    def couple(x: Array) -> Array:
        def half(total: Array, tables: Any) -> Any:
            return total - sum(a[:, None] * rows(x, j) for j, a in zip(*tables, strict=True)), None

        return jax.lax.scan(half, diagonal[:, None] * x, tables)[0]

    return couple


def cos_sin(angles: Array) -> tuple[Array, Array]:
    """In a loop, as XLA would else compute them again for each use."""
    cos, sin = jax.lax.map(lambda half: (jnp.cos(half), jnp.sin(half)), angles.reshape(2, -1))
    return cos.reshape(angles.shape), sin.reshape(angles.shape)


def following(team: Team, plant: Callable[..., Any], motion: Callable[..., Any], start: Any) -> Model:
    """A loop around `plant(u, *state)`, whose `motion(*state)` is its position and the rates of that."""
    couple = coupling(team)

    def errors(t: Array, p: Array, v: Array, *higher: Array) -> tuple[Array, ...]:
        return p - team.velocity * t - team.places, v - team.velocity, *higher

    def feedback(parts: Any) -> Array:
        return -sum(gain * part for gain, part in zip(team.gains, parts, strict=True))

    def rates(t: Array, state: Any) -> Any:
        return plant(couple(feedback(errors(t, *motion(*state)))), *state)  # one product serves all gains

    def signals(t: Array, state: Any) -> Signals:
        p, v, *higher = motion(*state)
        coupled = [couple(error) for error in errors(t, p, v, *higher)]
        return {"p": p, "v": v, "e": coupled[0], "delta": coupled[1], "u": feedback(coupled)}

    return Model(rates, signals, start)


def linear(team: Team) -> Model:
    return following(team, lambda u, p, v: (v, u), lambda p, v: (p, v), (team.starts, 0 * team.starts))


def kuramoto(team: Team) -> Model:
    agents = len(team.starts)
    receivers, senders = team.adjacency.tocoo().coords

    def rates(t: Array, phase: Array) -> Array:
        pulls = team.adjacency.data * jnp.sin(rows(phase, senders) - rows(phase, receivers))
        total = jax.ops.segment_sum(
            pulls, receivers, agents, indices_are_sorted=True, mode="promise_in_bounds"
        )
        return team.spread + team.gains[0] * total

    return Model(rates, lambda t, phase: {"p": phase}, team.starts[:, 0])


def unicycles(team: Team) -> Model:
    def plant(u: Array, axle: Array, heading: Array, speed: Array, turn: Array) -> Any:
        cos, sin = cos_sin(heading)
        along, across = u[:, 0] * cos + u[:, 1] * sin, u[:, 1] * cos - u[:, 0] * sin
        velocity = jnp.stack([speed * cos, speed * sin], axis=1)
        return velocity, turn, along + HAND * turn**2, (across - speed * turn) / HAND

    def motion(axle: Array, heading: Array, speed: Array, turn: Array) -> tuple[Array, Array]:
        cos, sin = cos_sin(heading)
        v = jnp.stack([speed * cos - HAND * turn * sin, speed * sin + HAND * turn * cos], axis=1)
        return axle + HAND * jnp.stack([cos, sin], axis=1), v

    axles = team.starts - HAND * np.column_stack([np.cos(team.spread), np.sin(team.spread)])
    return following(team, plant, motion, (axles, team.spread, 0 * team.spread, 0 * team.spread))


def quadrotors(team: Team) -> Model:
    def plant(u: Array, p: Array, v: Array, tilt: Array, spin: Array) -> Any:
        x, y, z = u[:, 0], u[:, 1], u[:, 2] + GRAVITY
        upright = jnp.maximum(z, 0.01 * GRAVITY)
        wanted = jnp.stack([jnp.arctan2(-y, jnp.sqrt(x**2 + upright**2)), jnp.arctan2(x, upright)])
        (cos_roll, cos_pitch), (sin_roll, sin_pitch) = cos_sin(tilt)
        level = cos_roll * cos_pitch
        thrust = jnp.clip(z / level, 0, MAX_THRUST)
        a = jnp.stack([thrust * cos_roll * sin_pitch, -thrust * sin_roll, thrust * level - GRAVITY], axis=1)
        lean = jnp.clip(wanted, -MAX_TILT, MAX_TILT) - tilt
        return v, a, spin, BANDWIDTH * (BANDWIDTH * lean - 2 * DAMPING * spin)

    level = np.zeros((2, len(team.starts)))
    return following(team, plant, lambda p, v, *_: (p, v), (team.starts, 0 * team.starts, level, level))


def platoon(team: Team) -> Model:
    start = team.starts, team.velocity + 0 * team.starts, 0 * team.starts
    return following(team, lambda u, p, v, a: (v, a, (u - a) / LAG), lambda *state: state, start)


def program(model: Model, solver: str, T: float, dt: float) -> Callable[[float, float, float], Signals]:
    """From the tolerance and the step controller's two gains to the signals, not yet jitted."""

    def run(tolerance: float, pcoeff: float, icoeff: float) -> Signals:
        times = jnp.linspace(0, T, round(T / dt) + 1)
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, state, args: model.rates(t, state)),
            getattr(diffrax, solver)(),
            0.0,
            T,
            None,
            jax.tree.map(jnp.asarray, model.start),
            saveat=diffrax.SaveAt(ts=times, fn=lambda t, state, args: model.signals(t, state)),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance, pcoeff=pcoeff, icoeff=icoeff),
            adjoint=diffrax.ForwardMode(),
            max_steps=None,
            throw=False,
        ).ys

    return run
