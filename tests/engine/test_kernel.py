"""covey's answers do not depend on the experimental parts of JAX."""

import sys
from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import Decay, diagram

import covey
from covey.engine import cache, kernel


@pytest.mark.parametrize("missing", ["xla_metadata", "serialize_executable", "a compiler option"])
def test_a_run_is_right_without(missing, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_memory", OrderedDict())
    if missing == "a compiler option":
        monkeypatch.setattr(kernel, "PLAIN_LOOPS", {"xla_cpu_withdrawn_option": ""})
    else:
        monkeypatch.setitem(sys.modules, f"jax.experimental.{missing}", None)
    run = covey.simulate(diagram(a=Decay()), 1)
    assert_allclose(run["a"], np.exp(-run["time"]), rtol=2e-5)
    assert any(tmp_path.iterdir()) == (missing != "serialize_executable")
