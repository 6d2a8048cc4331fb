"""Each rule against bdsim's own block. The rules share a few diagrams, as each one takes a compilation."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain import assert_same_run, blockdiagram, fed, on_both_engines, runtime

import covey
from covey.stock.rules import RULES

M = np.array([[1.0, 2.0, 0.5], [-0.5, 0.3, 1.0], [0.2, -1.0, 2.0]])
SIGNALS = {"scalar": -1.3, "vector": np.array([0.4, -1.3, 2.0]), "matrix": M}
ALL, ARRAYS = tuple(SIGNALS), ("vector", "matrix")
A, B, C = (
    np.array([[-0.4, 0.5], [-0.6, -0.3]]),
    np.array([[0.2, 1.0], [1.0, -0.5]]),
    np.array([[1, 2], [0, 1]]),
)

# name: (the kinds of signal that it takes, how it is made from two of them)
STATELESS = {
    "sum": (ALL, lambda bd, u, w: fed(bd.SUM("-+-"), u, w, bd.CONSTANT(2))),
    "sum_of_angles": (ALL, lambda bd, u, w: fed(bd.SUM("+-", mode="cCr"), 5 * u, w)),
    "gain": (ALL, lambda bd, u, w: fed(bd.GAIN(-2), u)),
    "gain_on_the_right": (ALL, lambda bd, u, w: fed(bd.GAIN(M[:, :2]), u)),
    "gain_on_the_left": (ALL, lambda bd, u, w: fed(bd.GAIN(M[:2], premul=True), u)),
    "gain_of_a_vector": (ALL, lambda bd, u, w: fed(bd.GAIN(M[0]), u)),
    "gain_of_a_list": (ARRAYS, lambda bd, u, w: fed(bd.GAIN([1, 2, 3]), u)),
    "prod": (ALL, lambda bd, u, w: fed(bd.PROD("**"), u, w)),
    "prod_by_a_number": (ALL, lambda bd, u, w: fed(bd.PROD("**/"), u, bd.TIME(), bd.CONSTANT(3))),
    "prod_with_inverses": (("scalar", "matrix"), lambda bd, u, w: fed(bd.PROD("/*/"), w, u, w)),
    "pow": (ALL, lambda bd, u, w: u**3),
    "pow_of_a_fraction": (ALL, lambda bd, u, w: fed(bd.ABS(), u) ** 1.5),
    "pow_of_a_matrix": (("scalar", "matrix"), lambda bd, u, w: fed(bd.POW(-2, matrix=True), w)),
    "sqrt": (ALL, lambda bd, u, w: fed(bd.SQRT(), w)),
    "abs": (ALL, lambda bd, u, w: fed(bd.ABS(), u)),
    "sign": (ALL, lambda bd, u, w: fed(bd.SIGN(), u)),
    "clip": (ALL, lambda bd, u, w: fed(bd.CLIP(-0.5, 1), u)),
    "clip_from_one_side": (ALL, lambda bd, u, w: fed(bd.CLIP(max=0.2), u)),
    "clip_by_entry": (ARRAYS, lambda bd, u, w: fed(bd.CLIP([-1, 0, 0.1], M[2] + 2), u)),
    "deadband": (ALL, lambda bd, u, w: fed(bd.DEADBAND(0.5), u)),
    "deadband_with_two_edges": (ALL, lambda bd, u, w: fed(bd.DEADBAND([-0.2, 0.7]), u)),
    "function": (ALL, lambda bd, u, w: fed(bd.FUNCTION(lambda a, b: a * b + jnp.sin(a), nin=2), u, w)),
    "function_with_arguments": (
        ALL,
        lambda bd, u, w: fed(bd.FUNCTION(lambda a, b, c=0: a * b + c, fargs=[2], fkwargs={"c": 3}), u),
    ),
    "function_with_two_outputs": (ALL, lambda bd, u, w: fed(bd.FUNCTION(lambda a: [a, a > 0], nout=2), u)),
    "function_list": (ALL, lambda bd, u, w: fed(bd.FUNCTION([abs, lambda a: -a], nout=2), u)),
    "mux": (ALL, lambda bd, u, w: fed(bd.MUX(3), u, bd.CONSTANT(1), w)),
    "demux": (ARRAYS, lambda bd, u, w: fed(bd.DEMUX(3), u)),
    "index": (ARRAYS, lambda bd, u, w: fed(bd.INDEX(-1), u)),
    "index_list": (ARRAYS, lambda bd, u, w: fed(bd.INDEX([2, 0]), u)),
    "index_list_of_one": (ARRAYS, lambda bd, u, w: fed(bd.INDEX([1]), u)),
    "index_slice": (ARRAYS, lambda bd, u, w: fed(bd.INDEX("::-2"), u)),
    "transpose": (ARRAYS, lambda bd, u, w: fed(bd.TRANSPOSE(), u)),
}
SOURCES = {
    "constant": lambda bd, v: bd.CONSTANT(v),
    "step": lambda bd, v: bd.STEP(0.5, off=v, on=-2 * v),
    "ramp": lambda bd, v: bd.RAMP(0.25, off=v, slope=2 * v),
    "piecewise": lambda bd, v: bd.PIECEWISE((0.125, v), (0.5, 2 * v), (0.5, 3 * v), (1.25, -v)),
    "sine": lambda bd, v: bd.WAVEFORM("sine", 3, "rad/s", 0.2, amplitude=v, offset=1),
    "square": lambda bd, v: bd.WAVEFORM("square", 2, phase=0.875, duty=0.25, amplitude=v),
    "triangle": lambda bd, v: bd.WAVEFORM("triangle", 0.7, phase=0.3, amplitude=v, offset=-1),
}
# name: (kinds, how it is made from a signal, a state of that signal's size and a clock)
DYNAMIC = {
    "integrator": (ALL, lambda bd, u, x0, _: fed(bd.INTEGRATOR(x0, gain=2), u)),
    "integrator_limited": (
        ALL[:2],
        lambda bd, u, x0, _: fed(bd.INTEGRATOR(x0, min=x0 - 0.1, max=x0 + 0.15), u),
    ),
    "zoh": (ALL, lambda bd, u, x0, clock: fed(bd.ZOH(clock, x0), u)),
    "integrator_s": (ALL[:2], lambda bd, u, x0, clock: fed(bd.INTEGRATOR_S(clock, x0, 2, max=x0 + 0.3), u)),
    "integrator_s_enabled": (
        ALL[:2],
        lambda bd, u, x0, clock: fed(bd.INTEGRATOR_S(clock, x0, enable=lambda t, u, x: abs(t - 1) > 0.2), u),
    ),
    "deriv_s": (ALL[:2], lambda bd, u, x0, clock: fed(bd.DERIV_S(clock, x0, gain=0.5), u)),
    "deriv": (ALL[:2], lambda bd, u, x0, _: fed(bd.DERIV(5, x0, gain=2), u)),
    "hysteresis": (ALL[:2], lambda bd, u, x0, clock: fed(bd.HYSTERESIS_S(clock, 0.3, -0.2, x0=0 * x0), u)),
    "deriv2": (ALL[:1], lambda bd, u, x0, _: fed(bd.DERIV2(4, zeta=0.7), u)),
    "lti_ss": (ALL[:1], lambda bd, u, x0, _: fed(bd.LTI_SS(A, B[0], C[0], x0=[1, -1]), u)),
    "lti_ss_mimo": (ALL[:1], lambda bd, u, x0, _: fed(bd.LTI_SS(A, B, C, B), u, bd.TIME())),
    "lti_ss_s": (ALL[:1], lambda bd, u, x0, clock: fed(bd.LTI_SS_S(clock, A, B, C, B, [1, 2]), u, bd.TIME())),
    "lti_siso_of_factors": (ALL[:1], lambda bd, u, x0, _: fed(bd.LTI_SISO(3, [[2, 1], [1, 3]]), u)),
    "lti_siso_s": (ALL[:1], lambda bd, u, x0, clock: fed(bd.LTI_SISO_S(clock, [1, 0.2], [2, -1]), u)),
    **{
        f"lti_siso_{form}_{order}": (
            ALL[:1],
            lambda bd, u, x0, _, form=form, order=order: fed(
                bd.LTI_SISO([1, 0, 2, 3], [2, 5, 4, 1], [1, 0, -1], form, order), u
            ),
        )
        for form in ("ccf", "ocf")
        for order in ("forward", "backward")
    },
    **{
        f"pid_{structure}": (
            ALL[:1],
            lambda bd, u, x0, _, s=structure: fed(bd.PID(2, 3, 0.5, 10, 0.2, s), u, bd.CONSTANT(0.1)),
        )
        for structure in ("parallel", "series", "standard")
    },
    "pid_s": (ALL[:1], lambda bd, u, x0, clock: fed(bd.PID_S(clock, 2, 3, 0.5, 0.6, 1), u, bd.CONSTANT(0.1))),
}
T, DT = 2, 1 / 16  # exact in binary, so that bdsim's own methods meet each edge on a known side


def cases(table):
    return [(name, kind) for name, (kinds, _) in table.items() for kind in kinds]


def outputs(block):
    return [f"{block.name}.{port}" for port in range(block.nout)]


@functools.cache
def stateless(kind):
    bd, value = blockdiagram(), SIGNALS[kind]
    u = bd.WAVEFORM("sine", 0.7, amplitude=value, name="u")
    w = bd.RAMP(0, off=value.T if kind == "matrix" else value, slope=0.1 * value, name="w")
    made = {name: make(bd, u, w) for name, (kinds, make) in STATELESS.items() if kind in kinds}
    made |= {name: make(bd, value) for name, make in SOURCES.items()} | {"time": bd.TIME()}
    names = [name for block in bd.blocklist for name in outputs(block)]
    return bd, made, *on_both_engines(bd, T, DT, signals=names)


@pytest.mark.parametrize(
    ("name", "kind"),
    [*cases(STATELESS), *((name, kind) for name in SOURCES for kind in ALL), ("time", "scalar")],
)
def test_a_block_without_states_gives_what_its_own_method_gives(name, kind):
    bd, made, run, _ = stateless(kind)
    block = made[name]
    wires = sorted((wire for wire in bd.wirelist if wire.end.block is block), key=lambda wire: wire.end.port)
    inputs = [run[outputs(wire.start.block)[wire.start.port]].values for wire in wires]
    for k, t in enumerate(run["time"].values):
        for port, expected in zip(outputs(block), block.output(t, [u[k] for u in inputs], None), strict=True):
            assert run[port].shape[1:] == np.shape(expected)
            assert_allclose(run[port].values[k], expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("kind", ALL)
def test_blocks_without_states_give_the_same_dataset_on_both_engines(kind):
    assert_same_run(*stateless(kind)[2:], 1e-9)


@functools.cache
def dynamic(kind):
    bd, value = blockdiagram(), SIGNALS[kind]
    u, clock = bd.WAVEFORM("sine", 0.7, phase=0.1, amplitude=value), bd.clock(0.125)
    x0 = np.linspace(0.1, 0.5, np.size(value))
    made = {name: make(bd, u, x0, clock) for name, (kinds, make) in DYNAMIC.items() if kind in kinds}
    runs = on_both_engines(bd, T, DT, signals=[block.name for block in made.values()])
    return bd, made, *runs


@functools.cache
def bdsims_own_run(kind):
    bd, made, *_ = dynamic(kind)
    bd.compile()
    for block in bd.blocklist:
        block.bd = bd  # without it, bdsim crashes on the limited integrator within a PID
    out = runtime().run(bd, T, DT, solver_args={"rtol": 1e-10, "atol": 1e-12}, watch=list(made.values()))
    widths = [np.size(dynamic(kind)[2][block.name][0]) for block in made.values()]
    return out.t, dict(zip(made, np.split(out.y, np.cumsum(widths)[:-1], axis=1), strict=True))


@pytest.mark.parametrize(("name", "kind"), cases(DYNAMIC))
def test_a_block_with_states_agrees_with_bdsims_own_run(name, kind):
    _, made, run, _ = dynamic(kind)
    times, watched = bdsims_own_run(kind)
    between_ticks = run[made[name].name][1::2]  # at a tick, bdsim logs the value before it
    rows = np.abs(times - between_ticks["time"].values[:, None]).argmin(axis=1)
    assert_allclose(between_ticks.values.reshape(len(rows), -1), watched[name][rows], atol=3e-5)


@pytest.mark.parametrize("kind", ALL)
def test_blocks_with_states_give_the_same_dataset_on_both_engines(kind):
    assert_same_run(*dynamic(kind)[2:], 1e-5)


def test_the_tables_above_hold_every_rule():
    used = {type(block) for bd in (stateless("vector")[0], dynamic("scalar")[0]) for block in bd.blocklist}
    assert {kind.__name__ for kind in RULES.keys() - used if kind.nout} == {"DIntegrator"}


def test_switching_times_are_hit_exactly():
    bd = blockdiagram()
    pulse = bd.PIECEWISE((0, 0.0), (1 / 3, 1e6), (1 / 3 + 1e-6, 0.0))
    sources = [
        bd.STEP(np.pi / 4),
        bd.RAMP(np.e / 2, slope=2),
        bd.WAVEFORM("square", 3.3, min=0, max=1),
        pulse,
    ]
    fed(bd.INTEGRATOR([0] * 4, name="area"), fed(bd.MUX(4), *sources))
    area = covey.simulate(bd, T=2, dt=1, signals=["area"], engine="compiled")["area"][-1]
    assert_allclose(area[:3], [2 - np.pi / 4, (2 - np.e / 2) ** 2, 3.5 / 3.3], rtol=1e-13)
    assert_allclose(area[3], 1, rtol=1e-9)


@pytest.mark.parametrize("fastest", [3, 300, 1e7])
def test_a_system_of_many_states_takes_few_steps_whether_it_is_stiff_or_not(fastest):
    bd, rates = blockdiagram(), np.geomspace(1, fastest, 80)
    fed(bd.LTI_SS(-np.diag(rates), rates, np.eye(80), name="y"), bd.STEP(1))
    run = covey.simulate(bd, T=5, dt=0.1, engine="compiled")
    assert_allclose(run["y"], -np.expm1(-np.outer(np.maximum(run["time"] - 1, 0), rates)), atol=1e-5)
    assert run.attrs["steps"] < 2000


def test_a_tick_sees_a_switch_at_the_same_time_however_the_times_round(simulate):
    bd = blockdiagram()
    clock = bd.clock(0.7)
    assert 3 * 0.7 < 2.1
    fed(bd.ZOH(clock, name="step"), bd.STEP(2.1))
    fed(bd.ZOH(clock, name="square"), bd.WAVEFORM("square", 1 / 1.4))
    run = simulate(bd, T=14, dt=0.7)
    assert_array_equal(run["step"], np.arange(21) >= 3)
    assert_array_equal(run["square"][1:], (-1) ** np.arange(1, 21))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda bd, u: fed(bd.INTEGRATOR(name="b"), u), r"b \(INTEGRATOR\)"),
        (lambda bd, u: fed(bd.ZOH(bd.clock(0.1), name="b"), u), r"b \(ZOH\).*3"),
        (lambda bd, u: fed(bd.LTI_SISO(name="b"), u), r"b \(LTI_SISO\)"),
        (lambda bd, u: fed(bd.INDEX([3], name="b"), u), r"b \(INDEX\): index 3 is out of bounds"),
        (lambda bd, u: fed(bd.DEMUX(2, name="b"), u), r"b \(DEMUX\)"),
        (lambda bd, u: fed(bd.GAIN(np.eye(2), name="b"), u), r"b \(GAIN\)"),
        (lambda bd, u: fed(bd.GAIN(np.nan, name="b"), u), "b.K: expected finite numbers, got nan"),
        (lambda bd, u: fed(bd.INTEGRATOR([2, 0, 0], max=[1] * 3, name="b"), u), "outside (its|the) limits"),
    ],
)
def test_a_block_that_does_not_fit_its_signal_is_refused(simulate, make, message, capsys):
    bd = blockdiagram()
    make(bd, bd.CONSTANT([1, 2, 3]))
    with pytest.raises(covey.ModelError, match=message):
        simulate(bd, T=1)
    assert not capsys.readouterr().out
