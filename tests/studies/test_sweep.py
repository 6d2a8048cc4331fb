import json
import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from small import Decay, Draw, diagram

import covey
from covey import blocks, diagrams
from covey.results.files import writing


def noisy():
    return diagram(
        0.1, noise=Draw(), gain=(blocks.TeamGain(), {"u": "noise"}), plant=(Decay(), {"u": "gain"})
    )


GRID = {"over": {"plant.rate": [1, 2, 3], "gain.K": [0.0, 0.5]}, "seeds": range(3, 6)}


@pytest.mark.parametrize(("workers", "chunk"), [(1, 1), (2, 4), (3, None)])
def test_each_run_equals_a_single_run_whatever_the_chunks_and_workers(workers, chunk):
    runs = covey.sweep(noisy(), 1, 0.1, **GRID, workers=workers, chunk=chunk)
    assert runs["plant"].dims == ("plant.rate", "gain.K", "seed", "time")
    assert (runs["status"] == "ok").all()
    for rate, K, seed in [(1, 0.5, 3), (3, 0.5, 5), (2, 0.0, 4)]:
        single = covey.simulate(noisy(), 1, 0.1, params={"plant.rate": rate, "gain.K": K}, seed=seed)
        assert_array_equal(
            runs["plant"].sel({"plant.rate": rate, "gain.K": K, "seed": seed}), single["plant"]
        )


def test_paired_lists_and_metrics_only():
    metrics = {"last": lambda run: run["a"][-1], "ends": lambda run: run["a"].values[[0, -1]]}
    runs = covey.sweep(
        diagram(a=Decay()), 1, paired={"a.rate": [1, 2], "a.y0": np.array([3, 4])}, metrics=metrics
    )
    assert set(runs) == {"last", "ends", "status"}
    assert_allclose(runs["last"], [3 / np.e, 4 / np.e**2], rtol=1e-5)
    assert list(runs["a.y0"]) == [3, 4] == list(runs["ends"][:, 0])


def test_alternative_blocks_leave_the_diagram_as_it_was():
    bd = noisy()
    runs = covey.sweep(
        bd, 1, 0.1, over={"gain": [blocks.TeamGain(2), blocks.DeadZone(2)]}, signals=["gain.y", "noise"]
    )
    assert_array_equal(runs["gain.y"].sel(gain="TeamGain"), 2 * runs["noise"][0])
    assert (runs["gain.y"].sel(gain="DeadZone") == 0).all()
    assert bd["gain"].K == 1


def test_a_diverging_run_is_marked_and_spoils_no_other():
    bd, last = diagram(a=Decay()), {"last": lambda run: run["a"][-1]}
    runs = covey.sweep(bd, 1, over={"a.rate": [1, -1000, 2]}, metrics=last, signals=["a"], chunk=3)
    assert ["diverged at t = 0.23" in status for status in runs["status"].values] == [False, True, False]
    assert_allclose(runs["last"], [np.exp(-1), np.nan, np.exp(-2)], rtol=1e-5)
    assert_array_equal(np.isfinite(runs["a"][1]), runs.time < 0.235)


def test_blocks_may_be_named_like_a_sweeps_own_variables():
    runs = covey.sweep(diagram(status=Decay(y0=2), run=Decay(y0=3), seed=Decay(y0=4)), 1, seeds=[0])
    assert [runs[f"{name}.signal"][0, 0] for name in ("status", "run", "seed")] == [2, 3, 4]


def test_a_table_gives_paired_lists():
    runs = covey.sweep(diagram(a=Decay()), 1, paired=pd.DataFrame({"a.rate": [1, 2], "a.y0": [3, 4]}))
    assert_allclose(runs["a"][:, -1], [3 / np.e, 4 / np.e**2], rtol=1e-5)


def test_a_metric_that_fails_spoils_no_other_run_unless_it_fails_on_the_first():
    metrics = {"half": lambda run: run.time[run["a"] < 0.5][0], "start": lambda run: run["a"][0]}
    runs = covey.sweep(diagram(a=Decay()), 1, over={"a.rate": [1, 0.1, 2]}, metrics=metrics)
    assert_allclose(runs["half"], [0.7, np.nan, 0.35])
    assert_array_equal(runs["start"], 1)
    assert ["'half' failed: IndexError" in status for status in runs["status"].values] == [False, True, False]
    with pytest.raises(IndexError):
        covey.sweep(diagram(a=Decay()), 1, over={"a.rate": [0.1, 1]}, metrics=metrics)


def test_a_metric_is_nan_where_it_gives_nothing():
    metrics = {"ends": lambda run: run["a"][[0, -1]] if run["a"][-1] < 0.5 else None, "none": lambda _: None}
    runs = covey.sweep(diagram(a=Decay()), 1, over={"a.rate": [0.1, 1]}, metrics=metrics)
    assert_allclose(runs["ends"], [[np.nan, np.nan], [1, 1 / np.e]], rtol=1e-5)
    assert_array_equal(runs["none"], [np.nan, np.nan])


def test_on_bdsims_engine_a_sweep_warns_once_and_marks_a_run_that_cannot_start():
    bd = diagram(a=Decay(rate=0))
    bd.add("root", bd.FUNCTION(lambda u: math.sqrt(float(np.squeeze(u)))))
    bd.connect("a", "root")
    with pytest.warns(covey.SlowEngineWarning) as warned:
        runs = covey.sweep(bd, 0.1, over={"a.y0": [1, -1, 4]}, signals=["root"])
    assert len(warned) == 1
    assert_allclose(runs["root"][:, -1], [1, np.nan, 2])
    assert runs["status"][1].item().startswith("refused: root")


def test_a_slow_run_is_given_up():
    runs = covey.sweep(diagram(a=Decay()), 1e5, 1e4, over={"a.rate": [1]}, max_step=1e-5, timeout=0.01)
    assert runs["status"].item().startswith("timed out")


def test_a_killed_study_carries_on_from_its_store(tmp_path):
    whole = covey.sweep(noisy(), 1, 0.1, **GRID, store=tmp_path, chunk=4)
    files = sorted(tmp_path.glob("runs-*.nc"))
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:500])
    kept = [path.stat().st_mtime_ns for path in files[2:]]
    xr.testing.assert_identical(covey.sweep(noisy(), 1, 0.1, **GRID, store=tmp_path, chunk=7), whole)
    assert [path.stat().st_mtime_ns for path in files[2:]] == kept


def test_a_store_holds_any_metric_that_a_sweep_can(tmp_path):
    metrics = {
        "m/s": lambda run: run["a"].values[:2],
        "bins": lambda run: run["a"].groupby_bins("time", [-1, 0.5, 1]).max(),
        "noted": lambda run: run["a"][0].assign_attrs(units="seconds", scale_factor=2.0, source=None),
    }
    for _ in "written", "read":
        runs = covey.sweep(diagram(a=Decay()), 1, 1, over={"a.y0": [1, 3]}, metrics=metrics, store=tmp_path)
        assert_allclose(runs["m/s"], [[1, 1 / np.e], [3, 3 / np.e]], rtol=1e-5)
        assert_array_equal(runs["bins"].sel(time_bins="(-1.0, 0.5]"), [1, 3])
        assert_array_equal(runs["noted"], [1, 3])


@pytest.mark.parametrize(
    "change",
    [
        {"T": 2},
        {"seeds": range(4, 7)},
        {"over": {"plant.rate": [1, 2, 4], "gain.K": [0.0, 0.5]}},
        {"params": {"plant.y0": 2}},
        {"metrics": {"m": lambda run: run["plant"][-2]}},
    ],
)
def test_the_store_of_another_study_is_refused(tmp_path, change):
    call = {"T": 1, "dt": 0.1, "store": tmp_path, "metrics": {"m": lambda run: run["plant"][-1]}, **GRID}
    covey.sweep(noisy(), **call)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(covey.ModelError, match="holds a different study"):
        covey.sweep(noisy(), **call | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_with_other_files_is_refused_but_not_one_with_a_draft_that_a_kill_has_left(tmp_path):
    (other := tmp_path / ".settings.json").write_text("{}")
    with pytest.raises(covey.ModelError, match="no covey study"):
        covey.sweep(noisy(), 1, 0.1, seeds=[0], store=tmp_path)
    assert list(tmp_path.iterdir()) == [other]
    with writing(tmp_path / "study.json") as draft:
        name = draft.name
    (tmp_path / "study.json").unlink()
    other.rename(tmp_path / name)
    assert covey.sweep(noisy(), 1, 0.1, seeds=[0], store=tmp_path)["status"].item() == "ok"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"over": {"plant.rat": [1]}}, "Did you mean 'rate'"),
        ({"over": {"plant.rate": [1, np.nan]}}, "plant.rate: expected finite"),
        ({"over": {"plant.rate": 1}}, "expected a list"),
        ({"paired": {"plant.rate": [1, 2], "gain.K": [1]}}, "equal length"),
        ({"paired": [{"plant.rate": 1}]}, "paired: expected a dict of lists"),
        ({"metrics": np.mean}, "metrics: expected a dict of functions"),
        ({"metrics": {"spectrum": lambda run: np.fft.rfft(run["plant"])}}, "expected real numbers"),
        ({"metrics": {"run": lambda run: 1}}, "'run' is taken"),
        ({"memory": "2 GB"}, "in bytes"),
        ({"timeout": 0}, "timeout: expected above 0"),
        ({"seeds": 10}, r"range\(10\)"),
        ({"seeds": range(-1, 5)}, "at least 0"),
        ({"seeds": range(10**13)}, r"seeds needs [\d,.]+ GiB"),
        ({"seeds": range(10**4), "dt": 1e-7}, r"needs [\d,.]+ GiB.*metrics="),
    ],
)
def test_bad_studies_are_refused_at_once(arguments, message):
    with pytest.raises(covey.ModelError, match=message):
        covey.sweep(noisy(), 1, **arguments)


def test_a_saved_sweep_holds_the_values_that_it_swept(tmp_path):
    over = {"plant.y0": [[1.25, 2], np.array([2.75, 3])], "plant.rate": {"slow": 0.5, None: 4}}
    paired = {"gain": [blocks.TeamGain(2), blocks.TeamGain(3)]}
    covey.save(covey.sweep(noisy(), 0.1, 0.1, over=over, paired=paired), tmp_path / "runs.nc")
    swept = json.loads(covey.load(tmp_path / "runs.nc").attrs["swept"])
    assert swept["plant.y0"] == {"0": [1.25, 2], "1": [2.75, 3]}
    assert swept["plant.rate"] == {"slow": 0.5, "None": 4}
    assert swept["gain"]["1"] == {"block": "TeamGain", "values": {"K": 3, "clock": None}}


@pytest.mark.parametrize("seeds", [2, 130], ids=["one by one", "in batches"])
def test_metrics_see_the_signals_that_are_not_kept(seeds):
    bd = diagram(0.1, a=Draw(), b=(blocks.TeamGain(3), {"u": "a"}))
    runs = covey.sweep(
        bd, 1, 0.1, seeds=range(seeds), metrics={"a": lambda run: run["a"].max()}, signals=["b"]
    )
    assert set(runs) == {"a", "b", "status"}
    assert_allclose(3 * runs["a"], runs["b"].max("time").squeeze())


@pytest.mark.parametrize("chunk", [None, 50])
def test_many_seeds_of_a_sampled_loop_run_in_batches_and_equal_single_runs(chunk):
    bd = diagrams.switching_consensus(controller=blocks.ConsensusGain([2, 1]))
    runs = covey.sweep(bd, 2, seeds=range(130), chunk=chunk)
    for seed in (0, 49, 50, 129):
        single = covey.simulate(bd, 2, seed=seed)
        xr.testing.assert_allclose(runs[list(single)].sel(seed=seed, drop=True), single, rtol=0, atol=1e-13)


class Unlucky(covey.SampledBlock):
    inputs, outputs, states = {"u": "a draw"}, {"y": "zero"}, {"y": "zero, or NaN after a draw below 0.002"}

    def initial(self):
        return 0.0

    def update(self, y, u):
        return y + 0 * jnp.log(u - 0.002)


def test_a_seed_that_fails_in_a_lane_spoils_no_other():
    draws = covey.sweep(diagram(0.1, a=Draw()), 1, 0.1, seeds=range(130))["a"]
    runs = covey.sweep(diagram(0.1, a=Draw(), b=(Unlucky(), {"u": "a"})), 1, 0.1, seeds=range(130))
    assert_array_equal(runs["status"] != "ok", unlucky := (draws < 0.002).any("time"))
    assert unlucky.any()
    assert_array_equal(runs["a"][~unlucky], draws[~unlucky])
