"""Boundary layers, within which a sign on a continuous loop is linear, so that a sliding mode is followed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp

from covey.core.component import Array, Scalar
from covey.core.layer import sign
from covey.model.model import Arrays, Memory, Model
from covey.model.nodes import Node
from covey.solvers.tape import Operation, Tape

THINNEST = 1e-3  # of the usual width, for an input that has never been far from zero
FAR = 1e3  # widths
BLURS = 10.0  # of its input, that a layer spans if it has to


class LayeredModel(Model):
    """Gives `jnp.sign` in users' code a layer too, and notes the input of every sign that has one."""

    searched: Collection[str] = ()
    """The blocks whose equations may hold such a sign."""
    watched: Sequence[tuple[str, str]] = ()
    """Outputs that are of use at the stages of a step, where they cost nothing."""
    switching: dict[str, Array]

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.switching = {}

    def call(self, node: Node, equation: str, t: Scalar, state: Any, outputs: Arrays, memory: Memory) -> Any:
        self._widths = memory.layers
        return super().call(node, equation, t, state, outputs, memory)

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> Any:
        run = partial(super().run, node, equation)
        if "layer" in given and node in self.netlist.layered:
            if "inputs" in given:
                return run(
                    given | {"inputs": [self._noted(node.path, given["inputs"][0]), *given["inputs"][1:]]}
                )
            port = next(iter(node.sources))
            return run(given | {port: self._noted(node.path, given[port])})
        if node.path not in self.searched or equation not in ("observe", "derivative"):
            return run(given)
        tape = Tape(run, given)
        moving = tape.depending_on(
            [slots for name, slots in tape.inputs[0].items() if name not in ("t", "since")]
        )
        # A sign that is only compared, as in floor division, has to stay exact.
        compared = {slot for op in tape.operations if op.name in ("eq", "ne") for slot in op.operands}
        signs = [
            op
            for op in tape.operations
            if op.name == "sign" and op.gives_floats and op.results[0] in moving - compared
        ]

        def layered(operation: Operation, *values: Any) -> list[Any]:
            if operation not in signs:
                return operation.apply(*values)
            name = f"{node.path}, sign {signs.index(operation)} of {equation}"
            return [sign(self._noted(name, values[0]), self._widths.get(name, jnp.zeros(())))]

        return tape.run([given], tape.outputs, layered) if signs else run(given)

    def is_direct(self, name: str) -> bool:
        """Whether this sign drives a block whose state its own input reads, with no other state between."""

        def at_once(paths: list[str]) -> set[str]:
            return self.netlist.ancestors(paths, lambda node: [] if node.held else node.upstream("observe"))

        own = self.nodes[name if name in self.nodes else name.rpartition(", sign ")[0]]
        read = (self.nodes[path] for path in at_once([own.path, *own.upstream()]))
        return any(
            own.path in at_once([node.path, *node.upstream("derivative")]) for node in read if node.flows
        )

    def twists(self, memory: Memory) -> bool:
        """Whether the loop has a sliding mode of higher order, whose input rings in its layer."""
        return not all(map(self.is_direct, memory.layers))

    def _noted(self, name: str, value: Array) -> Array:
        self.switching[name] = copy = jnp.copy(
            value
        )  # a value of its own on a tape, where it can be perturbed
        return copy


class Reading(NamedTuple):
    """The input of a sign, at the end of a step."""

    value: Array
    middle: Array
    """Its value halfway through the step."""
    slope: Array
    blur: Array
    """How far the errors that the states may have can move it."""


class Approach(NamedTuple):
    """What the steps so far have shown of a sign's input."""

    value: Array
    slope: Array
    blur: Array
    peak: Array
    """Its largest size."""
    reach: Array
    """How far it would go in about a second, at the fastest that it has met or left its layer."""
    outside: Array
    """True where the last step was clear of the layer."""


def wobble(width: Array, old: Approach, now: Reading) -> Array:
    """How far any sign that slides has moved and bent within the step."""
    size = jnp.maximum(jnp.maximum(jnp.abs(old.value), jnp.abs(now.value)), 0.01 * width)
    bend = jnp.abs(now.middle - (old.value + now.value) / 2) / size
    return jnp.where(size < width, bend + jnp.abs(now.value - old.value) / width / 4, 0.0).max(initial=0.0)


def next_width(
    width: Array, old: Approach, now: Reading, is_direct: bool, h: Array, rtol: Array, dt: Array
) -> tuple[Array, Approach]:
    """`rtol` times the largest size of the input, but no more than of what it can cover in about a second.

    So the accuracy of sliding does not depend on the length of the journey to the surface. A sign that
    acts on the rate of its own input `is_direct`; any other shows its strength in the curvature.
    """
    size, speed, horizon = jnp.abs(now.value), jnp.abs(now.slope), jnp.maximum(1.0, 10 * dt)
    outside = (size > width) & (jnp.abs(old.value) > width) & (now.value * old.value > 0)
    least = jnp.where(outside, 0.0, THINNEST * speed * jnp.minimum(1.0, 100 * dt))
    peak = jnp.maximum(jnp.maximum(old.peak, size), least)
    ahead = size + speed * horizon + (0.0 if is_direct else jnp.abs(now.slope - old.slope) / h * horizon**2)
    reach = jnp.maximum(old.reach, jnp.where(outside != old.outside, ahead, least))
    reach = jnp.where(is_direct & old.outside & ~outside, ahead, reach)  # the last approach counts
    wanted = rtol * jnp.minimum(peak, jnp.maximum(reach, jnp.where(outside, ahead, 0.0)))
    blur = jnp.maximum((BLURS if is_direct else 0.3) * jnp.abs(now.blur), 0.9 * old.blur)
    widest = jnp.maximum(wanted, blur)
    # Far outside, a layer can shrink at no cost. Inside, that takes a new approach, and so has to gain much.
    width = jnp.where(
        size > FAR * width, jnp.minimum(width, wanted), jnp.where(width > 10 * widest, widest, width)
    )
    # An input that keeps leaving its layer needs a wider one.
    width = jnp.where(
        outside & ~old.outside | (now.value * old.value < -(width**2)),
        jnp.clip(widest, width, 4 * width),
        width,
    )
    width = jnp.maximum(width, rtol * jnp.maximum(size, least))
    return width, Approach(now.value, now.slope, blur, peak, reach, outside)
