"""Seven agents whose networks are evaluated in two slices, which overlap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import traced_loop

import covey
from covey import blocks, diagrams
from covey.simulation import Job, run_settings
from covey.solvers import slices

N, T, HIDDEN = 7, 0.2, (5, 9)


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE", 400)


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


@pytest.mark.parametrize(("network", "sliced"), [(blocks.ThreeLayerNetwork, True), (Cooperative, False)])
def test_slices_give_what_an_explicit_solver_gives_for_the_whole_team(network, sliced):
    bd, signals = team(network), ["controller.network.W", "controller.network.estimate", "p"]
    ours, whole = (covey.simulate(bd, T, signals=signals, solver=name, rtol=1e-7) for name in (None, "Tsit5"))
    for name in signals:
        assert_allclose(ours[name], whole[name], atol=1e-5 * float(abs(whole[name]).max()))
    runner = Job(bd, None, settings := run_settings(bd, T), signals=signals).runner
    traced = traced_loop(runner, settings)
    assert ("f64[4,6,9]" in str(traced)) == sliced


def test_a_gradient_goes_through_the_slices():
    def learned(run):
        return (run["weight_norms"][-1] ** 2).sum()

    bd = team(blocks.ThreeLayerNetwork)
    slope = covey.gradient(bd, T, T, metric=learned, wrt="controller.beta").slopes["controller.beta"]
    above, below = (learned(covey.simulate(bd, T, T, params={"controller.beta": b})) for b in (0.051, 0.049))
    assert slope == pytest.approx(float(above - below) / 0.002, rel=1e-3)
