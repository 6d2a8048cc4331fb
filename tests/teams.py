"""Small team diagrams, and a way to read a block's equations without a run."""

import jax
import numpy as np
import pytest

import covey
from covey import blocks, diagrams
from covey.hierarchy.elaboration import elaborate
from covey.model.binding import as_arrays, validate
from covey.model.model import Model


def chain(agents):
    """The first agent hears the leader, and each other the one before it."""
    return covey.Graph.path(agents, pinning={1: 1}, directed=True)


def driven(block, agents=1, **inputs):
    """`block` alone, as "block", with constant inputs."""
    bd = covey.Diagram(graph=chain(agents))
    for port, value in inputs.items():
        bd.add(f"{port}_in", blocks.TeamConstant(value))
    bd.add("block", block, **{port: f"{port}_in" for port in inputs})
    return bd


def at_start(bd, *names):
    """The rates of the states at t = 0, by block, and then the named signals."""
    netlist = elaborate(bd)
    validate(netlist, 1.0)

    def read(values):
        model = Model(netlist, values)
        x, memory, outputs = model.start()
        rates = model.flow(0.0, x, memory, known=outputs)[0]
        return rates, *(model.value(netlist.find(name), x, outputs, memory) for name in names)

    return jax.tree.map(np.asarray, jax.jit(read)(as_arrays(netlist.values)))


def loop(agents=2, **changes):
    """Undisturbed point masses on a line, which follow a leader at rest at 0."""
    parts = {
        "graph": chain(agents),
        "offsets": None,
        "plant": blocks.DoubleIntegrator(p0=np.ones((agents, 1))),
        "controller": blocks.ConsensusPD(4, 4),
        "leader": blocks.ConstantLeader(),
        "disturbance": None,
    }
    return diagrams.formation(**parts | changes)


def refused(message, build):
    """Building and starting the diagram fails with this message."""
    with pytest.raises(covey.ModelError, match=message):
        covey.simulate(build(), T=0.1)
