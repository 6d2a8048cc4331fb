"""Which graph is in force."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.modes import MODE, mode_count, require_agreement_in, require_modes
from covey.core.component import Array
from covey.core.equivalents import Markov
from covey.core.errors import ModelError
from covey.core.parameters import outer, parameter, square
from covey.modeling.block import SampledBlock

ROW_SUM = 1e-6  # wide enough for probabilities that were typed as float32


def as_transition(value: Any, where: str) -> np.ndarray:
    """Read a transition matrix, whose row is the mode left."""
    matrix = square(value, where)
    if (matrix < 0).any():
        raise ModelError(f"{where}: expected probabilities, got {matrix.min():g}")
    for row in np.flatnonzero(abs(matrix.sum(axis=1) - 1) > ROW_SUM):
        hint = "; its columns do, so transpose it" if np.allclose(matrix.sum(axis=0), 1) else ""
        raise ModelError(
            f"{where}: expected rows that sum to 1, but row {row} sums to {matrix[row].sum():.9g}{hint}"
        )
    return matrix


def next_mode(transition: Array, mode: Array, draw: Array) -> Array:
    """One step of a Markov chain, from a uniform draw."""
    row = jnp.asarray(transition)[jnp.asarray(mode, int)]
    thresholds = (np.tri(len(row)) * row).sum(axis=1)
    return (draw * thresholds[-1] >= thresholds[:-1]).sum()


class MarkovChain(SampledBlock):
    """P(mode[k + 1] = j | mode[k] = i) = transition[i, j]"""

    outputs = states = {"mode": MODE}
    transition: Array = parameter(
        outer("transition"), "probabilities per sample; the row is the mode left", convert=as_transition
    )
    mode0: Array = parameter(0, "the mode at the start", ndim=0)

    def validate(self, duration: float) -> None:
        count, graph = len(self.transition), self.outer("graph", None)
        if graph is not None and len(graph.modes) != count:
            raise ValueError(
                f"transition must have one row for each of the {len(graph.modes)} graphs, but has {count}"
            )
        require_modes("mode0", self.mode0, count)
        reachable = np.linalg.matrix_power(self.transition + np.eye(count) > 0, count)[int(self.mode0)]
        require_agreement_in(np.flatnonzero(reachable), self)

    def linear_equivalent(self) -> Markov:
        return Markov(self.transition)

    def initial(self) -> Array:
        return self.mode0

    def update(self, mode: Array, key: Array) -> Array:
        return next_mode(self.transition, mode, jax.random.uniform(key))


class ModeSequence(SampledBlock):
    """mode[k] = modes[k]. A run of n periods needs n modes; the last also holds at its final instant."""

    outputs = {"mode": MODE}
    modes: Array = parameter(description="one mode per sample, counted from 0", ndim=1)

    def validate(self, duration: float) -> None:
        require_modes("modes", self.modes, mode_count(self))
        if len(self.modes) < (needed := math.ceil(duration / self.period * (1 - 1e-9))):
            raise ValueError(
                f"modes is too short: {duration:g} s take {needed} samples of {self.period:g} s, "
                f"but it has {len(self.modes)}"
            )
        require_agreement_in(np.unique(self.modes).astype(int), self)

    def observe(self, k: Array) -> Array:
        return jnp.asarray(self.modes)[jnp.minimum(k, len(self.modes) - 1)]
