"""What cannot be compiled runs on bdsim's engine, with a warning that names the block."""

import itertools
import math
import random
import types

import bdsim
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from bdsim.blocks import Gain
from numpy.testing import assert_allclose, assert_array_equal
from plain import blockdiagram, fed
from small import Decay, diagram

import covey
from covey.core.errors import NotCompilable

TIMES = np.arange(5) * 0.25
CALLS = 0


def loop(make):
    """ẋ = −b(x) from x = 1, in which b is to double its input."""
    bd = blockdiagram()
    x = bd.INTEGRATOR([1.0, 1.0], gain=-1, name="x")
    block = make(bd)
    block.name = "b"
    fed(x, fed(block, x))
    return bd


def slowly(bd, reason, **options):
    with pytest.warns(covey.SlowEngineWarning, match=reason):
        run = covey.simulate(bd, T=1, dt=0.25, **options)
    assert run.attrs["engine"] == "bdsim"
    return run


class Doubled(Gain):
    def output(self, t, inputs, x):
        return [2 * super().output(t, inputs, x)[0]]


class ThirdParty(bdsim.FunctionBlock):
    nin = nout = 1

    def output(self, t, inputs, x):
        return [2 * inputs[0]]


def patched(bd):
    block = bd.GAIN(1)
    block.output = lambda t, inputs, x: [2 * inputs[0]]
    return block


def in_place(x):
    y = x.copy()
    y[:] = 2 * x
    return y


def forgiving(x):
    try:
        return np.add(x, x)
    except TypeError:
        return x


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda bd: Doubled(1, bd=bd), "subclass of Gain"),
        (lambda bd: ThirdParty(bd=bd), "no compiled form"),
        (lambda bd: bd.INTERPOLATE([-9, 9], [-18, 18]), "no compiled form"),
        (patched, "its method output has been replaced"),
        (lambda bd: bd.GAIN(scipy.sparse.csr_matrix(2 * np.eye(2))), "its K is a csr_matrix"),
        (lambda bd: bd.FUNCTION(lambda x: np.multiply(2, x)), "uses NumPy"),
        (lambda bd: bd.FUNCTION(lambda x: x * math.sqrt(4 + 0 * x[0])), "uses NumPy"),
        (lambda bd: bd.FUNCTION(lambda x: 2 * x if x[0] > 0 else x), "branches on a signal"),
        (lambda bd: bd.FUNCTION(in_place), "TypeError"),
        (lambda bd: bd.FUNCTION(lambda x: 2 * x if isinstance(x, np.ndarray) else x), "other values"),
        (lambda bd: bd.FUNCTION(forgiving), "other values"),
        (lambda bd: bd.FUNCTION(lambda x, memory: 2 * x, persistent=True), "hidden state"),
    ],
)
def test_the_answer_is_as_accurate_and_the_warning_names_the_block(make, reason):
    run = slowly(loop(make), rf"^b \(\w+\) .*{reason}", signals=["x"])
    assert_allclose(run["x"][:, 0], np.exp(-2 * TIMES), atol=1e-6)
    with pytest.raises(NotCompilable, match=reason):
        covey.simulate(loop(make), T=1, signals=["x"], engine="compiled")


def test_a_method_replaced_on_bdsims_class_is_used(monkeypatch):
    monkeypatch.setattr(Gain, "output", lambda self, t, inputs, x: [2 * inputs[0]])
    run = slowly(loop(lambda bd: bd.GAIN(1)), "its method output has been replaced")
    assert_allclose(run["x"][:, 0], np.exp(-2 * TIMES), atol=1e-6)


def test_a_function_that_changes_its_input_is_not_compiled():
    def doubling(x):
        x *= 2
        return x

    with pytest.raises(NotCompilable, match="changes its input in place"):
        covey.simulate(loop(lambda bd: bd.FUNCTION(doubling)), T=1, engine="compiled")


def test_an_index_out_of_range_in_a_function_is_an_error_where_jax_would_clamp_it():
    bd = loop(lambda bd: bd.FUNCTION(lambda x: x * x[2]))
    with (
        pytest.warns(covey.SlowEngineWarning),
        pytest.raises(covey.ModelError, match=r"b \(FUNCTION\): index 2"),
    ):
        covey.simulate(bd, T=1)


def test_signals_that_are_no_real_arrays_stay_on_bdsims_engine():
    bd = blockdiagram()
    packed = fed(bd.FUNCTION(lambda t: {"z": 1j * t}, name="pack"), bd.TIME())
    fed(bd.FUNCTION(lambda d: d["z"].imag, name="t"), packed)
    assert_allclose(slowly(bd, "pack .* not made of real numbers", signals=["t"])["t"], TIMES)
    with pytest.raises(covey.ModelError, match=r"cannot record pack\.0: a dict"):
        covey.simulate(bd, T=1, engine="bdsim")


def counting_in_a_global(x):
    global CALLS
    CALLS += 1
    return x


def counting_in_a_closure():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x

    return function, lambda: calls


class Filter:
    def __init__(self):
        self.last = 0.0

    def __call__(self, x):
        self.last = x
        return x


class Slotted:
    __slots__ = ("last",)
    __init__, __call__ = Filter.__init__, Filter.__call__


def hidden_states():
    """Functions, each with another that reads its state."""
    log, table, array, space, rng = [], {}, np.zeros(1), types.SimpleNamespace(n=0), np.random.default_rng(0)
    instance, slotted = Filter(), Slotted()

    def helper(x):
        space.n += 1
        return x

    return {
        "global": (counting_in_a_global, lambda: CALLS),
        "closure": counting_in_a_closure(),
        "list": (lambda x: log.append(x) or x, lambda: len(log)),
        "dict": (lambda x: table.setdefault("first", x), lambda: len(table)),
        "array": (lambda x: array.__iadd__(1)[0] * x, lambda: array[0]),
        "helper": (lambda x: helper(x), lambda: space.n),
        "attribute": (instance, lambda: instance.last),
        "slot": (slotted.__call__, lambda: slotted.last),
        "generator": (lambda x: x + rng.normal(), lambda: rng.bit_generator.state),
        "numpy.random": (lambda x: x + np.random.randn(), lambda: np.random.get_state()[2:]),
        "random": (lambda x: x + random.random(), random.getstate),
        "fresh generator": (lambda x: x + np.random.default_rng().normal(), lambda: None),
        "iterator": (lambda x, count=itertools.count(): x + next(count), lambda: None),  # noqa: B008
    }


@pytest.mark.parametrize("kind", hidden_states())
def test_hidden_state_is_refused_and_left_as_it_was(kind):
    function, state = hidden_states()[kind]
    bd, before = blockdiagram(), state()
    fed(bd.FUNCTION([function], name="f"), bd.TIME())
    with pytest.raises(NotCompilable, match=r"f \(FUNCTION\) keeps hidden state or draws its own random"):
        covey.simulate(bd, T=1, engine="compiled")
    assert state() == before


def test_a_log_among_the_arguments_is_hidden_state_too():
    bd, log = blockdiagram(), []
    fed(bd.FUNCTION(lambda x, log: log.append(x) or x, fargs=[log], name="f"), bd.TIME())
    with pytest.raises(NotCompilable, match="keeps hidden state"):
        covey.simulate(bd, T=1, engine="compiled")
    assert log == []


def test_a_running_maximum_in_a_closure_gives_bdsims_answer():
    memory = {"peak": 0.0}

    def peak(u):
        memory["peak"] = jnp.maximum(memory["peak"], u)
        return memory["peak"]

    bd = blockdiagram()
    fed(bd.FUNCTION(peak, name="peak"), bd.WAVEFORM("triangle", 0.5))
    assert_allclose(slowly(bd, "hidden state")["peak"], [0, 0.5, 1, 1, 1], atol=1e-9)


def test_a_function_in_jax_feeds_bdsims_blocks_as_an_array():
    bd = blockdiagram()
    doubled = fed(bd.FUNCTION(lambda t: jnp.array([t, 2 * t])), bd.TIME())
    fed(bd.MUX(2, name="y"), fed(bd.GAIN(np.ones((2, 2))), doubled), fed(bd.SIGN(), bd.CONSTANT(-3)))
    run = covey.simulate(bd, T=1, dt=0.25, engine="bdsim")
    assert_allclose(run["y"], np.c_[3 * TIMES, 3 * TIMES, -np.ones(5)])


def test_comparisons_add_up_as_numbers(simulate):
    bd = blockdiagram()
    positive = fed(bd.FUNCTION(lambda x: x > 0), bd.CONSTANT([1, -1]))
    fed(bd.SUM("++", name="y"), positive, positive)
    assert_array_equal(simulate(bd, T=1, dt=1)["y"][-1], [2, 0])


class InNumPy(Decay):
    def derivative(self, y):
        return -np.multiply(2, y)


class Branching(Decay):
    def derivative(self, y):
        return -2 * y if y > 0 else 0.0


class Writing(Decay):
    def initial(self):
        return np.ones(2)

    def derivative(self, y):
        y[:] *= -2
        return y


class Filling(Writing):
    def derivative(self, y):
        rates = np.empty(2)
        rates[0], rates[1] = -2 * y
        return rates


@pytest.mark.parametrize("kind", [InNumPy, Branching, Writing, Filling])
def test_a_users_block_in_numpy_runs_on_bdsims_engine(kind):
    run = slowly(diagram(a=kind()), rf"a \({kind.__name__}\)")
    assert_allclose(run["a"].values.reshape(5, -1)[:, 0], np.exp(-2 * TIMES), atol=1e-6)


class Noisy(covey.SampledBlock):
    outputs = {"y": "a draw"}

    def observe(self):
        return np.random.rand()


class Counting(covey.SampledBlock):
    outputs = {"y": "calls so far"}
    _calls = 0

    def observe(self):
        self._calls += 1
        return self._calls


def test_a_users_block_with_hidden_state_is_frozen_on_neither_engine():
    run = slowly(diagram(0.25, noise=Noisy(), count=Counting()), "hidden state")
    assert len(set(run["noise"].values)) == 5
    assert_array_equal(np.diff(run["count"]), 1)
