import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from covey.engine.sines import LARGEST, with_fast_sines


@jax.jit
def both(x):
    return with_fast_sines(lambda: (jnp.sin(x), jnp.cos(x)))


def test_they_match_numpy_to_the_last_places_also_near_their_zeros():
    sizes = np.concatenate(
        [np.geomspace(1e-200, LARGEST, 5000), np.linspace(0, 20, 5000), np.pi / 2 * np.arange(999)]
    )
    x = np.concatenate([sizes, -sizes])
    assert_allclose(both(x), [np.sin(x), np.cos(x)], rtol=7e-16, atol=0)


def test_a_huge_angle_gives_nan_so_that_the_sweep_runs_it_alone():
    assert np.isnan(both(2 * LARGEST)).all()
