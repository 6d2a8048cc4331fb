import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from small import diagram

import covey

START = np.random.default_rng(0).normal(size=(3, 4, 2))
LEAKS = np.array([[0.0], [1.0], [30.0]])


class Learner(covey.ContinuousBlock):
    """Each agent fits Wᵀφ(t) to (sin t, 1), and forgets at a rate that depends on its error."""

    states = outputs = {"W": "weights"}
    slow = True
    rate = covey.parameter(2.0, "learning rate", ndim=0)

    def initial(self):
        return START

    def derivative(self, t, W):
        features = jnp.tile(jnp.cos(t * np.arange(4)), (3, 1))
        miss = jnp.array([jnp.sin(t), 1]) - jnp.einsum("ai,aij->aj", features, W)
        return covey.RankOne(features, self.rate * miss, LEAKS * (1 + miss[:, :1] ** 2))


class StiffLearner(Learner):
    slow = False


def solution(times, rate=2.0):
    def rates(t, flat):
        W, features = flat.reshape(START.shape), np.cos(t * np.arange(4))
        misses = [np.array([np.sin(t), 1]) - features @ own for own in W]
        return np.ravel(
            [
                rate * np.outer(features, miss) - leak * (1 + miss[0] ** 2) * own
                for own, miss, leak in zip(W, misses, LEAKS, strict=True)
            ]
        )

    found = solve_ivp(rates, (0, times[-1]), START.ravel(), "DOP853", times, rtol=1e-12, atol=1e-12)
    return found.y.T.reshape(-1, *START.shape)


@pytest.mark.parametrize(
    ("block", "options"),
    [(Learner, {}), (StiffLearner, {}), (Learner, {"solver": "Tsit5"}), (Learner, {"engine": "bdsim"})],
    ids=["factored", "not slow", "Diffrax", "bdsim"],
)
def test_a_rank_one_rate_is_its_outer_product_less_the_leak(block, options):
    run = covey.simulate(diagram(a=block()), 3, 0.05, rtol=1e-8, signals=["a"], **options)
    assert_allclose(run["a"], solution(run.time.values), atol=5e-7)


def test_a_gradient_goes_through_the_factors():
    def last(run):
        return run["a"].data[-1].sum()

    found = covey.gradient(diagram(a=Learner()), 1, metric=last, wrt=["a.rate"], rtol=1e-8).slopes
    above, below = (solution([1.0], rate).sum() for rate in (2.0001, 1.9999))
    assert found["a.rate"] == pytest.approx((above - below) / 2e-4, rel=1e-4)


def test_factors_that_do_not_fit_the_state_are_refused():
    class Transposed(Learner):
        def derivative(self, W):
            return covey.RankOne(W[:, 0], W[:, :, 0])

    with pytest.raises(covey.ModelError, match=r"W has shape \(3, 4, 2\).*RankOne.*'column': \(3, 2\)"):
        covey.simulate(diagram(a=Transposed()), 1)
