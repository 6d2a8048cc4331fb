"""Sweeps whose runs differ in their labels, lengths or types."""

import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from small import Decay, diagram

import covey
from covey import blocks, diagrams, metrics
from covey.results.stack import Stack


def near_leader(run):
    return metrics.consensus_time(run, tolerance=0.5)


def team():
    return diagrams.formation(plant=blocks.DoubleIntegrator(), controller=blocks.ConsensusPD(kp=40, kd=20))


@pytest.mark.parametrize("chunk", [1, 2, 3])
def test_teams_of_several_sizes(chunk, tmp_path):
    graphs = {n: covey.Graph.ring(n, pinning={1: 1}) for n in (3, 5)} | {0: covey.Graph.path(3, {1: 1})}
    runs, again = (
        covey.sweep(team(), 0.1, over={"graph": graphs}, chunk=chunk, store=tmp_path) for _ in "12"
    )
    xr.testing.assert_identical(runs, again)
    for label, graph in graphs.items():
        single = covey.simulate(team(), 0.1, params={"graph": graph})
        xr.testing.assert_identical(
            runs["p"].sel(graph=label, drop=True), single["p"].reindex(agent=np.arange(1, 6))
        )


@pytest.mark.parametrize(
    "metric", [metrics.afe, metrics.aci, metrics.peak_input, metrics.input_energy, near_leader]
)
def test_a_small_team_keeps_its_metrics_beside_a_large_one(metric):
    graphs = {n: covey.Graph.ring(n, pinning={1: 1}) for n in (3, 5)}
    over = {"graph": graphs, "controller.kp": [40, -1e6]}
    runs = covey.sweep(team(), 5, over=over, record=["error"])
    for n, graph in graphs.items():
        single = covey.simulate(team(), 5, params={"graph": graph}, record=["error"])
        sound, diverged = metric(runs).sel(graph=n)
        assert_allclose(sound, metric(single), rtol=1e-12)
        assert np.isfinite(sound).all()
        assert not np.isfinite(diverged).all()


def test_a_result_notes_only_what_holds_for_all_of_its_runs():
    over = {
        "graph": [covey.Graph.ring(3, {1: 1}), covey.Graph.path(3, {1: 1})],
        "plant": [blocks.DoubleIntegrator(), blocks.TwoLinkArm()],
        "controller.kp": [40, 50],
    }
    runs = covey.sweep(team(), 0.1, over=over)
    noted = json.loads(runs.attrs["parameters"])
    assert noted["values"]["controller.kd"] == 20
    assert not [path for path in noted["values"] | noted["blocks"] if path.startswith(tuple(over))]
    assert "units" not in runs["p"].attrs
    assert covey.sweep(team(), 0.1, over={"controller.kp": [40, 50]})["p"].attrs["units"] == "m"


def test_the_largest_team_decides_whether_the_result_fits():
    over = {"graph": [covey.Graph.ring(n, pinning={1: 1}) for n in (3, 10_000)]}
    with pytest.raises(covey.ModelError, match="these 200,000 runs needs"):
        covey.sweep(team(), 0.1, over=over, seeds=range(100_000))


@pytest.mark.parametrize("chunk", [1, 2, 3])
def test_metrics_whose_labels_and_lengths_depend_on_the_run(chunk):
    own = {
        "first below": lambda run: run["a"][run["a"] < 0.5][:1],
        "above": lambda run: run["a"].values[run["a"] > 0.5],
    }
    runs = covey.sweep(diagram(a=Decay()), 1, 0.25, over={"a.rate": [2, 1, 4]}, metrics=own, chunk=chunk)
    e, nan = np.exp, np.nan
    assert_array_equal(runs["time"], [0.25, 0.5, 0.75])
    assert_allclose(
        runs["first below"], [[nan, e(-1), nan], [nan, nan, e(-0.75)], [e(-1), nan, nan]], rtol=1e-4
    )
    assert_allclose(runs["above"], [[1, e(-0.5), nan], [1, e(-0.25), e(-0.5)], [1, nan, nan]], rtol=1e-4)


def test_whole_numbers_give_way_to_real_ones():
    stack = Stack(2)
    for run, value in enumerate([1, 2.5]):
        stack.insert(range(run, run + 1), xr.Dataset({"y": ("run", [value])}))
    assert_array_equal(stack.dataset()["y"], [1, 2.5])


def test_runs_that_were_written_in_place_are_matched_by_label_too():
    stack = Stack(2)
    for run, agents in enumerate(["ab", "ba"]):
        (room := stack.room("y", [run], (2,)))[:] = 1, 2
        stack.insert(range(run, run + 1), xr.Dataset({"y": (("run", "agent"), room)}, {"agent": [*agents]}))
    assert_array_equal(stack.dataset()["y"].sel(agent="a"), [1, 2])


@pytest.mark.parametrize("chunk", [1, 2])
def test_a_metric_with_other_dimensions_is_refused(chunk):
    own = {"m": lambda run: run["a"] if run["a"][-1] < 0.2 else 0}
    with pytest.raises(covey.ModelError, match="m has the dimensions"):
        covey.sweep(diagram(a=Decay()), 1, over={"a.rate": [1, 2]}, metrics=own, chunk=chunk)
