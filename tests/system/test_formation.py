import bdsim
import numpy as np
import paper
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import covey
from covey import blocks, diagrams, metrics


@pytest.mark.parametrize("dt", [0.01, 0.1])
@pytest.mark.parametrize(("scenario", "T"), [("paper", 30), ("fast_learning", 2), ("ring_40", 2)])
def test_reference_snapshots(scenario, T, dt):
    errors = paper.snapshot_errors(covey.simulate(paper.SCENARIOS[scenario](), T, dt), scenario)
    assert errors.keys() == paper.REFERENCE["tolerance"].keys()
    assert max(errors.values()) < 1, errors


def test_reference_metrics():
    run, expected = covey.simulate(paper.paper(), T=30), paper.REFERENCE["paper"]
    assert metrics.afe(run).sel(time=slice(20, 30)).mean() == pytest.approx(
        expected["mean_afe_20_to_30"], rel=0.01
    )
    assert metrics.aci(run).sel(time=slice(5, 30)).mean() == pytest.approx(
        expected["mean_aci_5_to_30"], rel=0.01
    )
    assert metrics.peak_input(run) == pytest.approx(expected["peak_u"], rel=0.01)


def test_the_dataset_has_the_documented_signals_and_no_weights():
    run = covey.simulate(paper.paper(), T=0.1)
    team = dict.fromkeys(
        ["p", "v", "u", "u_energy", "u_peak", "w", "e", "delta", "zeta"], ("time", "agent", "axis")
    )
    leader = dict.fromkeys(["leader_p", "leader_v"], ("time", "axis"))
    others = {"kappa": ("time", "agent"), "weight_norms": ("time", "agent", "layer")}
    assert {name: run[name].dims for name in run} == team | leader | others
    assert list(run.agent) == [1, 2, 3, 4, 5]


def test_bdsims_engine_gives_the_same_dataset():
    record = ["controller.network.W"]
    ours, theirs = (
        covey.simulate(paper.paper(), 0.1, engine=e, record=record) for e in ("compiled", "bdsim")
    )
    assert max(paper.snapshot_errors(theirs, "paper").values()) < 1
    tallies = ["u_energy", "u_peak"]
    xr.testing.assert_allclose(ours.drop_vars(tallies), theirs.drop_vars(tallies), rtol=2e-4, atol=2e-3)
    assert_allclose(ours["u_energy"], theirs["u_energy"], rtol=0.01)
    assert_allclose(ours["u_peak"].max("time"), theirs["u_peak"].max("time"), rtol=0.01)


def test_a_plain_bdsim_run_meets_the_reference():
    bd = paper.paper()
    sim = bdsim.BDSim(load=False, sysargs=False, quiet=True, progress=False, graphics=False)
    out = sim.run(bd, T=0.1, dt=0.1, rtol=1e-8, atol=1e-10, watch=[bd["state"].p, bd["controller"].u])
    p, u = out[".ywatch"]
    assert_allclose(p[-1], paper.REFERENCE["paper"]["at"]["0.1"]["p"], atol=1e-7)
    assert_allclose(u[0], 0, atol=1e-11)


def test_u_starts_at_zero_however_the_starts_change(simulate):
    moved = {"plant.p0": np.ones((5, 2)), "plant.v0": [1, -2], "leader.p0": [0, 3], "controller.k3": 500}
    assert_allclose(simulate(paper.paper(), 0.002, 0.001, params=moved)["u"][0], 0, atol=1e-10)


def test_a_modifier_equals_building_that_way():
    params = {
        "controller.k2": 40,
        "controller.k3": 500,
        "controller.alpha": 1,
        "plant.m1": 2,
        "offsets": np.eye(5, 2),
    }
    built = diagrams.formation(
        offsets=np.eye(5, 2),
        plant=blocks.TwoLinkArm(m1=2),
        controller=diagrams.NeuralRise(k2=40, k3=500, alpha=1),
    )
    xr.testing.assert_identical(
        covey.simulate(diagrams.formation(), 1, params=params), covey.simulate(built, 1)
    )


@pytest.mark.parametrize(
    ("path", "block", "controller"),
    [
        ("controller", blocks.ConsensusPD(kp=1500, kd=380), blocks.ConsensusPD(1500, 380)),
        ("controller.network", None, diagrams.NeuralRise(network=None)),
        (
            "controller.network",
            blocks.ThreeLayerNetwork(hidden=(3, 4)),
            diagrams.NeuralRise(network=blocks.ThreeLayerNetwork(hidden=(3, 4))),
        ),
    ],
)
def test_replace_equals_building_that_way(path, block, controller):
    replaced = covey.simulate(diagrams.formation().replace(path, block), 1)
    xr.testing.assert_identical(replaced, covey.simulate(diagrams.formation(controller=controller), 1))
    assert ("weight_norms" in replaced) == isinstance(block, blocks.ThreeLayerNetwork)


def test_all_zero_weights_learn():
    run = covey.simulate(
        paper.paper(), 1, params={"controller.weights": [0 * w for w in paper.patterned_weights(5, 1)]}
    )
    assert (run["weight_norms"][0] == 0).all()
    assert (run["weight_norms"][-1] > 0).all()


class PointMass(covey.PlantBlock):
    def acceleration(self, p, v, u, w):
        return u + w


@pytest.mark.parametrize(("agents", "axes"), [(1, 1), (3, 3)])
def test_any_number_of_agents_and_axes(agents, axes):
    offsets = np.arange(agents * axes).reshape(agents, axes)
    graph = covey.Graph(np.eye(agents, k=-1), np.eye(agents)[0], labels="abc"[:agents])
    run = covey.simulate(diagrams.formation(graph, offsets, PointMass()), T=5)
    assert_allclose((run["p"] - run["leader_p"])[-1], offsets, atol=1e-3)
    assert run["kappa"].dims == ("time", "agent")
    assert list(run.agent) == list("abc"[:agents])
