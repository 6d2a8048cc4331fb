"""Transport delays to the solver's tolerance: the input's history is a polynomial for each of its steps."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component
from covey.core.parameters import parameter
from covey.model.netlist import Netlist
from covey.model.nodes import Source

NODES = (1 - np.cos(np.linspace(0, np.pi, 5))) / 2
FIT = np.linalg.inv(np.vander(NODES, increasing=True))[1:, 1:]  # from differences to the first node
FIRST_VALUES = 2**20  # that a history starts with room for
MOST_VALUES = 2**28


def _count_before(times: Array, count: Array, time: Array) -> Array:
    """How many of the `count` rising times that were written to a ring are at most `time`."""
    length = len(times)

    def halve(level: Array, found: Array) -> Array:
        more = found + (length >> (level + 1))
        return jnp.where((more <= count) & (times[(more - 1) % length] <= time), more, found)

    oldest = jnp.broadcast_to(jnp.maximum(count - length + 1, 0), jnp.shape(time))
    return jax.lax.fori_loop(0, length.bit_length() - 1, halve, oldest)


class History(NamedTuple):
    """Rings of a length that is a power of two. The slot after the newest entry is for the step under way."""

    starts: Array
    lengths: Array
    pieces: Array
    """The coefficients of each step's polynomial in its share of the step, the constant first."""
    written: Array
    jumps: Array
    """The times at which the input or its slope jumped."""
    jump_count: Array

    @classmethod
    def constant(cls, u: Array, growth: int) -> History:
        """As before t = 0, with `growth` times the usual room."""
        fitting = FIRST_VALUES / (len(NODES) * max(1, jnp.size(u)))
        length = growth * 2 ** int(np.clip(math.log2(fitting), 5, 10))
        pieces = jnp.pad(
            jnp.asarray(u, float)[None, None], [(0, length - 1), (0, 4), *[(0, 0)] * jnp.ndim(u)]
        )
        one = jnp.ones((), int)
        return cls(
            jnp.full(length, -1e100, float),
            jnp.full(length, 1e100, float),
            pieces,
            one,
            jnp.zeros(length),
            one,
        )

    def at(self, time: Array, side: Array) -> Array:
        """The input at a time, or at one per row. At a jump, the time `side` says which piece counts."""
        slot = jnp.maximum(_count_before(self.starts, self.written, side) - 1, 0) % len(self.starts)
        share = (time - self.starts[slot]) / self.lengths[slot]
        if jnp.ndim(slot):
            piece = jnp.moveaxis(self.pieces[slot.ravel(), :, np.arange(slot.size)], 1, 0)
        else:
            piece = self.pieces[slot]
        value = piece[-1]
        for coefficient in piece[-2::-1]:
            value = value * share + coefficient
        return value

    def next_jump(self, side: Array, delay: Array) -> Array:
        """When the next jump after the time `side` comes out of a delay."""
        passed = _count_before(self.jumps, self.jump_count, side - delay)
        arrivals = self.jumps[passed % len(self.jumps)] + delay
        return jnp.where((passed < self.jump_count) & (delay > 0), arrivals, jnp.inf).min()

    def extended(
        self, t: Array, h: Array, u: Callable[[Array], Array], kept: Array, at_event: Array
    ) -> History:
        """With the piece of a step of length h from t, if the step is `kept`."""
        values = jax.lax.map(u, t + h * NODES)
        piece = jnp.concatenate([values[:1], jnp.tensordot(FIT, values[1:] - values[0], 1)])
        kept, length, last = kept & (h > 0), len(self.starts), (self.written - 1) % len(self.starts)
        before = self.pieces[last]
        slope = jnp.tensordot(np.arange(len(NODES), dtype=float), before, 1) * h / self.lengths[last]
        gap = jnp.abs(piece[0] - before.sum(axis=0)) + jnp.abs(piece[1] - slope)
        jumped = at_event & (gap > 1e-4 * jnp.abs(piece[1:]).sum(axis=0) + 1e-11 * jnp.abs(piece[0])).any()

        def with_entry(ring: Array, value: Array, count: Array = self.written) -> Array:
            return jax.lax.dynamic_update_index_in_dim(ring, value, count % length, 0)

        return History(
            with_entry(self.starts, t),
            with_entry(self.lengths, jnp.where(kept, h, 1.0)),
            with_entry(self.pieces, jnp.where(kept, piece, 0.0)),
            self.written + kept,
            with_entry(self.jumps, t, self.jump_count),
            self.jump_count + (kept & jumped & (t > 0)),
        )

    def is_too_short(self, earliest: Array) -> Array:
        """Whether the next piece would push out one that reaches past the time `earliest`."""
        length = len(self.starts)
        return (self.written >= length - 1) & (self.starts[(self.written + 2) % length] > earliest)


class ExactDelay(Component):
    """y(t) = u(t − delay). The engine keeps the history of u."""

    inputs, outputs = {"u": "any signal"}, {"y": "the delayed signal"}
    delay: Array = parameter(description="a number, or one per row of u", unit="s")

    def observe(self, t: Array, since: Array, u: Array, delay_history: History | None) -> Array:
        if delay_history is None:  # at the start
            return u
        delay = jnp.reshape(self.delay, (-1, *[1] * (jnp.ndim(u) - 1)) if jnp.size(self.delay) > 1 else ())
        return jnp.where(delay > 0, delay_history.at(t - delay, jnp.maximum(t, since) - delay), u)


class InputIntegral(Component):
    """The integral of a delay's input. As a state, it makes the solver resolve that input."""

    inputs, states, slow = {"u": "any signal"}, {"integral": "of u"}, True

    def initial(self, u: Array) -> Array:
        return jnp.zeros(jnp.shape(u))

    def derivative(self, u: Array) -> Array:
        return u


def with_exact_delays(netlist: Netlist, recorded: Iterable[Source]) -> Netlist:
    """The netlist with an `ExactDelay` for each block that interpolates a sampled history of its own."""
    nodes = dict(netlist.nodes)
    for reader in netlist.nodes.values():
        if (port := reader.component.history_port) is None or not isinstance(
            source := reader.sources[port], tuple
        ):
            continue
        history, u = netlist.nodes[source[0]], {"u": reader.sources["u"]}
        read = [
            *recorded,
            *(s for node in netlist.nodes.values() if node is not reader for s in node.sources.values()),
        ]
        if history.sources == u and not any(isinstance(s, tuple) and s[0] == history.path for s in read):
            delay = ExactDelay(0.0).view(settings={"delay": reader.component.settings["delay"]})
            nodes[reader.path] = dataclasses.replace(reader, component=delay, sources=u)
            nodes[history.path] = dataclasses.replace(history, component=InputIntegral(), clock=None)
    return netlist.with_nodes(nodes) if nodes != netlist.nodes else netlist
