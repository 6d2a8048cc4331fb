"""The search for the gain of least predicted cost (7): what to try, when, and what to keep."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.control_gains import as_gain, feedback, input_count
from covey.blocks.mpc_predictors import OVERFLOW, SEARCH, on_demand
from covey.core.component import Array, Port
from covey.core.parameters import option, outer, parameter
from covey.modeling.block import SampledBlock


class StoredGain(SampledBlock):
    """K[k] = chosen[k − 1], from K0: the gain that was in force until now."""

    inputs = {"chosen": "the gain that this plan chose", "coupled": "H·error, read only for its size"}
    outputs = {"K": "the last plan's gain", "candidates": "the same, as a stack of one"}
    states = {"K": "the last plan's gain"}
    K0: Array = parameter(outer("K0", None), "the gain before the first plan; zero by default", ndim=2)
    per_agent: bool = option(outer("per_agent", False), "give each agent a gain of its own")

    def initial(self, coupled: Array) -> Array:
        (agents, states), plant = self.rows(coupled, "coupled").shape, self.outer("plant", None)
        if self.K0 is not None:
            K = as_gain(self.K0, "K0", plant, states)
        elif inputs := input_count(plant, states):
            K = np.zeros((inputs, states))
        else:
            raise ValueError(
                f"the plant does not tell how many inputs it has; give K0, of shape (inputs, {states})"
            )
        return jnp.broadcast_to(K, (agents, *K.shape)) if self.per_agent else K

    def observe(self, K: Array) -> tuple[Array, Array]:
        return K, K[None]

    def update(self, chosen: Array) -> Array:
        return chosen


class StopCriterion(SampledBlock):
    """Search at the first sample, and later unless the stored gain's cost is below λ (Fig. 6)."""

    inputs = {"J": "the predicted cost of the stored gain"}
    outputs = {"search": "1 for a search, else 0"}
    stop: Array = parameter(outer("stop", 0.01), "λ; at 0 every plan searches", ndim=0, at_least=0)

    def observe(self, J: Array, k: Array) -> Array:
        return (k == 0) | (self.stop == 0) | ~(self.stop > J)


class SearchBlock(SampledBlock):
    """A source of gains to try, which keeps them within the limits."""

    Kmax: Array = parameter(
        outer("Kmax", 20.0), "the limit of each entry of K", ndim=0, above=0, finite=False
    )
    umax: Array = parameter(outer("umax", 5.0), "the limit of each input", ndim=0, above=0, finite=False)

    def project(self, gains: Array, coupled: Array) -> Array:
        """Each gain clipped to ±Kmax, then scaled down until its input lies within ±umax."""

        def one(K: Array) -> Array:
            return K / jnp.maximum(1.0, jnp.abs(feedback(K, self.rows(coupled, "coupled"))).max() / self.umax)

        return jax.vmap(one)(jnp.clip(gains, -self.Kmax, self.Kmax))


class RandomSearch(SearchBlock):
    """Candidates: K, `samples` uniform in the box K ± R, and `explore` uniform in ±Kmax.

    R is Kmax at the first plan, and then max(radius, ‖K‖/4). The network learns from those in the
    box, and scores a `pool` of further points there.
    """

    inputs = {"K": "the stored gain", "coupled": "H·error", "search": SEARCH}
    outputs = {
        "candidates": "the gains to predict",
        "features": "(candidate − K)/R of those in the box",
        "pool": "the gains to score",
        "queries": "(pool − K)/R",
        "reach": "R",
        "spread": "the scatter of the starts that a prediction averages over",
    }
    samples: int = option(13, "how many candidates to draw near K", at_least=0)
    explore: int = option(2, "how many to draw anywhere", at_least=0)
    pool_size: int = option(256, "how many gains the network scores", at_least=1)
    radius: Array = parameter(0.5, "the least R", ndim=0, above=0)
    scatter: Array = parameter(
        0.01, "so that a gain must damp every error, also while none is there", ndim=0, at_least=0
    )

    def validate(self, duration: float) -> None:
        if np.isinf(self.Kmax):
            raise ValueError("Kmax must be finite, as the first candidates are uniform in ±Kmax")

    def observe(self, K: Array, coupled: Array, search: Array, k: Array, key: Array) -> Any:
        def draw() -> tuple[Array, ...]:
            size = jnp.sqrt((K**2).sum(axis=(-2, -1)).mean())
            R = jnp.where(k == 0, self.Kmax, jnp.maximum(self.radius, size / 4))
            near, tried = 1 + self.samples, 1 + self.samples + self.explore
            index = np.arange(tried + self.pool_size).reshape(-1, *[1] * K.ndim)
            unit = jax.random.uniform(key, (len(index), *K.shape), minval=-1.0) * (index > 0)
            gains = jnp.where((index >= near) & (index < tried), self.Kmax * unit, K + R * unit)
            gains = jnp.asarray(self.project(gains, coupled))
            scaled = ((gains - K) / R).reshape(len(gains), -1)
            return gains[:tried], scaled[:near], gains[tried:], scaled[tried:], R

        return *on_demand(search, draw), self.scatter


class Shortlist(SampledBlock):
    """The `size` gains of the pool with the least scores. Without scores, its first: random ones."""

    inputs = {"pool": "gains", "scores": Port("the network's value for each", default=0.0), "search": SEARCH}
    outputs = {"proposals": "the gains to verify"}
    size: int = option(2, "how many to propose", at_least=1)

    def observe(self, pool: Array, scores: Array, search: Array) -> Array:
        if self.size > len(pool):
            raise ValueError(f"size must be at most the pool's {len(pool)}, but is {self.size}")

        def take(left: Any, _: None) -> tuple[jax.Array, jax.Array]:
            best = jnp.argmin(left)
            return jnp.where(np.arange(len(pool)) == best, jnp.inf, left), jnp.asarray(pool)[best]

        scores = jnp.broadcast_to(jnp.where(jnp.isfinite(scores), scores, OVERFLOW), len(pool))
        return on_demand(search, lambda: jax.lax.scan(take, scores, length=self.size)[1])


class Selection(SampledBlock):
    """K = the gain of least predicted cost. The stored one stays between searches, or if all overflow."""

    inputs = {
        "stored": "the gain in force until now",
        "stored_J": "its cost",
        "proposals": "the network's gains",
        "verified": "their costs",
        "candidates": Port("further gains", default=0.0),
        "J": Port("their costs", default=0.0),
        "search": SEARCH,
    }
    outputs = {"K": "the gain to apply", "cost": "its predicted cost"}

    def observe(self, inputs: list[Array]) -> tuple[Array, Array]:
        stored, stored_J, gains, costs, candidates, J, search = map(jnp.asarray, inputs)
        costs = jnp.atleast_1d(costs)
        if candidates.ndim:
            gains, costs = jnp.concatenate([candidates, gains]), jnp.concatenate([jnp.atleast_1d(J), costs])
        usable = (jnp.abs(costs) < OVERFLOW) & jnp.isfinite(gains).reshape(len(gains), -1).all(axis=1)
        best = jnp.argmin(jnp.where(usable, costs, jnp.inf))
        found = (search > 0) & usable[best]
        return jnp.where(found, gains[best], stored), jnp.where(found, costs[best], stored_J)
