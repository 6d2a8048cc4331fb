import numpy as np
import paper
from numpy.testing import assert_allclose

from covey.blocks.control_neural_network import estimate, tuning_laws


def test_the_output_and_the_tuning_laws_match_the_reference():
    expected, weights = paper.REFERENCE["tuning_laws"], paper.patterned_weights(1, scale=1)
    X = np.concatenate([[1], np.cos(np.arange(1, 11))])[None]
    laws = tuning_laws(X, np.array([[0.3, -0.7]]), weights, 37.5, rates=(0.3, 0.2, 0.1))
    rates = [law.at(matrix) for law, matrix in zip(laws, weights, strict=True)]
    assert_allclose(estimate(X, *weights)[0], expected["output"], atol=1e-7, rtol=0)
    for name, rate in zip("VZW", rates, strict=True):
        assert_allclose(rate[0, 3], expected[f"d{name}_row_3"], atol=1e-7, rtol=0)
    assert_allclose(
        [np.linalg.norm(rate) for rate in rates], expected["frobenius_dV_dZ_dW"], atol=1e-7, rtol=0
    )
