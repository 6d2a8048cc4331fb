"""What the network of a search learns from."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from covey.blocks.mpc_predictors import OVERFLOW, SEARCH
from covey.core.component import Array, Scalar
from covey.core.parameters import option
from covey.modeling.block import SampledBlock

NEARLY = 0.03  # costs within about this share of the least are told apart most finely


def _log(J: Array) -> Array:
    return jnp.log(jnp.maximum(jnp.atleast_1d(J), 1 / OVERFLOW))


class LogTargets(SampledBlock):
    """targets = log J of the examples, shifted and scaled to mean 0 and deviation 1."""

    inputs = {"J": "the candidates' costs", "features": "the examples, which are the first candidates"}
    outputs = {"targets": "what the network learns"}

    def observe(self, J: Array, features: Array) -> Array:
        logs = _log(J)[: len(features)]
        return (logs - logs.mean()) / (logs.std() + 1e-12)


class RecentExamples(SampledBlock):
    """The last gains that were predicted, with targets = log(0.03 + log(J/J of the gain in force)).

    The cost moves with the state, but a ratio of two costs moves far less, so it serves later plans too.
    """

    inputs = {
        "K": "the stored gain",
        "reach": "R, the size of the search",
        "candidates": "this plan's gains, the stored one first",
        "J": "their costs",
        "proposals": "the network's gains",
        "verified": "their costs",
        "search": SEARCH,
    }
    outputs = {
        "features": "(gain − K)/R, the newest first",
        "targets": "what the network learns, with mean 0 and deviation 1",
        "count": "how many rows hold examples",
    }
    states = {
        "gains": "the last gains",
        "excess": "log(J/J of the gain in force)",
        "count": "the rows in use",
    }
    size: int = option(32, "how many examples to keep", at_least=1)

    def initial(self, K: Array) -> tuple[Scalar, ...]:
        return np.zeros((self.size, *K.shape)), np.zeros(self.size), 0.0

    def observe(self, gains: Array, excess: Array, count: Array, K: Array, reach: Array) -> Any:
        logs, share = jnp.log(NEARLY + excess), (np.arange(self.size) < count) / jnp.maximum(count, 1)
        logs -= (share * logs).sum()
        return (
            ((gains - K) / jnp.where(reach > 0, reach, 1.0)).reshape(self.size, -1),
            logs / jnp.sqrt((share * logs**2).sum() + 1e-12),
            count,
        )

    def update(self, gains: Array, excess: Array, count: Array, inputs: list[Array]) -> Any:
        _, _, candidates, J, proposals, verified, search = inputs
        logs = jnp.concatenate([_log(verified), _log(J), excess + _log(J)[0]])
        tried = jnp.concatenate([proposals, candidates, gains])
        new = len(tried) - self.size
        after = (
            tried[: self.size],
            (logs - logs[:new].min())[: self.size],
            jnp.minimum(count + new, self.size),
        )
        return tuple(jnp.where(search > 0, a, b) for a, b in zip(after, (gains, excess, count), strict=True))
