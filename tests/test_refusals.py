"""Nothing that the user wrote is dropped without a word, and a fault is named where it lies."""

import io
import sys

import bdsim
import jax
import numpy as np
import pytest
from teams import loop

import covey
from covey import analysis, blocks, diagrams


def alone(block, **options):
    bd = covey.Diagram()
    bd.add("block", block, **options)
    return bd


class Growth(covey.ContinuousBlock):
    outputs = states = {"x": "the state"}

    def initial(self):
        return 1.0

    def derivative(self, x):
        return x


class Both(Growth):
    def update(self, x):
        return x / 2


class Counter(covey.SampledBlock):
    outputs = states = {"x": "the count"}
    initial = Growth.initial

    def sample(self, x):
        return x, x + 1


def derived(base, **members):
    return type("Derived", (base,), members)()


STATE = {"outputs": {"x": ""}, "states": {"x": ""}, "initial": Growth.initial}


@pytest.mark.parametrize(
    ("equation", "base", "members", "clock"),
    [
        ("update", Both, {}, None),
        ("sample", covey.ContinuousBlock, STATE | {"sample": Counter.sample}, None),
        ("update", Counter, {"update": Both.update}, 1),
        ("observe", Counter, {"observe": Both.update}, 1),
        ("derivative", covey.SampledBlock, STATE | {"update": Both.update, "derivative": Both.update}, 1),
        ("initial", covey.SourceBlock, STATE | {"states": {}, "observe": Both.initial}, None),
    ],
)
def test_an_equation_that_would_never_be_called_is_refused(simulate, equation, base, members, clock):
    with pytest.raises(covey.ModelError, match=f"block .*its method {equation} would never be called"):
        simulate(alone(derived(base, **members), clock=clock), 2.5)


def test_a_block_may_have_both_forms_on_purpose():
    flowing, sampled = (alone(derived(Both, any_timing=True), clock=clock) for clock in (None, 1))
    assert covey.simulate(flowing, 2)["block"][-1] == pytest.approx(np.exp(2), rel=1e-4)
    assert covey.simulate(sampled, 2)["block"][-1] == 0.25


@pytest.mark.parametrize("unread", [{}, {"coupled": "wired, but no equation asks for it"}])
def test_a_network_that_the_controller_bypasses_is_refused(simulate, unread):
    class Bypass(covey.FunctionBlock):
        inputs, outputs = {"x": "the agents' states", **unread}, {"u": "the input"}

        def observe(self, x):
            return -x

    plant = blocks.SingleIntegrator(p0=[1, 2, 3])
    bd = loop(3, plant=plant, controller=Bypass(), coupling=diagrams.Network(delay=2))
    with pytest.raises(covey.ModelError, match="coupling has no effect"):
        simulate(bd, 20)
    with pytest.raises(covey.ModelError, match="coupling has no effect"):
        analysis.check(bd)


def test_a_key_needs_a_clock_except_at_the_start():
    noise = {"outputs": {"y": "noise"}, "observe": lambda self, key: jax.random.normal(key)}
    with pytest.raises(covey.ModelError, match="observe asks for key, but without a clock"):
        covey.simulate(alone(derived(covey.SourceBlock, **noise)), 1)
    assert (
        len(set(covey.simulate(alone(derived(covey.SourceBlock, **noise), clock=0.5), 1)["block"].values))
        == 3
    )
    bd = alone(derived(Growth, initial=noise["observe"]))
    assert covey.simulate(bd, 1, seed=1)["block"][0] != covey.simulate(bd, 1, seed=2)["block"][0]


@pytest.mark.parametrize(
    ("sample", "got"),
    [
        (lambda self, u, x: u, "an array"),
        (lambda self, u, x: (u, u, x), r"\(an array, an array, an array\)"),
        (lambda self, u, x: (u, x), r"\(an array, an array\)"),
    ],
)
def test_a_sample_of_the_wrong_structure_says_what_was_expected(sample, got):
    bd = alone(
        derived(Counter, inputs={"u": ""}, outputs={"y": "", "z": ""}, sample=sample), clock=1, u="two"
    )
    bd.add("two", blocks.TeamConstant([1, 2]))
    with pytest.raises(
        covey.ModelError,
        match=rf"sample must return a pair .* \(\(y, z\), next x\), but returns {got}(?!. Its input)",
    ):
        covey.simulate(bd, 1)


class Nested(covey.Subsystem):
    inputs, outputs = {"u": ""}, {"y": ""}
    levels = covey.option(1, "how many more to build")
    inner = covey.option(None, "or else the block inside")

    def build(self, bd):
        inner = Nested(self.levels - 1) if self.levels > 1 else self.inner
        bd.add("inner", blocks.TeamGain(2) if inner is None else inner, u="u")
        bd.connect("inner", "y")


def test_subsystems_nest_a_hundred_deep_and_no_deeper():
    bd = alone(Nested(100), u="three")
    bd.add("three", blocks.TeamConstant(3))
    assert covey.simulate(bd, 1)["block"][-1] == 6
    with pytest.raises(covey.ModelError, match="nested more than 100 deep"):
        Nested(500)
    block = None
    with pytest.raises(covey.ModelError, match="nested more than 100 deep"):
        for _ in range(500):
            block = Nested(inner=block)


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize(("output", "input"), [(3, 0), (0, 1), (-1, 0)])
def test_a_port_number_that_does_not_exist_is_refused(ours, output, input):
    runtime = bdsim.BDSim(sysargs=False, quiet=True, graphics=False, toolboxes=False)
    bd = covey.Diagram() if ours else runtime.blockdiagram()
    source, gain = bd.CONSTANT(1, name="source"), bd.GAIN(2, name="gain")
    with pytest.raises(
        covey.ModelError, match=f"source: .*output '?{output}" if output else "gain: .*input '?1"
    ):
        bd.connect(source[output], gain[input])
        covey.simulate(bd, 1)


def test_reports_and_tables_print_under_cp1252(monkeypatch):
    bd = diagrams.formation()
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    print(analysis.check(bd), analysis.graph_facts(bd.graph), analysis.trim(loop()), bd.table())
    printed = stream.buffer.getvalue().decode("cp1252")
    assert "PH + H'P" in printed and "<= " in printed and "filtered error zeta = delta + k1·e" in printed
