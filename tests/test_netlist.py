"""The netlist is a frozen snapshot, and changes give copies."""

import dataclasses
import gc
import weakref

import bdsim
import jax.numpy as jnp
import numpy as np
import pytest
from teams import loop

import covey
from covey import analysis, blocks, diagrams
from covey.analysis.linear.approximations import Approximation
from covey.hierarchy.elaboration import elaborate
from covey.model.binding import as_arrays
from covey.model.model import Model
from covey.modeling.modifiers import modified


def plain():
    return bdsim.BDSim(sysargs=False, quiet=True, graphics=False, toolboxes=False).blockdiagram()


def test_a_netlist_neither_follows_its_diagram_nor_keeps_it():
    bd = loop(controller=diagrams.Rise(k=7))
    bd.connect("controller.u", bd.GAIN(2))
    netlist, alive = elaborate(bd), weakref.ref(bd)
    bd.set({"controller.k": 9})
    assert netlist.values["controller.k"] == netlist.top.children["controller"].settings["k"] == 7
    for frozen, name in (netlist, "nodes"), (netlist.top, "path"), (netlist.nodes["plant"], "clock"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(frozen, name, None)
    del bd
    gc.collect()
    assert alive() is None


def test_any_signal_can_become_an_input():
    closed = elaborate(loop())
    opened = closed.with_inputs({"controller.u": [[3.0], [5.0]]})

    def acceleration(netlist):
        model = Model(netlist, as_arrays(netlist.values))
        x, memory, _ = model.start()
        return model.flow(0.0, x, memory)[0]["plant"][1].ravel().tolist()

    assert acceleration(opened) == [3, 5]
    assert acceleration(opened.with_values({opened.inputs["controller.u"]: np.ones((2, 1))})) == [1, 1]
    assert acceleration(closed) == [-4, 0]  # −kp·H·p
    with pytest.raises(covey.ModelError, match=r"plant\.p cannot be an input"):
        closed.with_inputs({"plant.p": 0})


def test_modifiers_give_a_copy_and_leave_the_diagram_alone():
    bd = diagrams.formation()
    plant, network = bd["plant"], bd["controller.network"]
    changes = {
        "plant.m1": 9,
        "controller.network": None,
        "controller.k3": 5,
        "leader": blocks.ConstantLeader(),
    }
    twin = modified(bd, changes)
    assert twin["plant"].m1 == 9 and twin["controller"].k3 == 5 and twin["controller"].network is None
    assert bd["plant"] is plant and plant.m1 != 9 and bd["controller"].k3 == 380
    assert bd["controller.network"] is network and isinstance(bd["leader"], blocks.VanDerPolLeader)


def test_set_changes_the_blocks_that_the_user_holds():
    bd = loop(controller=(controller := blocks.ConsensusPD(4, 4)))
    bd.set({"controller.kp": 7})
    assert bd["controller"] is controller and controller.kp == 7


@pytest.mark.parametrize("flattened", [False, True])
def test_modifiers_leave_bdsims_blocks_alone(simulate, flattened):
    bd = plain()
    pid, hold = bd.PID(P=2, I=1, D=0, name="pid"), bd.ZOH(bd.clock(0.5), name="hold")
    bd.connect(bd.CONSTANT(1.0), pid[0])
    bd.connect(bd.CONSTANT(0.0), pid[1])
    bd.connect(pid, hold)
    bd.connect(hold, bd.NULL())
    if flattened:
        bd.compile(verbose=False)
    changes = {"pid.P": 5, "pid.I_limit": 0.25, "hold.x0": [3.0]}
    modified(bd, changes)
    assert (pid.parameters()["P"], pid.I_limit, hold.x0) == (2, None, [0])
    held = simulate(bd, 1, 0.25, params=changes, signals=["hold"])["hold"].values.ravel()
    assert abs(held) == pytest.approx([3, 3, 5.25, 5.25, 5.25], abs=1e-4)
    assert abs(simulate(bd, 1, 0.25, signals=["hold"])["hold"].values.ravel()[2]) == pytest.approx(
        2.5, abs=1e-4
    )


def test_an_analysis_replaces_a_delay_in_a_copy():
    netlist = elaborate(loop(actuator=diagrams.Delay(0.1)))
    nodes, values = dict(netlist.nodes), dict(netlist.values)
    assert "actuator.delayed_history" not in Approximation(netlist, netlist.nodes).netlist.nodes
    assert netlist.nodes == nodes and netlist.values.keys() == values.keys()


def test_a_length_that_happens_to_match_is_no_agent_axis():
    bd = loop(4, actuator=diagrams.Delay(0.1), coupling=diagrams.Network(loss=0.1))
    bd.CONSTANT(np.eye(4), name="matrix")
    bd.connect("controller.u", bd.GAIN(2, name="twice"))
    names = ["matrix", "actuator.delayed_history.window", "twice", "actuator.y", "coupling.losses.last"]
    run = covey.simulate(bd, 0.02, signals=names)
    assert [run[name].dims[1] for name in names[2:]] == ["agent", "agent", "edge"]
    assert all(run[name].shape[1] == 4 and run[name].dims[1] != "agent" for name in names[:2])
    assert elaborate(bd).axes("plant", "p", (4, 1)) == ("agent", "axis")


class Feedback(covey.FunctionBlock):
    inputs, outputs = {"u": "the state"}, {"y": "the feedback"}
    quantum = covey.parameter(3.0, "a gain")

    def observe(self, u):
        return -self.quantum * u


class Store(covey.ContinuousBlock):
    inputs = {"window": "the inflow"}
    outputs = states = {"x": "the content"}

    def initial(self):
        return 0.0

    def derivative(self, window):
        return window


def poles_with(feedback):
    bd = covey.Diagram()
    bd.add("store", Store(), window="feedback")
    bd.add("feedback", feedback, u="store")
    return analysis.poles(bd)


def test_names_do_not_change_the_poles():
    assert poles_with(Feedback()) == pytest.approx([-3])


def test_a_block_can_offer_its_own_slope():
    class Rounded(Feedback):
        def observe(self, u):
            return -jnp.round(3 * u)

        def linear_equivalent(self):
            return covey.Slope(-3.0)

    assert poles_with(Rounded()) == pytest.approx([-3])
