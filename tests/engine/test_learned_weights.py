"""The weights of seven agents' networks, which the stiff method steps explicitly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covey
from covey import blocks, diagrams

N, T, HIDDEN = 7, 0.2, (5, 9)


class Cooperative(blocks.ThreeLayerNetwork):
    def observe(self, V, Z, W, x, zeta, kappa):
        return super().observe(V, Z, W.mean(axis=0) + 0 * W, x, zeta, kappa)


def team(network):
    bd = diagrams.formation(
        covey.Graph(np.eye(N, k=-1), np.eye(N)[0]),
        plant=blocks.DoubleIntegrator(p0=np.sin(np.arange(2.0 * N)).reshape(N, 2)),
        controller=diagrams.NeuralRise(alpha=np.linspace(0.01, 0.07, N)),
    )
    return bd.replace("controller.network", network(hidden=HIDDEN))


@pytest.mark.parametrize("network", [blocks.ThreeLayerNetwork, Cooperative])
def test_they_learn_what_an_explicit_solver_gives(network):
    bd, signals = team(network), ["controller.network.W", "controller.network.estimate", "p"]
    ours, whole = (covey.simulate(bd, T, signals=signals, solver=name, rtol=1e-7) for name in (None, "Tsit5"))
    for name in signals:
        assert_allclose(ours[name], whole[name], atol=1e-5 * float(abs(whole[name]).max()))


def test_a_gradient_goes_through_the_weights():
    def learned(run):
        return (run["weight_norms"][-1] ** 2).sum()

    bd = team(blocks.ThreeLayerNetwork)
    slope = covey.gradient(bd, T, T, metric=learned, wrt="controller.beta").slopes["controller.beta"]
    above, below = (learned(covey.simulate(bd, T, T, params={"controller.beta": b})) for b in (0.051, 0.049))
    assert slope == pytest.approx(float(above - below) / 0.002, rel=1e-3)
