"""The published search: learn from every gain so far, and step along a grid."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from covey.blocks.mpc_predictors import OVERFLOW, SEARCH, on_demand
from covey.blocks.mpc_random_search import SearchBlock
from covey.core.component import Array, Scalar
from covey.core.parameters import option, parameter
from covey.modeling.block import SampledBlock

STEPS = (0, -1, 1, -2, 2)  # K itself comes first, so that it wins where no score is a number
MOST_ENTRIES = 5


class GridSearch(SearchBlock):
    """Adds (K, J) to a history, scales that to [−1, 1], and offers five values of each entry around K.

    Once the history is full, K stays as it is.
    """

    inputs = {"K": "the stored gain", "J": "its cost", "coupled": "H·error", "search": SEARCH}
    outputs = {
        "features": "the gains so far, scaled",
        "targets": "their costs, scaled",
        "count": "how many there are",
        "pool": "the grid",
        "queries": "the grid, scaled",
        "zero": "the target that stands for J = 0",
        "learning": "1 during a search while the history has room",
    }
    states = {"history": "one row [K, J] per search", "count": "the rows in use"}
    spacing: Array = parameter(0.25, "of the grid", ndim=0, above=0)
    capacity: int = option(600, "the most searches", at_least=1)

    def initial(self, K: Array) -> tuple[Array, Scalar]:
        if K.size > MOST_ENTRIES:
            raise ValueError(
                f"its grid takes gains of up to {MOST_ENTRIES} entries, but K has {K.size}; "
                "use the default preset"
            )
        return np.zeros((self.capacity, K.size + 1)), 0.0

    def sample(self, history: Array, count: Array, K: Array, J: Array, coupled: Array, search: Array) -> Any:
        learning, rows = (search > 0) & (count < self.capacity), np.arange(self.capacity)[:, None]
        adding = learning & (jnp.abs(J) < OVERFLOW)
        history = jnp.where(adding & (rows == count), jnp.append(K, J), history)
        count = count + adding

        def scale() -> tuple[Array, ...]:
            known = jnp.where(rows < count, history, history[0])
            low, high = known.min(axis=0), known.max(axis=0)
            centre, half = (low + high) / 2, jnp.where(high > low, (high - low) / 2, 1.0)
            steps = np.array(list(itertools.product(STEPS, repeat=K.size))).reshape(-1, *K.shape)
            pool = self.project(K + self.spacing * steps, coupled)
            scaled = (known - centre) / half
            queries = (pool.reshape(len(pool), -1) - centre[:-1]) / half[:-1]
            return scaled[:, :-1], scaled[:, -1], count, pool, queries, -centre[-1] / half[-1]

        return (*on_demand(learning, scale), learning), (history, count)


class GridStep(SampledBlock):
    """The gain of the grid for which the network gives the least |J|."""

    inputs = {"pool": "the grid", "scores": "the network's value for each gain", "zero": "the score of J = 0"}
    outputs = {"proposals": "that gain, as a stack of one"}

    def observe(self, pool: Array, scores: Array, zero: Array) -> Array:
        sizes = jnp.where(jnp.isfinite(scores), jnp.abs(scores - zero), jnp.inf)
        return jnp.asarray(pool)[None, jnp.argmin(sizes)]
