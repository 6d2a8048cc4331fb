"""The sign function that a solver can follow into a sliding mode."""

import jax.numpy as jnp

from covey.core.component import Array


def sign(u: Array, layer: Array) -> Array:
    """sgn u, made linear within ±layer."""
    return jnp.where(layer > 0, jnp.clip(u / jnp.where(layer > 0, layer, 1.0), -1.0, 1.0), jnp.sign(u))
