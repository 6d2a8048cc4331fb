"""Finds the band of a large model's Jacobian, where no graph tells its structure."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from covey.core.component import Array
from covey.engine import cache
from covey.engine.kernel import compile_at
from covey.engine.program import Program
from covey.engine.settings import Settings
from covey.solvers.banded import Band
from covey.solvers.krylov import Krylov
from covey.solvers.linear import IN_KERNEL, finite
from covey.solvers.ode import Ode
from covey.solvers.rounding import scattered

COLUMNS = 128  # of the Jacobian, in one call


def band_of(program: Program, key: Hashable, values: Mapping[str, Any], settings: Settings) -> Band | None:
    """None for a small model, for a team, and for a Jacobian without a narrow band."""

    def nonzeros(values: Mapping[str, Any], first: Array) -> Array | None:
        """Of some columns, at the start and at a state well away from it, as a slope may vanish at either."""
        driver = program.driver(values, settings)
        carry = driver.start()
        ode, memory = Ode(driver.model, carry.x, implicit=True), driver.memory_of(carry)._replace(until=None)
        if ode.size <= IN_KERNEL or Krylov.suits(ode):
            return None
        y = ode.pack(carry.x)
        held, away = ode.rates(0.0, y, memory).slow_outputs, jnp.abs(scattered([jnp.abs(y[0]) + 0.1], 0)[0])
        seeds = 1.0 * (first + jnp.arange(COLUMNS)[:, None] == jnp.arange(ode.size))

        def at(vector: Array) -> Array:
            product = jax.linearize(lambda z: ode.stiff_rates(0.0, z, held, memory), vector)[1]
            return finite(jax.vmap(product)(seeds)) != 0

        return at(y[0]) | at(y[0] + away / 4)

    def build() -> list[Any]:
        traced = jax.jit(nonzeros).trace(values, np.int64(0))
        return [] if traced.out_info is None else [compile_at(traced.lower())]

    for function in cache.remembered(("band", key), lambda: cache.stored(("band", key), build)):
        size = function.out_info.shape[1]
        chunks = [
            np.flatnonzero(function(values, np.int64(first))) + first * size
            for first in range(0, size, COLUMNS)
        ]
        places = np.divmod(np.concatenate(chunks), size)
        return Band.of(sparse.csr_array((np.ones(len(places[0]), np.int8), places), (size, size)))
    return None
