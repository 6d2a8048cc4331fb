"""A sweep's store, opened by `load` and met by another version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from small import Decay, diagram

import covey
from covey import blocks, diagrams
from covey.engine import cache

FORMAT_1 = Path(__file__).parents[1] / "reference" / "format-1-store"  # covey 0.1 wrote it, for `study`
RATES, STARTS = [1, 2], [1, 3, 5]
LAST = np.outer(np.exp(-np.array(RATES)), STARTS)


def study(store):
    over, metrics = {"a.rate": RATES, "a.y0": STARTS}, {"last": lambda run: run["a"][-1]}
    return covey.sweep(
        diagram(a=Decay()), 1, 0.5, over=over, metrics=metrics, signals=["a"], store=store, chunk=2
    )


def test_a_finished_store_opens_as_the_sweeps_result(tmp_path):
    xr.testing.assert_identical(study(tmp_path), covey.load(tmp_path))


@pytest.mark.parametrize(
    "grid",
    [
        {},
        {"paired": {"graph": [covey.Graph.path(n, {1: 1}) for n in (2, 3)]}, "seeds": [4, 2]},
        {"over": {"controller": {"P": blocks.ConsensusPD(1, 0), "PD": blocks.ConsensusPD(2, 1)}}},
    ],
    ids=["one run", "unlike teams", "blocks"],
)
def test_a_store_keeps_the_grid_of_any_sweep(grid, tmp_path):
    bd = diagrams.formation(
        covey.Graph.path(3, {1: 1}), None, blocks.DoubleIntegrator(), blocks.ConsensusPD(1, 1)
    )
    xr.testing.assert_identical(covey.sweep(bd, 1, 1, **grid, store=tmp_path), covey.load(tmp_path))


def test_an_unfinished_store_opens_with_the_runs_that_it_has(tmp_path):
    study(tmp_path)
    (tmp_path / "runs-4-6.nc").unlink()
    (tmp_path / "runs-0-2.nc").write_bytes(b"damaged")
    runs = covey.load(tmp_path)
    assert_allclose(runs["last"], np.where([[0, 0, 1], [1, 0, 0]], LAST, np.nan), rtol=1e-5)
    statuses = runs["status"].values.ravel().tolist()
    assert "damaged" in statuses[0] and statuses[2:] == ["ok", "ok", "not run", "not run"]
    for path in tmp_path.glob("runs-*"):
        path.unlink()
    assert (covey.load(tmp_path)["status"] == "not run").all()


def test_a_store_of_format_1_opens_with_its_runs_by_number(tmp_path):
    runs = covey.load(FORMAT_1)
    assert runs["a"].dims == ("run", "time") and (runs["status"] == "ok").all()
    assert_allclose(runs["last"], LAST.ravel(), rtol=1e-5)
    assert_allclose(runs["a"].sel(run=4), 3 * np.exp(-2 * runs["time"]), rtol=1e-5)
    assert runs.encoding["versions"]["covey"] == "0.1.0"
    shutil.copytree(FORMAT_1, tmp_path / "part", ignore=shutil.ignore_patterns("runs-0-2.nc"))
    assert covey.load(tmp_path / "part")["status"].values.tolist() == 2 * ["not run"] + 4 * ["ok"]


@pytest.mark.parametrize("writer", ["format 1", "other source"])
def test_the_store_of_another_version_is_not_mixed_in(writer, tmp_path, monkeypatch):
    if writer == "format 1":
        shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    else:
        study(tmp_path)
        monkeypatch.setattr(cache, "source_digest", lambda: "another")
    (tmp_path / "runs-2-4.nc").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(covey.ModelError, match=r"another version of covey.*covey\.load\("):
        study(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_that_is_no_store_or_a_newer_one_is_refused(tmp_path):
    with pytest.raises(covey.ModelError, match="no sweep's store"):
        covey.load(tmp_path)
    (tmp_path / "study.json").write_text(json.dumps({"format": 99, "study": ""}))
    with pytest.raises(covey.ModelError, match=r"format 99.*Update covey"):
        covey.load(tmp_path)


def test_a_run_that_timed_out_is_shown_by_load_and_made_again_on_resuming(tmp_path):
    call = {"over": {"a.rate": [1e-5, 2e-5]}, "max_step": 1, "store": tmp_path, "chunk": 2}
    covey.sweep(diagram(a=Decay()), 1e5, 1e5, **call, timeout=1e-9)
    assert covey.load(tmp_path)["status"].str.startswith("timed out").all()
    assert_allclose(
        covey.sweep(diagram(a=Decay()), 1e5, 1e5, **call)["a"][:, -1], np.exp([-1, -2]), rtol=1e-5
    )
