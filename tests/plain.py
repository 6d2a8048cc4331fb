"""Ordinary bdsim diagrams, made as bdsim's own manual makes them."""

import functools

import bdsim
from numpy.testing import assert_allclose

import covey


@functools.cache
def runtime():
    return bdsim.BDSim(sysargs=False, quiet=True, progress=False, graphics=False, toolboxes=False)


def blockdiagram():
    return runtime().blockdiagram()


def fed(block, *sources):
    """`block`, with its inputs wired to `sources`."""
    for port, source in enumerate(sources):
        block.bd.connect(source, block[port])
    return block


def on_both_engines(bd, *args, **kwargs):
    return [covey.simulate(bd, *args, engine=engine, **kwargs) for engine in ("compiled", "bdsim")]


def assert_same_run(ours, theirs, tolerance):
    """The same variables, axes and times, and values within `tolerance` of each signal's size."""
    assert {name: v.dims for name, v in ours.items()} == {name: v.dims for name, v in theirs.items()}
    assert ours.sizes == theirs.sizes
    for name, signal in theirs.items():
        assert_allclose(ours[name], signal, 0, tolerance * max(1.0, float(abs(signal).max())), err_msg=name)
