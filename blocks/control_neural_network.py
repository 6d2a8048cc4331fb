"""The network of NN-RISE. Numbers in brackets are the equations of Aryankia and Selmic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.blocks.control_rise import norm1
from covey.core.component import Array, Port, row_sums
from covey.core.errors import ModelError
from covey.core.parameters import numbers, option, outer, parameter
from covey.core.rank_one import RankOne
from covey.modeling.block import ContinuousBlock

Weights = tuple[Array, Array, Array]


def as_weights(value: Any, where: str) -> Weights:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise ModelError(f"{where}: expected the three arrays (V, Z, W), got {value!r:.60}")
    V, Z, W = (numbers(array, f"{where}, {name}") for array, name in zip(value, "VZW", strict=True))
    return V, Z, W


def _as_hidden(value: Any, where: str) -> tuple[int, ...]:
    sizes = numbers(value, where).ravel()
    if len(sizes) != 2:
        raise ModelError(f"{where}: expected the two sizes (m1, m2), got {value!r:.60}")
    return tuple(option(at_least=1).clean(size, where) for size in sizes.tolist())


def _forward(x: Array, matrix: Array) -> Array:
    """matrixᵀx for each agent."""
    return (x[..., None] * matrix).sum(axis=-2)


def _backward(matrix: Array, x: Array) -> Array:
    """matrix·x for each agent. As a sum it uses every core, which XLA's batched product does not."""
    return (matrix * x[:, None]).sum(axis=-1)


def _after(first: float, rest: Array) -> Array:
    return jnp.pad(rest, ((0, 0), (1, 0)), constant_values=first)


class Layer(NamedTuple):
    """A hidden layer at its argument a: σ = [1, s(a)], and the diagonal of σ′ below its zero row."""

    sigma: Array
    slope: Array
    shift: Array
    """What (59) takes from σ: σ2′VᵀX in the inner layer, and σ1′Zᵀσ2 + σ1′Zᵀσ2′VᵀX in the last."""

    @classmethod
    def at(cls, a: Array, along: Array) -> "Layer":
        s = jax.nn.sigmoid(a)
        slope = s * (1 - s)
        return cls(_after(1.0, s), slope, _after(0.0, slope * along))


def layers(X: Array, V: Array, Z: Array) -> tuple[Layer, Layer]:
    """σ2 = [1, s(VᵀX)] and σ1 = [1, s(Zᵀσ2)] (12)."""
    inner = Layer.at(a := _forward(X, V), a)
    both = _forward(jnp.stack([inner.sigma, inner.shift], axis=1), Z[:, None])  # one pass over Z
    return inner, Layer.at(both[:, 0], both[:, 0] + both[:, 1])


def estimate(X: Array, V: Array, Z: Array, W: Array) -> Array:
    """N̂ = Wᵀσ1 (12)."""
    return _forward(layers(X, V, Z)[1].sigma, W)


def tuning_laws(X: Array, zeta: Array, weights: Weights, k2: Array, rates: Weights) -> tuple[RankOne, ...]:
    """V̇, Ż and Ẇ (59), at the learning rates (γ, β, α)."""
    V, Z, W = weights
    inner, last = layers(X, V, Z)
    drive = k2 * zeta
    through_W = _backward(W, drive)[:, 1:] * last.slope  # k2·ζᵀWᵀσ1′
    through_Z = _backward(Z, through_W)[:, 1:] * inner.slope  # k2·ζᵀWᵀσ1′Zᵀσ2′
    pairs = (X, through_Z), (inner.sigma - inner.shift, through_W), (last.sigma - last.shift, drive)
    return tuple(
        RankOne(column, rate * row, leak=rate * norm1(zeta))
        for (column, row), rate in zip(pairs, rates, strict=True)
    )


def _norms(*matrices: Array) -> Array:
    squares = jnp.stack([row_sums(m**2) for m in matrices], axis=1)
    return jnp.where(
        squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1.0)), 0.0
    )  # a finite slope at zero


class ThreeLayerNetwork(ContinuousBlock):
    """Each agent's estimate N̂ = Wᵀσ1(Zᵀσ2(VᵀX)) of its unknown dynamics (12), tuned online by (59).

    Its input is X = [1, p, v, ζ, ‖V‖, ‖Z‖, ‖W‖, κ] (44). For n axes the hidden layers have
    m1 = 3n + 4 and m2 = 2·m1 + 2 neurons, unless `hidden` or `weights` says otherwise.
    """

    inputs = {
        "x": "the agents' states [p, v]",
        "zeta": "the filtered error ζ",
        "kappa": "the adaptive gain κ",
    }
    outputs = {
        "estimate": Port("N̂", ("agent", "axis")),
        "weight_norms": Port("the Frobenius norms of V, Z and W", ("agent", "layer"), record=True),
    }
    states = {"V": "input weights", "Z": "hidden weights", "W": "output weights"}
    slow = adaptive = True
    k2: Array = parameter(outer("k2", 37.5), "the gain on ζ in the tuning laws", per_agent=True)
    alpha: Array = parameter(outer("alpha", 0.05), "learning rate of W", per_agent=True, at_least=0)
    beta: Array = parameter(outer("beta", 0.05), "learning rate of Z", per_agent=True, at_least=0)
    gamma: Array = parameter(outer("gamma", 0.05), "learning rate of V", per_agent=True, at_least=0)
    weights: Any = parameter(
        outer("weights", None),
        "(V, Z, W) at the start, shared or per agent; random by default",
        convert=as_weights,
    )
    spread: Array = parameter(0.1, "random start weights lie within ± this", ndim=0, at_least=0)
    hidden: tuple[int, int] | None = option(None, "the numbers of neurons (m1, m2)", convert=_as_hidden)

    def validate(self, duration: float) -> None:
        if self.weights is not None and self.spread != self.declared["spread"].default:
            raise ValueError("spread has no effect beside weights")

    def initial(self, x: Array, zeta: Array, key: Array) -> Weights:
        agents, n = zeta.shape
        width = x.shape[1] + n + 5
        given = (
            self.weights
            and all(np.ndim(w) >= 2 for w in self.weights)
            and [w.shape[-1] for w in self.weights[:2]]
        )
        m1, m2 = self.hidden or given or (width - 1, 2 * width)
        shapes = (width, m1), (m1 + 1, m2), (m2 + 1, n)
        weights = self.weights
        if weights is None:  # one draw for all agents, so that their order does not matter
            sizes = np.cumsum([np.prod(shape) for shape in shapes])
            draws = jnp.split(self.spread * jax.random.uniform(key, (sizes[-1],), minval=-1), sizes[:-1])
            weights = [draw.reshape(shape) for draw, shape in zip(draws, shapes, strict=True)]
        for name, matrix, shape in zip("VZW", weights, shapes, strict=True):
            if matrix.shape not in ((), shape, (agents, *shape)):
                raise ValueError(
                    f"the weights {name} must have shape {shape} or {(agents, *shape)}, not {matrix.shape}"
                )
        V, Z, W = (
            jnp.broadcast_to(matrix, (agents, *shape)) for matrix, shape in zip(weights, shapes, strict=True)
        )
        return V, Z, W

    def _input(self, x: Array, zeta: Array, kappa: Array, norms: Array) -> Array:
        return jnp.concatenate([jnp.ones((len(x), 1)), x, zeta, norms, self.rows(kappa, "kappa", 1)], axis=1)

    def observe(
        self, V: Array, Z: Array, W: Array, x: Array, zeta: Array, kappa: Array
    ) -> tuple[Array, Array]:
        norms = _norms(V, Z, W)
        return estimate(self._input(x, zeta, kappa, norms), V, Z, W), norms

    def derivative(
        self, V: Array, Z: Array, W: Array, x: Array, zeta: Array, kappa: Array
    ) -> tuple[RankOne, ...]:
        X = self._input(x, zeta, kappa, _norms(V, Z, W))
        return tuning_laws(X, zeta, (V, Z, W), self.k2, (self.gamma, self.beta, self.alpha))
