"""Small blocks and diagrams with closed-form solutions."""

import functools

import jax
import jax.numpy as jnp

import covey


class Decay(covey.ContinuousBlock):
    inputs = {"u": covey.Port("drive", default=0.0)}
    outputs = {"y": "level"}
    states = {"y": "level"}
    rate = covey.parameter(1.0, "decay rate")
    y0 = covey.parameter(1.0, "start")

    def initial(self):
        return self.y0

    def derivative(self, y, u):
        return -self.rate * y + u


class Sine(covey.SourceBlock):
    outputs = {"y": "wave"}
    amplitude = covey.parameter(1.0, "amplitude")

    def observe(self, t):
        return self.amplitude * jnp.sin(t)


class Counter(covey.SampledBlock):
    outputs = {"y": "sample number"}

    def observe(self, k):
        return k


class Draw(covey.SampledBlock):
    outputs = {"y": "uniform draw"}

    def observe(self, key):
        return jax.random.uniform(key)


class Accumulate(covey.SampledBlock):
    inputs = {"u": "term"}
    outputs = {"y": "sum of the earlier terms"}
    states = {"y": "sum"}

    def initial(self):
        return 0.0

    def update(self, y, u):
        return y + u


def diagram(period=None, **parts):
    """Each part is a block, or (block, {input: source})."""
    bd = covey.Diagram(period=period)
    for name, part in parts.items():
        block, inputs = part if isinstance(part, tuple) else (part, {})
        bd.add(name, block, **inputs)
    return bd


def traced_loop(runner, settings):
    """The jaxpr of the loop that a run begins with."""
    carry = runner.machine.start.out_info._replace(stepper=runner.machine.stepper)
    advance = functools.partial(runner.program.advance, variant=runner.variant)
    return jax.make_jaxpr(advance)(runner.values, settings, carry, 1)
