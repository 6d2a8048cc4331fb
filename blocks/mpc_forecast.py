"""Running another block ahead of time, from what its output shows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from covey.core.component import Array, Component, Port, Scalar
from covey.core.parameters import option, outer
from covey.model.equations import evaluate
from covey.modeling.block import SampledBlock

States = tuple[Array, ...]
RK4 = np.array([(0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6)])  # each stage's place and weight
DESCENTS = 200


def integrate(rates: Callable[[Array, Any], Any], t: Any, y: Any, step: float, euler: bool) -> Any:
    """One step, by forward Euler as a sampled block takes it, or else by Runge–Kutta."""

    def moved(start: Any, length: Scalar, slope: Any) -> Any:
        return jax.tree.map(lambda a, b: a + length * step * b, start, slope)

    def stage(carry: Any, coefficients: Array) -> Any:
        slope = rates(t + coefficients[0] * step, moved(y, coefficients[0], carry[1]))
        return (moved(carry[0], coefficients[1], slope), slope), None

    return moved(y, 1.0, rates(t, y)) if euler else jax.lax.scan(stage, (y, y), RK4)[0][0]


class Replica:
    """A copy of a plant or a leader that runs in steps of `step` seconds, without disturbances."""

    def __init__(self, block: Component, step: float, euler: bool) -> None:
        self.block, self.Ts, self.euler = block, step, euler

    def _call(self, equation: str, t: Scalar, states: States = (), **inputs: Array) -> States:
        block = self.block
        fed = {name: inputs.get(name, block.port("inputs", name).default or 0.0) for name in block.inputs}
        given: dict[str, Any] = {
            "t": t,
            "since": t,
            "k": jnp.round(t / self.Ts).astype(int),
            "key": jax.random.key(0),
        }
        given |= {"layer": 0.0, "inputs": list(fed.values()), **fed}
        return evaluate(block, equation, given | dict(zip(block.states, states, strict=False)))

    def output(self, t: Array, states: States) -> Array:
        if not self.block.has("observe"):
            return states[list(self.block.states).index("x")]
        return self._call("observe", t, states)[list(self.block.outputs).index("x")]

    def advance(self, t: Array, states: States, **inputs: Array) -> States:
        if not states:
            return states
        if self.block.has("update"):
            return self._call("update", t, states, **inputs)
        return integrate(
            lambda t, y: self._call("derivative", t, y, **inputs), t, states, self.Ts, self.euler
        )

    def states_at(self, t: Array, x: Array) -> States:
        """The states that give the output x. Those that x does not show keep their start values.

        Steepest descent needs one step where x lists the states, in any order.
        """
        if not self.block.states:
            return ()
        start, unravel = ravel_pytree(self._call("initial", 0.0))

        def miss(y: jax.Array) -> Array:
            return jnp.ravel(self.output(t, unravel(y))) - jnp.ravel(x)

        def descend(carry: tuple[jax.Array, int]) -> tuple[jax.Array, int]:
            y, count = carry
            slope = jax.grad(lambda y: (miss(y) ** 2).sum() / 2)(y)
            curvature = (jax.jvp(miss, (y,), (slope,))[1] ** 2).sum()
            return y - slope * (slope**2).sum() / jnp.where(curvature > 0, curvature, 1.0), count + 1

        def unfinished(carry: tuple[jax.Array, int]) -> Array:
            return (jnp.abs(miss(carry[0])).max() > 1e-12 * (1 + jnp.abs(x).max())) & (carry[1] < DESCENTS)

        return unravel(jax.lax.while_loop(unfinished, descend, (start, 0))[0])


class HorizonBlock(SampledBlock):
    """A block that looks `horizon` samples of its loop ahead."""

    horizon: int = option(outer("horizon", 200), "how many samples to look ahead", at_least=1)
    reads_period = True

    @property
    def Ts(self) -> float:
        """The sample period of the loop, which may plan less often than it samples."""
        return self.period / int(self.outer("every", 1))

    def is_sampled(self, name: str) -> bool:
        """Whether the loop's block of that name advances by forward Euler."""
        block = self.outer(name, None)
        return not isinstance(block, Component) or block.context.period is not None


class Forecast(HorizonBlock):
    """motion[j] = leader(t + j·Ts) − leader(t), from the leader's own equations.

    A leader that is a subsystem or one of bdsim's blocks is taken to stay where it is.
    """

    inputs = {"leader": Port("the leader's state", default=0.0)}
    outputs = {
        "motion": "how far the leader will have moved at each sample; 0 in a loop whose goal is the origin",
        "scenario": "a seed, so that all predictions of one plan meet the same chances",
    }

    def observe(self, leader: Array, t: Array, key: Array) -> tuple[Scalar, Array]:
        return self._motion(leader, t), jnp.floor(jax.random.uniform(key) * 2**31)

    def _motion(self, leader: Array, t: Array) -> Scalar:
        block, steps = self.outer("leader", None), np.arange(int(self.horizon) + 1)
        if not isinstance(block, Component) or block.stock:
            at_origin = block is None and not jnp.ndim(leader) and self.outer("offsets", None) is None
            return 0.0 if at_origin else np.zeros((len(steps), 1))
        replica = Replica(block, self.Ts, self.is_sampled("leader"))
        path = jax.lax.scan(
            lambda states, t: (replica.advance(t, states), jnp.ravel(replica.output(t, states))),
            replica.states_at(t, leader),
            t + self.Ts * steps,
        )[1]
        return path - path[0]
