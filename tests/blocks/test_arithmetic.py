import numpy as np
import pytest
from numpy.testing import assert_allclose
from teams import at_start, driven

import covey
from covey import blocks

U = np.array([[0.5, -2], [0, 3]])


@pytest.mark.parametrize(
    ("block", "inputs", "expected"),
    [
        (blocks.TeamSum("-+-"), {"u1": U, "u2": 1, "u3": [1, 2]}, [[-0.5, 1], [0, -4]]),
        (blocks.TeamGain([[2], [10]]), {"u": U}, [[1, -4], [0, 30]]),
        (blocks.TeamProduct(), {"u1": [[2], [10]], "u2": U}, [[1, -4], [0, 30]]),
        (blocks.TeamSign(), {"u": U * 1e-12}, [[1, -1], [0, 1]]),
        (blocks.DeadZone([[0.5], [1]]), {"u": U}, [[0, -2], [0, 3]]),
        (blocks.TeamIntegrator([[1, 2]]), {"u": U, "base": U}, [[1.5, 0], [1, 5]]),
    ],
)
def test_outputs(block, inputs, expected):
    assert_allclose(at_start(driven(block, 2, **inputs), "block")[1], expected)


def test_an_integrator_adds_its_correction_to_its_rate():
    assert_allclose(at_start(driven(blocks.TeamIntegrator(), 2, u=U, correction=1))[0]["block"], [U + 1])


def test_a_sum_needs_signs():
    with pytest.raises(covey.ModelError, match=r"one \+ or - for each input"):
        blocks.TeamSum("+*")
