import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import Decay, diagram

import covey
from covey import diagrams
from covey.engine import cache

COUNTING = """
import sys, covey, jax
compiled = []
def listen(event, *args, **kwargs):
    compiled.append("backend_compile" in event)
jax.monitoring.register_event_duration_secs_listener(listen)
"""


def in_a_new_process(script, *args, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script, *args], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_second_process_compiles_nothing_with_other_gains_and_another_duration(tmp_path):
    script = f"""{COUNTING}
bd = covey.diagrams.formation(controller=covey.diagrams.NeuralRise(k3=int(sys.argv[1])))
run = covey.simulate(bd, T=float(sys.argv[2]), dt=float(sys.argv[2]) / 7)
print(sum(compiled), run.u[-1, 0, 0].item())
"""
    assert int(in_a_new_process(script, "380", "1", COVEY_CACHE=str(tmp_path))[0]) > 0
    count, u = in_a_new_process(script, "500", "2.8", COVEY_CACHE=str(tmp_path))
    here = covey.simulate(diagrams.formation(), 2.8, 2.8 / 7, params={"controller.k3": 500})
    assert (int(count), float(u)) == (0, here.u[-1, 0, 0].item())


class Solving(Decay):
    def derivative(self, y):
        return jnp.linalg.solve(jnp.eye(2) + y, jnp.ones(2))[0]


def test_a_cached_program_that_calls_lapack_loads_in_a_new_process():
    script = f"""{COUNTING}
sys.path[:0] = [{os.path.dirname(__file__)!r}, {os.path.dirname(os.path.dirname(__file__))!r}]
from test_cache import Solving, diagram
print(covey.simulate(diagram(a=Solving()), 4)["a"][-1].item(), sum(compiled))
"""
    in_a_new_process(script)
    y, count = in_a_new_process(script)
    assert (float(y), int(count)) == (pytest.approx(2, rel=1e-5), 0)  # y + y² = 2 + t


def test_other_numbers_and_another_graph_reuse_the_program_and_are_not_stale():
    bd = diagrams.formation()
    before = covey.simulate(bd, 1)
    programs = set(cache.folder().iterdir())
    heavier = covey.Graph(2 * bd.graph.adjacency, 2 * bd.graph.pinning)
    after = covey.simulate(bd, 2, 0.1, params={"graph": heavier, "plant.m1": 1}, seed=9, rtol=1e-5)
    assert_allclose(after["e"][0], 2 * before["e"][0])
    assert os.environ.get("PYTEST_XDIST_WORKER") or set(cache.folder().iterdir()) == programs


@pytest.mark.parametrize("trouble", ["corrupt", "truncated", "writable by others", "no folder"])
def test_a_troubled_cache_does_no_harm(trouble, tmp_path, monkeypatch):
    def stored(factor):
        return cache.stored("key", lambda: [jax.jit(lambda x: factor * x).lower(1.0).compile()])[0](1.0)

    monkeypatch.setenv("COVEY_CACHE", str(tmp_path))
    assert (stored(2), stored(3)) == (2, 2)
    (path,) = tmp_path.iterdir()
    data = path.read_bytes()
    if trouble == "corrupt":
        path.write_bytes(data[:300] + bytes([data[300] ^ 1]) + data[301:])
    elif trouble == "truncated":
        path.write_bytes(data[:-20])
    elif trouble == "writable by others":
        path.chmod(0o666)
    else:
        monkeypatch.setenv("COVEY_CACHE", str(path / "below a file"))
    assert stored(3) == 3


def test_threads_can_simulate_one_diagram_at_once():
    bd, rates = diagram(a=Decay()), np.linspace(1, 3, 24)
    with ThreadPoolExecutor(6) as pool:
        ends = pool.map(lambda rate: covey.simulate(bd, 1, params={"a.rate": rate})["a"][-1], rates)
    assert_allclose(list(ends), np.exp(-rates), rtol=2e-5)
    assert bd["a"].rate == 1


def test_threads_whose_code_differs_only_in_a_closure_get_their_own_programs():
    def end(rate):
        class Own(Decay):
            def derivative(self, y):
                return -rate * y

        return covey.simulate(diagram(a=Own()), 1)["a"][-1]

    rates, filters = [1.0, 2.0, 3.0] * 4, list(warnings.filters)
    with ThreadPoolExecutor(6) as pool:
        assert_allclose(list(pool.map(end, rates)), np.exp(-np.array(rates)), rtol=2e-5)
    assert warnings.filters == filters


def test_float32_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(covey.ModelError, match="jax_enable_x64"):
        covey.simulate(diagram(a=Decay()), 1)


def test_importing_covey_changes_nothing_but_jaxs_precision():
    script = """
import matplotlib, numpy
def settings(): return repr((dict(matplotlib.rcParams), numpy.geterr(), numpy.get_printoptions()))
before = settings()
import covey
[getattr(covey, name) for name in covey.__all__]
import jax.numpy
print(settings() == before, jax.numpy.ones(1).dtype)
"""
    assert in_a_new_process(script, JAX_ENABLE_X64="0") == ["True", "float64"]
