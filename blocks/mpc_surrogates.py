"""Networks that learn the cost of a gain. Numbers in brackets are the equations of Chaubey et al."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.nn import sigmoid

from covey.blocks.mpc_levenberg_marquardt import least_squares
from covey.blocks.mpc_predictors import SEARCH, on_demand
from covey.core.component import Array, Port
from covey.core.parameters import option, outer
from covey.modeling.block import SampledBlock

Layers = list[Array]
ACTIVE = 4  # a sigmoid is flat beyond ±4


def affine(layer: Array, *inputs: Array) -> Array:
    """W·x + b, where the layer's first row is b (13) and x joins the inputs."""
    return layer[0] + (jnp.concatenate(inputs)[:, None] * layer[1:]).sum(axis=0)


def nguyen_widrow(uniform: Array) -> Array:
    """A layer whose sigmoids share out the cube [−1, 1]ⁿ between them, from draws in [−1, 1]."""
    fan_in, neurons = len(uniform) - 1, uniform.shape[1]
    directions = uniform[1:] / jnp.sqrt((uniform[1:] ** 2).sum(axis=0))
    return 0.7 * neurons ** (1 / fan_in) * ACTIVE * jnp.concatenate([uniform[:1], directions])


class SurrogateBlock(SampledBlock):
    """Fits targets ≈ y(features) by Levenberg–Marquardt during a search, and gives y(queries).

    A network declares `fan_ins`, the input size of each layer, and `hidden`, which gives its last
    hidden layer. The output is linear in that layer, as the targets have no bounds.
    """

    inputs = {
        "features": "one row per example",
        "targets": "one number per example",
        "queries": "the rows to score",
        "count": Port("how many of the rows hold examples; all if negative", default=-1.0),
        "search": SEARCH,
    }
    outputs = {"scores": "the fitted value of each query"}
    states = {"weights": "of all layers, as one vector", "context": "the hidden layer at the last example"}
    adaptive = True
    recurrent = False
    neurons: int = option(10, "in each hidden layer", at_least=1)
    epochs: int = option(outer("epochs", 8), "the most training steps in a search", at_least=0)
    warm: bool = option(outer("warm", True), "go on from the last weights, instead of from fresh ones")

    def fan_ins(self, features: int) -> list[int]:
        raise ValueError("a network needs a method fan_ins(self, features)")

    def hidden(self, layers: Layers, x: Array, context: Array) -> Array:
        raise ValueError("a network needs a method hidden(self, layers, x, context)")

    def value(self, layers: Layers, x: Array, context: Array) -> Array:
        return affine(layers[-1], self.hidden(layers, x, context))[0]

    def fresh_layers(self, features: int, key: Array) -> Layers:
        """Small random weights to train on and on, or else the Nguyen–Widrow ones of the paper's toolbox."""
        shapes = [*((size, self.neurons) for size in self.fan_ins(features)), (self.neurons, 1)]
        blank, layers_of = ravel_pytree([np.zeros((size + 1, width)) for size, width in shapes])
        *hidden, last = layers_of(jax.random.uniform(key, blank.shape, minval=-1.0))
        if self.warm:
            return [layer * np.sqrt(3 / (len(layer) - 1)) for layer in (*hidden, last)]
        return [*map(nguyen_widrow, hidden), last]

    def initial(self, features: Array, key: Array) -> tuple[Array, Array]:
        return ravel_pytree(self.fresh_layers(features.shape[1], key))[0], np.zeros(self.neurons)

    def sample(self, weights: Array, context: Array, inputs: list[Array], key: Array) -> Any:
        features, targets, queries, count, search = map(jnp.asarray, inputs)
        layers_of = ravel_pytree(self.fresh_layers(features.shape[1], key))[1]
        count = jnp.where(count < 0, len(features), count).astype(int)
        used = np.arange(len(features)) < count
        first = (weights, context)

        def learn() -> Any:
            weights, context = first if self.warm else self.initial(features, key)

            def contexts(layers: Layers) -> Array:
                """What each example, and then a query, remembers of those before it."""
                if not self.recurrent:
                    return jnp.broadcast_to(context, (len(features) + 1, self.neurons))
                after = jax.lax.scan(lambda h, x: (self.hidden(layers, x, h),) * 2, context, features)[1]
                return jnp.concatenate([context[None], after])

            def each_example(function: Any, weights: Any) -> Array:
                layers = layers_of(weights)
                return jax.vmap(function, (None, 0, 0))(layers, features, contexts(layers)[:-1])

            def gradient(*arguments: Any) -> Array:
                return ravel_pytree(jax.grad(self.value)(*arguments))[0]  # as Elman did, at a fixed context

            weights = least_squares(
                lambda weights: jnp.where(used, each_example(self.value, weights) - targets, 0.0),
                lambda weights: jnp.where(used[:, None], each_example(gradient, weights), 0.0),
                weights,
                int(self.epochs),
            )
            layers = layers_of(jnp.asarray(weights))
            context = jnp.nan_to_num(contexts(layers)[count])
            return jax.vmap(self.value, (None, 0, None))(layers, queries, context), (weights, context)

        return on_demand(search, learn, (np.zeros(len(queries)), first))


class FitNet(SurrogateBlock):
    """y = W2·σ(W1·x + b1) + b2 (8)"""

    def fan_ins(self, features: int) -> list[int]:
        return [features]

    def hidden(self, layers: Layers, x: Array, context: Array) -> Array:
        return sigmoid(affine(layers[0], x))


class FeedforwardNet(SurrogateBlock):
    """y = W3·σ(W2·σ(W1·x + b1) + b2) + b3 (9)"""

    def fan_ins(self, features: int) -> list[int]:
        return [features, self.neurons]

    def hidden(self, layers: Layers, x: Array, context: Array) -> Array:
        return sigmoid(affine(layers[1], sigmoid(affine(layers[0], x))))


class CascadeNet(SurrogateBlock):
    """y = W3·σ(W2·σ(W1·x + b1) + W4·x + b2) + b3 (10)"""

    def fan_ins(self, features: int) -> list[int]:
        return [features, self.neurons + features]

    def hidden(self, layers: Layers, x: Array, context: Array) -> Array:
        return sigmoid(affine(layers[1], sigmoid(affine(layers[0], x)), x))


class ElmanNet(SurrogateBlock):
    """h_t = σ(Wx·x_t + Wh·h_{t−1} + b) (11), y_t = Wy·h_t + c (12)

    t counts the examples in the order in which they came, also from one search to the next.
    """

    recurrent = True

    def fan_ins(self, features: int) -> list[int]:
        return [features + self.neurons]

    def hidden(self, layers: Layers, x: Array, context: Array) -> Array:
        return sigmoid(affine(layers[0], x, context))


NETWORKS = {"fitnet": FitNet, "feedforward": FeedforwardNet, "cascade": CascadeNet, "elman": ElmanNet}
