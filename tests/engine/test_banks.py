"""Like blocks are computed as one, and nothing but the speed shows it."""

import bdsim
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from small import Accumulate, Decay, Sine, diagram

import covey
from covey import blocks
from covey.engine.banks import banked
from covey.hierarchy.elaboration import elaborate
from covey.model.binding import as_arrays

N = 8
RATES = 1 + np.arange(N) / 4


def banks_of(bd, recorded=()):
    netlist = elaborate(bd)
    nodes = banked(netlist, as_arrays(netlist.values), recorded).nodes.values()
    return [node.stands_for for node in nodes if node.stands_for]


def decays(**more):
    return diagram(**{f"d{i}": Decay(rate, i + 1) for i, rate in enumerate(RATES)}, **more)


def plain():
    sim = bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)
    return sim.blockdiagram()


def test_a_team_wired_agent_by_agent_in_plain_bdsim_follows_its_matrix_exponential():
    bd, heard = plain(), (3 * np.arange(N) + 1) % N
    agents = [bd.LTI_SISO(1, [1, 0.5], x0=[i], name=f"x{i}") for i in range(N)]
    leader = bd.CONSTANT(2.0)
    for i, agent in enumerate(agents):
        difference, gain = bd.SUM("+-"), bd.GAIN(RATES[i])
        bd.connect(agents[heard[i]] if i else leader, difference[0])
        bd.connect(agent, difference[1])
        bd.connect(difference, gain)
        bd.connect(gain, agent)
    assert list(map(len, banks_of(bd))) == [N] * 3

    A = np.zeros((N + 1, N + 1))
    A[range(N), [N, *heard[1:]]] = RATES
    A[range(N), range(N)] -= RATES + 0.5
    run = covey.simulate(bd, 3, 0.5, signals=[f"x{i}" for i in range(N)])
    exact = [(expm(A * t) @ [*range(N), 2])[:N] for t in run["time"].values]
    assert_allclose(run.to_dataarray().T, exact, atol=2e-5)


def test_a_modifier_and_a_gradient_reach_one_member():
    run = covey.simulate(decays(), 1, params={"d3.rate": 7})
    rates = np.where(np.arange(N) == 3, 7, RATES)
    assert_allclose(run.to_dataarray()[:, -1], np.arange(1, N + 1) * np.exp(-rates), atol=1e-5)
    slopes = covey.gradient(decays(), 1, metric=lambda run: run["d2"][-1], wrt=["d2.rate", "d3.rate"]).slopes
    assert_allclose(list(slopes.values()), [-3 * np.exp(-RATES[2]), 0], rtol=1e-4)


def test_the_member_that_diverges_is_named():
    with pytest.raises(covey.SimulationError) as failure:
        covey.simulate(decays(), 1, params={"d5.rate": -400}, signals=["d0"])
    assert failure.value.block == "d5"


def test_blocks_of_other_shapes_stay_apart():
    bd = decays(wide=Decay(y0=[1.0, 2.0]), wave=Sine([1.0, 2.0]), fed=(Decay(y0=[0.0, 0.0]), {"u": "wave"}))
    assert banks_of(bd) == [tuple(f"d{i}" for i in range(N))]
    assert_allclose(covey.simulate(bd, 1)["wide"][-1], np.exp(-1) * np.array([1, 2]), atol=1e-5)


def test_functions_join_a_bank_only_if_they_are_the_same():
    def power(n):
        return lambda t: t**n

    bd, square = plain(), power(2)
    time = bd.TIME()
    for i in range(N):
        bd.connect(time, bd.FUNCTION(power(i), name=f"own{i}"), bd.FUNCTION(square, name=f"same{i}"))
    assert banks_of(bd) == [tuple(f"same{i}" for i in range(N))]
    run = covey.simulate(bd, 2, 1, signals=["own3", "own4", "same5"])
    assert_allclose(run.to_dataarray()[:, -1], [8, 16, 4])


def test_a_recorded_state_keeps_its_block_apart():
    bd = plain()
    one = bd.CONSTANT(1.0)
    for i in range(N):
        bd.connect(one, bd.INTEGRATOR(x0=[i], name=f"i{i}"))
    run = covey.simulate(bd, 1, signals=["i2", "i3.x"])
    assert_allclose(run["i2"], 2 + run["time"])
    assert_allclose(run["i3.x"][:, 0], 3 + run["time"])


def test_banks_between_sampled_blocks_add_no_delay():
    parts = {"one": blocks.TeamConstant(1.0)}
    for i in range(N):
        parts[f"count{i}"] = Accumulate(), {"u": "one"}
        parts[f"gain{i}"] = blocks.TeamGain(i), {"u": f"count{i}"}
        parts[f"sum{i}"] = Accumulate(), {"u": f"gain{i}"}
    bd = diagram(0.1, **parts)
    assert banks_of(bd) == [tuple(f"gain{i}" for i in range(N))]
    k = jnp.arange(11)
    assert_allclose(covey.simulate(bd, 1, 0.1)["sum5"], 5 * k * (k - 1) / 2)
