import bdsim
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from small import diagram

import covey
from covey import blocks, diagrams
from covey.simulation import Job, run_settings


def machine(bd):
    return Job(bd, None, run_settings(bd, 1, 0.002)).runner.machine


def two_rates(slow, fast):
    return diagram(
        one=blocks.TeamConstant(1.0),
        slow=(blocks.TeamIntegrator(clock=slow), {"u": "one"}),
        fast=(blocks.TeamIntegrator(clock=fast), {"u": "one"}),
    )


def stock(period):
    bd = bdsim.BDSim(sysargs=False, quiet=True, graphics=False, toolboxes=False).blockdiagram()
    bd.connect(bd.CONSTANT(1.0, name="one"), bd.INTEGRATOR_S(bd.clock(period), x0=0.0, name="sum"))
    return bd


@pytest.mark.parametrize(
    "make",
    [
        stock,
        lambda period: two_rates(3 * period, period),
        lambda period: diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1]), period=period),
        lambda period: diagrams.formation(controller=blocks.ConsensusPD(50, 20), period=period),
    ],
)
def test_another_period_uses_the_same_program(make):
    assert machine(make(0.01)) is machine(make(0.004))


@pytest.mark.parametrize(("slow", "fast"), [(0.2, 0.1), (0.3, 0.05), (0.25, 0.1), (0.1, 0.1), (0.1, 0.3)])
def test_each_period_gives_its_own_steps(slow, fast):
    run = covey.simulate(two_rates(slow, fast), 1)
    for name, period in (("slow", slow), ("fast", fast)):
        assert_allclose(run[name], period * np.floor(run["time"] / period + 1e-9), atol=1e-12)


class SamplesPerSecond(covey.SampledBlock):
    outputs = {"y": "a count"}

    def observe(self):
        return jnp.ones(round(1 / self.period)).sum()


@pytest.mark.parametrize(("period", "count"), [(0.1, 10), (0.25, 4)])
def test_a_users_block_gets_its_period_as_a_number(period, count):
    assert covey.simulate(diagram(period, a=SamplesPerSecond()), 1, engine="compiled")["a"][-1] == count


class UnclockedCount(covey.SourceBlock):
    outputs = {"y": "the diagram's samples per second"}

    def observe(self):
        return jnp.ones(round(1 / self.outer("period"))).sum()


@pytest.mark.parametrize(("period", "count"), [(0.1, 10), (0.25, 4)])
def test_a_users_block_without_a_clock_gets_the_diagrams_period_as_a_number(period, count):
    bd = diagram(period, a=UnclockedCount(), sum=(blocks.TeamIntegrator(clock=period), {"u": "a"}))
    assert covey.simulate(bd, 1, engine="compiled")["a"][-1] == count
