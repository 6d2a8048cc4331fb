"""Random diagrams, with loops, clocks and subsystems, give the same run on both engines."""

import numpy as np
import pytest
from plain import assert_same_run, blockdiagram, fed, on_both_engines

from covey import blocks

SEEDS = range(6)


class Builder:
    """Adds random blocks to a diagram. Each takes and gives scalars, and reads only those before it."""

    def __init__(self, bd, rng, clocks, signals):
        self.bd, self.rng, self.clocks, self.signals = bd, rng, clocks, list(signals)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def number(self):
        return self.rng.uniform(0.3, 1.5)

    def feed(self, block):
        # The latest signals are the likeliest, which makes long chains.
        back = np.minimum(self.rng.geometric(0.3, block.nin), len(self.signals))
        return fed(block, *(self.signals[-i] for i in back))

    def source(self):
        bd, n = self.bd, self.number
        return self.pick(
            [
                lambda: bd.STEP(self.pick([0.3, 0.6, n()]), -n(), n()),
                lambda: bd.RAMP(n(), slope=n()),
                lambda: bd.WAVEFORM(self.pick(["sine", "square", "triangle"]), self.pick([1, 2.5, n()])),
                lambda: bd.PIECEWISE((0, n()), (0.9, -n()), (1 + n(), n())),
            ]
        )()

    def state(self):
        """A block without feedthrough, which can close a loop."""
        bd, n = self.bd, self.number
        continuous = [
            lambda: bd.INTEGRATOR(n() / 2, -n(), min=-0.5, max=1),
            lambda: bd.LTI_SISO([n(), n()], [1, 2 * n(), n()], [n(), 0], self.pick(["ccf", "ocf"])),
        ]
        sampled = [
            lambda: bd.ZOH(self.pick(self.clocks), n()),
            lambda: bd.INTEGRATOR_S(self.pick(self.clocks), 0, n(), -1, 1),
            lambda: bd.LTI_SISO_S(self.pick(self.clocks), n(), [1, -n() / 2]),
        ]
        return self.pick(continuous + sampled * bool(self.clocks))()

    def function(self, depth):
        bd, n = self.bd, self.number
        options = [
            lambda: self.feed(bd.SUM(self.pick(["+-", "-+-", "++"]))),
            lambda: self.feed(bd.GAIN(-n())),
            lambda: fed(bd.CLIP(-n(), n()), self.feed(bd.PROD("**"))),
            lambda: self.feed(self.pick([bd.ABS, lambda: bd.DEADBAND(n() / 4)])()),
            lambda: self.feed(bd.FUNCTION(lambda a, b: a / (1 + b**2), nin=2)),
            lambda: self.feed(bd.PID(n(), n(), n() / 10, D_pole=5)),
            lambda: fed(bd.DEMUX(2), fed(bd.GAIN(self.rng.normal(size=(3, 2)) / 2), self.feed(bd.MUX(3))))[1],
        ]
        sampled = [
            lambda: self.feed(bd.PID_S(self.pick(self.clocks), n(), n(), n() / 20)),
            lambda: self.feed(blocks.TeamGain(n(), clock=self.pick(self.clocks), bd=bd)),
        ]
        return self.pick(
            options + sampled * bool(self.clocks) + [lambda: self.subsystem(depth)] * (depth < 2)
        )()

    def subsystem(self, depth):
        inner = blockdiagram()
        ports = inner.INPORT(2)
        builder = Builder(inner, self.rng, [inner.clock(0.2)], [ports[0], ports[1]])
        fed(inner.OUTPORT(1), builder.grow(1, 2, depth + 1))
        return self.feed(self.bd.SUBSYSTEM(inner))

    def grow(self, states, functions, depth=0):
        loops = [self.state() for _ in range(states)]
        self.signals += loops
        for _ in range(functions):
            self.signals.append(self.function(depth))
        for block in loops:
            self.feed(block)
        return self.signals[-1]


def random_diagram(seed):
    bd, rng = blockdiagram(), np.random.default_rng(seed)
    builder = Builder(bd, rng, [bd.clock(0.1), bd.clock(0.15, offset=rng.choice([0, 0.04]))], [])
    builder.signals += [builder.source(), builder.source()]
    builder.signals.append(builder.subsystem(0))
    builder.grow(3, 6)
    return bd


@pytest.mark.parametrize("seed", SEEDS)
def test_both_engines_agree(seed):
    ours, theirs = on_both_engines(random_diagram(seed), T=2, dt=0.05, rtol=1e-8)
    assert_same_run(ours, theirs, 1e-6)
