"""Both engines give the same run of a diagram with bdsim's blocks, and leave the diagram as it was."""

import copy
import io
import math
import pickle
import subprocess
import sys

import bdsim
import numpy as np
import pytest
from bdsim import blocks as stock
from numpy.testing import assert_allclose, assert_array_equal
from plain import assert_same_run, blockdiagram, fed, on_both_engines, runtime
from scipy import signal
from small import Accumulate, Counter, Decay, diagram

import covey
from covey import blocks


def pid_loop(bd=None):
    """A PID controller within a subsystem, around 1/(s² + 2s + 1)."""
    bd, inner = blockdiagram() if bd is None else bd, blockdiagram()
    ports = inner.INPORT(2)
    fed(inner.OUTPORT(1), fed(inner.PID(2, 1, 0.5, D_pole=10, name="pid"), ports[0], ports[1]))
    plant = bd.LTI_SISO(1, [1, 2, 1], name="plant")
    control = fed(bd.SUBSYSTEM(inner, name="control"), plant, bd.STEP(0.5, name="demand"))
    fed(bd.SCOPE(labels=["y", "u"]), fed(plant, control), control)
    return bd


def pid_response(t, P=2, start=0.5):
    controller = np.polyadd(np.polymul([P, 1], [1, 10]), [5, 0, 0])
    loop = controller, np.polyadd(np.polymul([1, 10, 0], [1, 2, 1]), controller)
    late = t[t >= start] - start
    return np.r_[np.zeros(len(t) - len(late)), signal.step(loop, T=late)[1]]


T, DT = 4, 0.25
TIMES = np.arange(17) * DT


@pytest.mark.parametrize("state", ["built", "compiled", "run"])
def test_a_plain_diagram_gives_its_scopes_and_takes_modifiers(simulate, state):
    bd = pid_loop()
    if state != "built":
        bd.compile()
    if state == "run":
        runtime().run(bd, T=0.1)
    run = simulate(bd, T, DT, params={"control.pid.P": 5, "demand.T": 1}, record=["control"])
    assert list(run) == ["y", "u", "control"]
    assert_allclose(run["y"], pid_response(TIMES, P=5, start=1), atol=3e-6)
    assert_allclose(simulate(bd, T, DT, record=["control"])["y"], pid_response(TIMES), atol=3e-6)


def everything(bd):
    """The attributes of a plain diagram and of all that it holds, one level deep."""
    owners = [bd, *bd.blocklist, *bd.wirelist, *bd.clocklist, *(wire.start for wire in bd.wirelist)]
    marks = {"_running", "_enabled", "_simstate"}  # which each of bdsim's runs sets anew
    found = [
        {name: list(v) if type(v) is list else id(v) for name, v in vars(owner).items() if name not in marks}
        for owner in owners
    ]
    return found + [everything(block.subsystem) for block in bd.blocklist if block.blockclass == "subsystem"]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_plain_diagram_is_left_as_it_was_and_still_runs_in_bdsim(simulate, compiled):
    bd = pid_loop()
    Counter(clock=0.5, bd=bd)
    fed(bd.ZOH(bd.clock(0.25)), bd.TIME())
    if compiled:
        bd.compile()
    before = everything(bd)
    simulate(bd, T, DT, params={"plant.num": 3})
    assert everything(bd) == before
    assert bd.compiled is compiled
    if not compiled:
        bd.compile()
    out = runtime().run(bd, T, watch=["plant"], solver_args={"rtol": 1e-8})
    assert_allclose(out.y[-1], pid_response(TIMES)[-1], atol=1e-5)


def test_a_diagram_rewired_after_compile_runs_as_it_is_now(simulate):
    bd = blockdiagram()
    clock, source = bd.clock(0.5), bd.CONSTANT(1)
    fed(bd.ZOH(clock, name="old"), source)
    bd.compile()
    bd.delete_block("old")
    fed(bd.INTEGRATOR_S(clock, name="new"), source)
    assert_array_equal(simulate(bd, T=1, dt=0.5)["new"], [0, 0.5, 1])


def test_stock_blocks_in_our_diagram_can_be_modified_copied_pickled_and_replaced(simulate):
    bd = pid_loop(covey.Diagram())
    twin = bd.copy().set({"control.pid.P": 5})
    assert_allclose(simulate(twin, T, DT)["y"], pid_response(TIMES, P=5), atol=3e-6)
    assert_allclose(simulate(bd, T, DT)["y"], pid_response(TIMES), atol=3e-6)
    bd.replace("control", bd.PID(5, 1, 0.5, D_pole=10))
    thawed = pickle.loads(pickle.dumps(bd))
    assert_allclose(simulate(thawed, T, DT)["y"], pid_response(TIMES, P=5), atol=3e-6)


class Sampler(covey.Subsystem):
    inputs = {"u": "signal"}
    outputs = {"y": "twice its sum"}

    def build(self, bd):
        bd.add("pid", bd.PID_S(bd.clock(0.5), I=1))
        bd.add("zero", stock.Constant(0))
        bd.connect("zero", "pid.0")
        bd.connect("u", "pid.1")
        bd.add("gain", bd.GAIN(2), **{"0": "pid"})
        bd.connect("gain", "y")


@pytest.mark.parametrize("make", [covey.Diagram, blockdiagram])
def test_stock_blocks_with_a_clock_in_our_subsystem(simulate, make):
    bd = make()
    bd.connect(bd.CONSTANT(1), Sampler(name="s", bd=bd))
    for each in (bd, copy.deepcopy(bd)):
        assert_array_equal(simulate(each, T=1, dt=0.5, signals=["s"])["s"], [0, 1, 2])
    assert_array_equal(simulate(bd, T=1, dt=0.5, signals=["s"], params={"s.pid.I": 3})["s"], [0, 3, 6])


def test_a_sampled_stock_block_added_twice_keeps_its_clock(simulate):
    bd = covey.Diagram()
    bd.add("t", bd.TIME())
    hold = bd.add("first", bd.ZOH(bd.clock(0.5)), **{"0": "t"})
    bd.add("second", hold, **{"0": "first"})
    assert_allclose(simulate(bd.copy(), T=1.5, dt=0.5)["second"], [0, 0, 0.5, 1])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_clock_that_subsystem_has_copied_still_ticks(simulate, compiled):
    bd, inner = blockdiagram(), blockdiagram()
    fed(inner.OUTPORT(1), fed(inner.ZOH(bd.clock(0.5)), inner.INPORT(1)))
    fed(bd.SCOPE(name="y"), fed(bd.SUBSYSTEM(inner), bd.TIME()))
    if compiled:
        bd.compile()
    assert_allclose(simulate(bd, T=1, dt=0.25)["y"], [0, 0, 0.5, 0.5, 1])


def test_a_second_use_of_a_stock_block_has_its_own_state(simulate):
    bd = covey.Diagram()
    bd.add("one", bd.CONSTANT(1))
    bd.add("a", bd.INTEGRATOR(max=0.5), **{"0": "one"})
    bd.add("b", covey.Same("a"), **{"0": "a"})
    bd.add("c", bd.ZOH(bd.clock(0.5)), **{"0": "one"})
    bd.add("d", covey.Same("c"), **{"0": "c"})
    run = simulate(bd, T=1, dt=0.5)
    assert_allclose(run["b"], [0, 0.125, 0.375], atol=1e-5)
    assert_array_equal(run["d"], [0, 0, 1])


def test_matrices_assigned_to_a_transfer_function_are_used(simulate):
    bd = blockdiagram()
    fed(bd.LTI_SISO(1, [1, 1], name="y"), bd.CONSTANT(1)).A = np.array([[-5.0]])
    assert_allclose(simulate(bd, T=1, dt=1)["y"][-1], (1 - np.exp(-5)) / 5, atol=1e-6)


def test_a_block_that_reads_the_running_diagram_works_beside_ours():
    bd = blockdiagram()
    Decay(bd=bd)
    bd.STATE(name="all")
    assert_allclose(covey.simulate(bd, T=1, dt=1, engine="bdsim")["all"], [1, np.exp(-1)], atol=1e-6)


def test_our_blocks_and_bdsims_tick_in_one_plain_diagram():
    bd = blockdiagram()
    clock = bd.clock(0.1)
    plant = Decay(name="plant", bd=bd)
    total = fed(Accumulate(clock=clock, name="total", bd=bd), fed(bd.ZOH(clock, name="held"), plant))
    fed(plant, fed(bd.ZOH(bd.clock(0.15, offset=0.02), name="late"), -total))
    ours, theirs = on_both_engines(bd, T=2, dt=0.05)
    assert_same_run(ours, theirs, 3e-6)
    assert_allclose(ours["held"][2::2], ours["plant"][2::2], atol=1e-9)
    assert_allclose(np.diff(ours["total"][::2]), ours["held"][:-1:2], atol=1e-12)


def test_bdsim_discovers_our_blocks():
    script = """
import bdsim
sim = bdsim.BDSim(packages="covey", sysargs=False, quiet=True, graphics=False, toolboxes=False)
bd = sim.blockdiagram()
x = bd.TEAMINTEGRATOR(x0=[[1.0, 2.0], [3.0, 4.0]])
bd.connect(x, gain := bd.TEAMGAIN(-1))
bd.connect(gain, x.u)
bd.connect(bd.CONSTANT(0.0), *(x[port] for port in range(1, x.nin)))
bd.compile()
final = sim.run(bd, T=1).x[-1]
print(type(bd.SIGN()).__module__, *final.round(3))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "bdsim.blocks.functions 0.368 0.736 1.104 1.472"


def stopped(make):
    bd = blockdiagram()
    source, function = make(bd)
    fed(bd.STOP(function), source)
    fed(bd.SCOPE(labels=["y"]), source)
    return bd


def flowing(bd, source):
    fed(bd.INTEGRATOR(), source)
    return source


def counter(bd, period):
    return fed(bd.INTEGRATOR_S(bd.clock(period), gain=1 / period), bd.CONSTANT(1))


@pytest.mark.parametrize(
    ("make", "last"),
    [
        (lambda bd: (fed(bd.INTEGRATOR(-0.55), bd.CONSTANT(1)), None), 0.5),
        (lambda bd: (fed(bd.INTEGRATOR(), counter(bd, 0.1)), lambda x: x > 0.8), 0.4),
        (lambda bd: (fed(bd.INTEGRATOR(1), bd.CONSTANT(-100)), None), 0),
        (lambda bd: (bd.TIME(), lambda t: t - 0.55), 0.5),
        (lambda bd: (bd.STEP(0.5), None), 0.5),
        (lambda bd: (flowing(bd, bd.STEP(0.5)), None), 0.5),
        (lambda bd: (counter(bd, 0.2), lambda k: k > 2.5), 0.6),
        (lambda bd: (flowing(bd, counter(bd, 0.2)), lambda k: k > 2.5), 0.6),
        (lambda bd: (counter(bd, 0.03), lambda k: abs(k - 11) < 0.5), 0.3),
        (lambda bd: (Decay(clock=0.1, bd=bd), lambda y: y < 0.7), 0.4),
        (lambda bd: (bd.TIME(), lambda t: t > 9), 1),
    ],
)
def test_a_run_ends_with_the_last_sample_at_or_before_its_stop(make, last, capsys):
    ours, theirs = on_both_engines(stopped(make), T=1, dt=0.1)
    assert (ours["time"][-1], theirs["time"][-1]) == (last, last)
    assert_same_run(ours, theirs, 1e-6)
    assert not capsys.readouterr().out


class Logger(bdsim.SinkBlock):
    nin = 1

    def start(self, simstate):
        self.seen, self.closed = [], False

    def step(self, t, inputs):
        self.seen.append((t, inputs[0]))

    def done(self, **options):
        self.closed = True


def test_sinks_with_side_effects_have_them(capsys):
    bd, file = blockdiagram(), io.StringIO()
    x = fed(bd.INTEGRATOR(), bd.CONSTANT(2))
    bd.connect(x, bd.PRINT(name="screen"), bd.PRINT(file=file), logger := Logger(name="log", bd=bd))
    with pytest.warns(covey.SlowEngineWarning, match=r"screen \(PRINT\)"):
        run = covey.simulate(bd, T=1, dt=0.5)
    assert_allclose(run["log"], [0, 1, 2])
    assert "PRINT(screen" in capsys.readouterr().out
    assert "PRINT(" in file.getvalue()
    times, values = np.transpose(logger.seen)
    assert_allclose(values, 2 * times)
    assert times[-1] > 0.9
    assert logger.closed


def test_an_event_block_resets_a_state():
    def bounce(block, states):
        states[speed][:] *= -1

    bd = blockdiagram()
    speed = fed(bd.INTEGRATOR(), bd.CONSTANT(-2))
    fed(bd.EVENT("v", bounce), fed(bd.INTEGRATOR(1, name="height"), speed))
    with pytest.warns(covey.SlowEngineWarning, match="EVENT"):
        run = covey.simulate(bd, T=2.4, dt=0.4)
    assert_allclose(run["height"], 1 - ((run["time"] + 1) % 2 - 1) ** 2, atol=1e-6)


def test_every_kind_of_scope_is_recorded(simulate):
    bd = blockdiagram()
    t = bd.TIME()
    both = fed(bd.MUX(2), t, -t)
    bd.connect(both, bd.SCOPE(vector=2, name="v"), bd.SCOPEXY1(name="xy1"), bd.WATCH(name="w"), bd.NULL())
    fed(bd.SCOPEXY(name="xy"), t, t)
    fed(bd.SCOPE(name="m"), bd.CONSTANT(np.eye(2)))
    shapes = {name: signal.shape for name, signal in simulate(bd, T=1, dt=0.5).items()}
    assert shapes == {"v": (3, 2), "xy1": (3, 2), "w": (3, 2), "xy.x": (3,), "xy.y": (3,), "m": (3, 2, 2)}


def feedback(function, x0=1.0, clock=None):
    bd = blockdiagram()
    x = bd.ZOH(bd.clock(clock), x0, name="x") if clock else bd.INTEGRATOR(x0, name="x")
    fed(x, fed(bd.FUNCTION(function), x))
    return bd


def failure(simulate, bd, **options):
    with pytest.raises(covey.SimulationError) as caught:
        simulate(bd, T=3, dt=0.15, signals=["x"], **options)
    assert f"in {caught.value.block}" in str(caught.value)
    return caught.value


def test_a_finite_escape_gives_its_time_its_block_and_the_run_so_far(simulate):
    error = failure(simulate, feedback(lambda x: x * x))
    assert (error.block, error.time) == ("x", pytest.approx(1, abs=1e-3))
    assert_allclose(error.run["x"], 1 / (1 - np.arange(7) * 0.15), rtol=1e-4)


def test_a_rate_that_turns_nan(simulate):
    error = failure(simulate, feedback(lambda x: 0 * x**0.5 - 1))
    assert (error.block, error.time) == ("x", pytest.approx(1, abs=0.03))
    assert "NaN" in str(error)
    assert_allclose(error.run["x"], 1 - np.arange(7) * 0.15)


def test_a_sampled_state_that_overflows(simulate):
    error = failure(simulate, feedback(lambda x: x * 1e15, clock=0.1))
    assert (error.block, error.time) == ("x", pytest.approx(0.7))
    assert_allclose(error.run["x"], 1e15 ** (np.arange(5) * 3 // 2))


def test_a_state_of_our_sampled_block_that_overflows(simulate):
    bd = diagram(x=(Decay(rate=-1e16, clock=0.1), {}))
    assert failure(simulate, bd).time == pytest.approx(0.6)


def test_a_signal_that_turns_nan_without_any_state(simulate):
    bd = blockdiagram()
    fed(bd.POW(0.5, name="x"), 1 - bd.TIME())
    error = failure(simulate, bd)
    assert (error.block, error.time, error.run.sizes["time"]) == ("x", pytest.approx(1.05), 7)


def test_chatter_across_a_switch_stalls_and_does_not_hang(simulate):
    error = failure(simulate, feedback(lambda x: 0.3 - 2.0 * (x > 0), x0=1.7), rtol=1e-9, atol=1e-12)
    assert (error.block, error.time) == ("x", pytest.approx(1, abs=0.02))
    assert "stalled" in str(error)


def test_an_error_in_a_users_function_keeps_the_run_so_far():
    with pytest.warns(covey.SlowEngineWarning):
        error = failure(covey.simulate, feedback(lambda x: 0 * math.sqrt(x) - 1))
    assert (error.block, error.time) == ("function.0", pytest.approx(1, abs=0.03))
    assert "math domain error" in str(error)
    assert error.run.sizes["time"] == 7


def test_a_clock_too_fast_for_bdsim_is_refused():
    with pytest.raises(covey.ModelError, match="cannot sample every 1e-07 s"):
        covey.simulate(feedback(abs, clock=1e-7), T=1e-5, dt=1e-6, engine="bdsim")


def test_a_lightly_damped_oscillator_is_as_accurate_on_both_engines(simulate):
    bd = blockdiagram()
    fed(bd.LTI_SISO(400, [1, 0, 400], name="y"), bd.CONSTANT(1))
    run = simulate(bd, T=5, dt=0.5)
    assert_allclose(run["y"], 1 - np.cos(20 * run["time"]), atol=2e-4)


def test_a_matrix_signal_passes_from_our_blocks_through_bdsims(simulate):
    bd = covey.Diagram()
    x = blocks.TeamIntegrator(x0=[[1.0, -2.0], [3.0, 0.2]], name="x", bd=bd)
    bd.connect(fed(bd.CLIP(-1, 1), -x), x.u)
    fed(bd.INTEGRATOR([0] * 4, max=[0.5] * 4, name="limited"), bd.CONSTANT([[1, -1], [0.2, 2]]))
    run = simulate(bd, T=1, dt=1).isel(time=-1)
    assert_allclose(run["x"], [[np.exp(-1), -1], [2, 0.2 * np.exp(-1)]], atol=3e-6)
    assert_allclose(run["limited"], [0.5, -1, 0.2, 0.5], atol=3e-6)
