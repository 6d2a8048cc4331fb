"""Motion given as a function of time, with the rates that the loop's plant calls for."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from covey.core.component import Array, Port
from covey.core.parameters import option
from covey.modeling.block import SourceBlock
from covey.modeling.plant import as_function, plant_order


class TrajectoryBlock(SourceBlock):
    """A position as a function of time, whose rates are exact by automatic differentiation."""

    position: Callable[[Array], Array] = option(description="a jax.numpy function of t", convert=as_function)
    velocity: Callable[[Array], Array] | None = option(
        None, "its rate, which only a function written with NumPy needs", convert=as_function
    )

    def motion(self, t: Array) -> list[jax.Array]:
        """As many of [p, v, a] as the plant has."""
        given = [function for function in (self.position, self.velocity) if function is not None]
        parts = [lambda t, function=function: jnp.asarray(function(t), float) for function in given]
        while len(parts) < plant_order(self):
            parts.append(jax.jacfwd(parts[-1]))
        try:
            return [part(t) for part in parts[: len(given)]][: plant_order(self)] + [
                part(jnp.asarray(t, float)) for part in parts[len(given) :]
            ]
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            if len(parts) == len(given):
                raise  # nothing is differentiated, so bdsim's engine can run it
            raise ValueError(
                "its function of time cannot be differentiated. Write it with jax.numpy, and jnp.where "
                "for branches, or give the velocity too"
            ) from error


class FunctionLeader(TrajectoryBlock):
    """p = position(t), v = ṗ"""

    outputs = {"x": Port("[p, v]", ("state",))}

    def observe(self, t: Array) -> Array:
        p, *rates = map(jnp.ravel, self.motion(t))
        return jnp.concatenate([p, *(jnp.broadcast_to(rate, p.shape) for rate in rates)])


class MovingOffsets(TrajectoryBlock):
    """d = position(t), with one row per agent. Its rate ḋ is taken off the velocity errors."""

    outputs = {"offsets": Port("[d, ḋ]", ("agent", "state"))}
    gives_rates = True

    def observe(self, t: Array) -> Array:
        d, *rates = self.motion(t)
        d = self.rows(d, "position(t)")
        return jnp.concatenate([d, *(self.rows(rate, "velocity(t)", d.shape[1]) for rate in rates)], axis=1)
