"""A store tells studies apart by whatever their metrics and blocks can read."""

import dataclasses
import functools
import os
import subprocess
import sys
import types

import bdsim
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import interpolate, sparse
from small import Decay, diagram

import covey
from covey.studies.digest import digest


@dataclasses.dataclass
class Target:
    level: float

    def miss(self, run):
        return run["a"][-1] - self.level


def with_class_attribute(n):
    class Level:
        value = n

    return Level()


def in_module(n):
    module = types.ModuleType("targets")
    module.level = n
    return lambda run: run["a"][-1] - module.level


def keyword_only(n):
    return lambda run, *, level=n: run["a"][-1] - level


HOLDERS = {
    "set": lambda n: {"a", f"b{n}"},
    "set constant": lambda n: eval(f"lambda name: name in {{'a', 'b{n}'}}"),
    "DataArray": lambda n: xr.DataArray([1.0, n], dims="time"),
    "coordinate": lambda n: xr.DataArray([1.0], {"agent": [f"a{n}"]}),
    "DataFrame": lambda n: pd.DataFrame({"a": [1.0, n]}),
    "JAX array": lambda n: jnp.array([1.0, n]),
    "sparse matrix": lambda n: sparse.csr_array(n * np.eye(2)),
    "object array": lambda n: np.array([[n], None], object),
    "dtype": lambda n: np.zeros(2, [int, float][n - 1]),
    "spline": lambda n: interpolate.CubicSpline([0, 1, 2], [0, n, 0]),
    "dataclass": Target,
    "method": lambda n: Target(n).miss,
    "class attribute": with_class_attribute,
    "module attribute": in_module,
    "keyword default": keyword_only,
    "partial": lambda n: functools.partial(max, n),
    "jitted": lambda n: jax.jit(lambda x: n * x),
    "vectorised": lambda n: np.vectorize(lambda x: n * x),
    "graph label": lambda n: covey.Graph([[0]], [1], labels=[f"a{n}"]),
}


def closure_over(held):
    return lambda run: held


@pytest.mark.parametrize("kind", HOLDERS)
def test_what_a_closure_holds_counts(kind):
    first, again, other = (digest(closure_over(HOLDERS[kind](n))) for n in (1, 1, 2))
    assert first == again != other


def test_another_process_gets_the_same_digests():
    code = "from test_digest import *; print([digest(make(1)) for make in HOLDERS.values()])"
    paths = [os.path.dirname(__file__), *sys.path]
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(paths)}
    theirs = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert theirs.strip() == str([digest(make(1)) for make in HOLDERS.values()])


def test_a_store_is_refused_when_the_reference_of_a_metric_has_changed(tmp_path):
    def study(level):
        reference = xr.DataArray(level)
        metrics = {"miss": lambda run: run["a"][0] - reference}
        return covey.sweep(diagram(a=Decay()), 1, over={"a.y0": [1, 2]}, metrics=metrics, store=tmp_path)

    assert study(0.5)["miss"].values.tolist() == study(0.5)["miss"].values.tolist() == [0.5, 1.5]
    with pytest.raises(covey.ModelError, match="holds a different study"):
        study(0.25)


class Level(bdsim.SourceBlock):
    nin, nout = 0, 1

    def __init__(self, level):
        super().__init__()
        self._level = level

    def output(self, t, inputs, x):
        return [self._level]


def test_a_store_is_refused_when_an_attribute_of_a_bdsim_block_has_changed(tmp_path):
    def study(bd):
        return covey.sweep(bd, 0.1, over={"a.rate": [1]}, engine="bdsim", store=tmp_path)

    bd = diagram(level=Level(1.0), a=(Decay(), {"u": "level"}))
    xr.testing.assert_identical(study(bd), study(bd))
    with pytest.raises(covey.ModelError, match="holds a different study"):
        study(diagram(level=Level(2.0), a=(Decay(), {"u": "level"})))


def test_a_study_that_reads_an_open_file_cannot_have_a_store(tmp_path):
    with open(__file__) as file, pytest.raises(covey.ModelError, match="could not be recognised later"):
        covey.sweep(diagram(a=Decay()), 1, seeds=[0], metrics={"m": lambda run: file.tell()}, store=tmp_path)
