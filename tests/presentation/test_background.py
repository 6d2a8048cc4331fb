import threading

import jax
import pytest
from small import Decay, diagram

import covey
from covey.studies.background import compiling, in_background


def test_an_error_in_the_background_is_raised():
    with pytest.raises(ZeroDivisionError), in_background() as later:
        later(divmod, 1, 0)


def test_an_interrupt_drops_the_calls_that_have_not_begun():
    done, begun = [], threading.Event()

    def first():
        begun.set()
        threading.Event().wait(0.5)
        done.append("first")

    with pytest.raises(KeyboardInterrupt), in_background() as later:
        later(first)
        later(done.append, "second")
        begun.wait()
        raise KeyboardInterrupt
    assert done == ["first"]


def test_what_was_compiled_ahead_is_not_compiled_again(monkeypatch):
    loops = {name: diagram(**{name: Decay()}) for name in ("ahead", "also_ahead")}
    with compiling(loops, rtol=1e-3, seeds=range(3)):
        pass
    monkeypatch.setattr(jax.stages.Lowered, "compile", pytest.fail)
    assert [covey.simulate(bd, 1).sizes["time"] for bd in loops.values()] == [101, 101]
