import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey import blocks
from covey.blocks.mpc_levenberg_marquardt import least_squares
from covey.blocks.mpc_surrogates import NETWORKS

RNG = np.random.default_rng(0)
FEATURES, QUERIES = RNG.uniform(-1, 1, (60, 2)), RNG.uniform(-0.8, 0.8, (30, 2))


def bowl(x):
    return (x[:, 0] - 0.3) ** 2 + 0.5 * x[:, 1] ** 2


class Data(covey.SourceBlock):
    outputs = {"features": "", "targets": "", "queries": ""}
    X = covey.parameter(FEATURES, "features")
    poison = covey.parameter(0.0, "0, or infinity to spoil the targets", finite=False)

    def observe(self):
        return self.X, bowl(self.X) + self.poison, QUERIES


def trained(network, **params):
    bd = covey.Diagram(period=1)
    bd.add("data", Data())
    bd.add("net", network, **{port: f"data.{port}" for port in Data.outputs})
    return covey.simulate(bd, T=1, dt=1, signals=["net.scores", "net.weights", "net.context"], params=params)


@pytest.mark.parametrize(
    ("name", "weights"), [("fitnet", 41), ("feedforward", 151), ("cascade", 171), ("elman", 141)]
)
def test_each_network_learns_a_bowl(name, weights):
    run = trained(NETWORKS[name](epochs=40))
    assert run["net.weights"].shape == (2, weights)
    assert abs(run["net.scores"][0] - bowl(QUERIES)).max() < 0.1 * np.ptp(bowl(QUERIES))


def test_the_elman_network_follows_its_recurrence_across_searches():
    run = trained(blocks.ElmanNet(epochs=0))
    weights = run["net.weights"][0].values
    first, last = weights[:130].reshape(13, 10), weights[130:]

    def hidden(x, h):
        return scipy.special.expit(first[0] + x @ first[1:3] + h @ first[3:])

    h = np.zeros(10)
    for scores in run["net.scores"]:
        for x in FEATURES:
            h = hidden(x, h)
        assert_allclose(scores, last[0] + hidden(QUERIES, h) @ last[1:], atol=1e-12)
    reordered = trained(blocks.ElmanNet(epochs=0), **{"data.X": FEATURES[::-1]})
    assert abs(reordered["net.scores"] - run["net.scores"]).max() > 1e-4


def test_a_failed_fit_leaves_the_weights_as_they_were():
    weights = trained(blocks.FitNet(epochs=40), **{"data.poison": np.inf})["net.weights"]
    assert_array_equal(weights[1], weights[0])


def test_levenberg_marquardt_finds_scipys_minimum():
    t = np.linspace(0, 2, 20)
    y = 3 * np.exp(-1.5 * t) + 0.05 * np.cos(9 * t)

    def residuals(w):
        return w[0] * jnp.exp(w[1] * t) - y

    def jacobian(w):
        return jnp.column_stack([jnp.exp(w[1] * t), w[0] * t * jnp.exp(w[1] * t)])

    expected = scipy.optimize.least_squares(residuals, [1.0, 1.0], jacobian, xtol=1e-14, ftol=1e-14).x
    assert_allclose(least_squares(residuals, jacobian, jnp.ones(2), 50), expected, rtol=1e-6)
