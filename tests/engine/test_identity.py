"""A compiled program is used again only while it computes what the diagram says."""

import types

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import blockdiagram, fed, runtime
from small import Sine, diagram

import covey
from covey import blocks
from covey.engine import cache

GAIN = 2.0


def of_time(function, **options):
    bd = blockdiagram()
    fed(bd.FUNCTION(function, name="y", **options), bd.TIME())
    return bd


def at_one(bd, **options):
    return covey.simulate(bd, T=1, dt=1, signals=["y"], engine="compiled", **options)["y"].values[-1]


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one for each program that is compiled or read from disk."""
    found, stored = [], cache.stored
    monkeypatch.setattr(cache, "stored", lambda *args: found.append(1) or stored(*args))
    return found


def test_a_changed_global_closure_attribute_or_array_entry_is_seen(monkeypatch):
    scale, settings, table = 1.0, types.SimpleNamespace(k=1.0), np.ones(2000)
    bd = of_time(lambda t: GAIN * scale * settings.k * (table * t)[1000])
    assert at_one(bd) == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert at_one(bd) == 3
    scale, settings.k = 2.0, 2.0
    assert at_one(bd) == 12
    table[1000] = 1 + 1e-15
    assert at_one(bd) > 12


def test_a_global_iterator_that_shares_its_name_with_an_attribute_is_no_hidden_state(monkeypatch):
    monkeypatch.setitem(globals(), "real", iter(()))
    assert at_one(of_time(lambda t: t.real + 1)) == 2


def test_functions_of_one_name_are_told_apart():
    assert [at_one(of_time(f)) for f in (lambda t: t + 1, lambda t: t - 1)] == [2, 0]


def test_code_that_traces_alike_is_still_checked_on_numbers():
    assert at_one(of_time(lambda t: t + 1)) == 2
    with pytest.raises(covey.ModelError, match="other values"):
        at_one(of_time(lambda t: t if isinstance(t, float) else t + 1))


def test_code_that_turns_impure_between_runs_is_refused():
    log, logging = [], False
    bd = of_time(lambda t: (logging and log.append(t)) or t + 1)
    assert at_one(bd) == 2
    logging = True
    with pytest.raises(covey.ModelError, match="hidden state"):
        at_one(bd)
    assert not log


def test_the_same_code_and_other_parameters_need_no_compilation(compilations):
    def build(gain):
        bd = blockdiagram()
        fed(bd.GAIN(gain, name="y"), fed(bd.FUNCTION(lambda t: jnp.exp(t - 1)), bd.TIME()))
        return bd

    assert [at_one(build(2)), at_one(build(3)), at_one(build(3), params={"y.K": 4})] == [2, 3, 4]
    assert len(compilations) == 1


def test_a_method_replaced_on_one_of_our_blocks_or_on_its_class_is_seen(monkeypatch):
    bd = diagram(wave=Sine(), y=(blocks.TeamGain(2), {"u": "wave"}))
    assert_allclose(at_one(bd), 2 * np.sin(1))
    with monkeypatch.context() as patch:
        patch.setattr(blocks.TeamGain, "observe", lambda self, u: -u)
        assert_allclose(at_one(bd), -np.sin(1))
    bd["y"].observe = lambda u: u**2
    assert_allclose(at_one(bd), np.sin(1) ** 2)


class Lending(Sine):
    def gain(self):
        return GAIN


class Borrowing(covey.SourceBlock):
    outputs = {"y": "what the lender says"}

    def observe(self):
        return self.outer("lender").gain()


Borrowing.__module__ = "covey.blocks.example"


def test_users_code_that_only_another_block_calls_is_watched_too(monkeypatch):
    monkeypatch.setattr(covey.engine.identity, "_is_our_class", lambda cls: cls is Borrowing)
    bd = diagram(lender=Lending(), y=Borrowing())
    assert at_one(bd) == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert at_one(bd) == 3


class Global(covey.SourceBlock):
    outputs = {"y": "a global"}

    def observe(self):
        return GAIN


def test_bdsims_own_run_sees_a_global_changed_after_compile(monkeypatch):
    bd = blockdiagram()
    fed(bd.NULL(), source := Global(bd=bd))
    bd.compile()
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert runtime().run(bd, T=1, watch=[source]).y[-1] == 3
