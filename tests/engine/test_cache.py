import os
import platform
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small import Decay, diagram

import covey
from covey import blocks, diagrams
from covey.engine import cache, kernel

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


def test_other_numbers_and_another_graph_reuse_the_program_and_are_not_stale(monkeypatch):
    bd = diagrams.formation()
    before = covey.simulate(bd, 1)
    monkeypatch.setattr(cache, "stored", lambda key, make: pytest.fail("another program was asked for"))
    heavier = covey.Graph(2 * bd.graph.adjacency, 2 * bd.graph.pinning)
    after = covey.simulate(bd, 2, 0.1, params={"graph": heavier, "plant.m1": 1}, seed=9, rtol=1e-5)
    assert_allclose(after["e"][0], 2 * before["e"][0])


def scaled(factor):
    """`factor`, unless an earlier call's program is still stored."""
    return cache.stored("key", lambda: [jax.jit(lambda x: factor * x).lower(1.0).compile()])[0](1.0)


@pytest.mark.parametrize("trouble", ["corrupt", "truncated", "writable by others", "no folder"])
def test_a_troubled_cache_does_no_harm(trouble, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_CACHE", str(tmp_path))
    assert (scaled(2), scaled(3)) == (2, 2)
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
    assert scaled(3) == 3


def test_a_program_that_came_from_jaxs_own_cache_is_not_stored(tmp_path):
    script = """
import jax, shutil
from covey.engine import cache
def run():
    jax.clear_caches()
    print(cache.stored("key", lambda: [jax.jit(lambda x: 2 * x).lower(1.0).compile()])[0](1.0))
    print(len(list(cache.folder().glob("*.program"))))
run()
shutil.rmtree(cache.folder())
run()
"""
    printed = in_a_new_process(
        script,
        COVEY_CACHE=str(tmp_path / "ours"),
        JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jaxs"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert printed == ["2.0", "1", "2.0", "0"]


def test_a_stored_program_that_fails_when_called_is_made_and_stored_anew(tmp_path, monkeypatch):
    class Broken(jax.stages.Compiled):
        def __init__(self):
            pass

        def __call__(self, x):
            raise jax.errors.JaxRuntimeError("INTERNAL: Function not found")

    monkeypatch.setenv("COVEY_CACHE", str(tmp_path))
    assert scaled(2) == 2
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "deserialized", lambda data: Broken())
        assert scaled(3) == 3
    assert scaled(4) == 3


@pytest.mark.parametrize(("differs", "factor"), [("host", 2), ("processor", 3)])
def test_hosts_share_programs_if_their_processors_match(differs, factor, tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_installation", cache._installation.__wrapped__)
    assert scaled(2) == 2
    if differs == "host":
        other = platform.uname()._replace(node="another", release="0.0")
        monkeypatch.setattr(platform, "uname", lambda: other)
    else:
        monkeypatch.setattr(cache, "_processor", lambda: "another")
    assert scaled(3) == factor


@pytest.mark.parametrize(
    "setting", [lambda: jax.threefry_partitionable(False), lambda: jax.default_prng_impl("rbg")]
)
def test_jaxs_random_settings_choose_the_program(setting):
    def draws(engine):
        bd = diagram(0.1, a=blocks.MarkovChain([[0.5, 0.5], [0.5, 0.5]]))
        return covey.simulate(bd, 5, 0.1, engine=engine)["a"].values

    usual = draws("compiled")
    with setting():
        assert_array_equal(other := draws("compiled"), draws("bdsim"))
    assert (other != usual).any()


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_fork_runs_before_jax_has_started_and_is_refused_afterwards():
    script = """
import multiprocessing, covey
bd = covey.Diagram()
bd.connect(bd.CONSTANT(3), bd.INTEGRATOR(name="x"))
def end():
    return round(covey.simulate(bd, 1)["x"][-1].item())
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(end).get(120)
        except covey.ModelError as error:
            return "spawn" in str(error)
covey.simulate, covey.diagrams.formation()
print(in_a_fork(), end(), in_a_fork(), end())
"""
    assert in_a_new_process(script) == ["3", "3", "True", "3"]
