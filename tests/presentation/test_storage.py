import csv
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from made_up import NAMES, run_on, sweep_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat
from small import Decay, diagram

import covey

KEPT = Path(__file__).parents[1] / "reference" / "format-1.nc"
PAIR = covey.Graph([[0, 0], [1, 0]], [1, 0])


@pytest.fixture
def odd():
    run = run_on(covey.Graph(np.eye(len(NAMES), k=-1), np.eye(len(NAMES))[0], NAMES))
    return run.assign({name: run["leader_p"] * number for number, name in enumerate(NAMES)})


def test_a_run_loads_back_identical_and_opens_in_plain_xarray(tmp_path):
    run = covey.simulate(diagram(decay=Decay(rate=2)), T=1, seed=7)
    covey.save(run, tmp_path / "run.nc")
    xr.testing.assert_identical(covey.load(tmp_path / "run.nc"), run)
    plain = xr.load_dataset(tmp_path / "run.nc")
    xr.testing.assert_equal(plain, run)
    assert (plain.covey_format, plain.seed, plain.solver, plain.rtol) == (1, 7, "auto", 1e-6)
    assert json.loads(plain.parameters)["values"]["decay.rate"] == 2
    assert json.loads(plain.covey_versions)["numpy"] == np.__version__


def test_a_sweep_with_a_failed_run_loads_back_identical(tmp_path):
    starts = {NAMES[0]: 1, NAMES[2]: 2}
    runs = covey.sweep(
        diagram(decay=Decay()), 1, over={"decay.rate": [1, -2000], "decay.y0": starts}, seeds=[0, 1]
    )
    assert (runs["status"] != "ok").sum() == 4
    covey.save(runs, tmp_path / "runs.nc")
    xr.testing.assert_identical(covey.load(tmp_path / "runs.nc"), runs)


def test_odd_names_survive(odd, tmp_path):
    covey.save(odd, tmp_path / "Жζ $1.nc")
    xr.testing.assert_identical(covey.load(tmp_path / "Жζ $1.nc"), odd)


def test_a_file_of_format_1_opens_and_keeps_its_versions(tmp_path):
    """It holds simulate(diagrams.formation(), T=0.5, dt=0.1). Never write it anew."""
    run = covey.load(KEPT)
    assert dict(run["p"].sizes) == {"time": 6, "agent": 5, "axis": 2}
    assert_allclose(run["p"].sel(time=0, agent=3), [-1.1, 2])
    assert (run["u"].units, run.dt) == ("N·m", 0.1)
    assert len(covey.plots.graph(run).patches) == 8
    run.encoding["versions"]["jax"] = "0.0"
    covey.save(run, tmp_path / "again.nc")
    assert covey.load(tmp_path / "again.nc").encoding["versions"]["jax"] == "0.0"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_bytes(KEPT.read_bytes()[:-100]), "cut short"),
        (lambda path: path.write_text("time,p\n"), "no covey run"),
        (lambda path: path.touch(), "no covey run"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path), "no covey run"),
        (lambda path: xr.Dataset(attrs={"covey_format": 2}).to_netcdf(path), "format 2.*Update covey"),
    ],
)
def test_a_file_that_is_no_whole_run_is_refused(make, message, tmp_path):
    make(tmp_path / "run.nc")
    with pytest.raises(covey.ModelError, match=message):
        covey.load(tmp_path / "run.nc")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    covey.save(run := run_on(PAIR), tmp_path / "run.nc")
    with pytest.raises(covey.ModelError, match="cannot write"):
        covey.save(run.assign(odd=("axis", np.array([{}, len]))), tmp_path / "run.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]
    xr.testing.assert_identical(covey.load(tmp_path / "run.nc"), run)


def test_bad_arguments(tmp_path):
    with pytest.raises(covey.ModelError, match=r"cannot write .*absent.*No such file"):
        covey.save(run_on(PAIR), tmp_path / "absent" / "run.nc")
    with pytest.raises(covey.ModelError, match="expected a run"):
        covey.save("run.nc", run_on(PAIR))
    with pytest.raises(covey.ModelError, match="Known: p, e, leader_p"):
        covey.export(run_on(PAIR), tmp_path / "run.csv", ["q"])
    with pytest.raises(covey.ModelError, match=r"\.mat, \.csv"):
        covey.export(run_on(PAIR), tmp_path / "run.xlsx")


def test_matlab_gets_the_arrays_under_names_that_it_can_load(odd, tmp_path):
    covey.export(odd.assign({"end": odd["e"], "a.b": odd["e"], "a_b": odd["p"]}), tmp_path / "run.mat")
    found = loadmat(tmp_path / "run.mat", simplify_cells=True)
    about = found["covey"]["signals"]
    assert all(key.isascii() and key.isidentifier() and key[0] != "_" and key != "end" for key in about)
    keys = {entry["name"]: key for key, entry in about.items()}
    for name in ("p", "time", "agent", *NAMES):
        assert_array_equal(found[keys[name]], odd[name])
    assert_array_equal(found[keys["a_b"]], odd["p"])
    assert_array_equal(found[keys["a.b"]], odd["e"])
    assert (list(about["p"]["dims"]), found["covey"]["settings"]["seed"]) == (["time", "agent", "axis"], 3)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_a_row_per_run_and_time_with_all_digits(tmp_path):
    runs = sweep_of(run_on(PAIR), [1, 2]).assign(status=("seed", ["ok", "=bad"]))
    covey.export(runs, tmp_path / "runs.csv", ["p", "status"])
    rows = rows_of(tmp_path / "runs.csv")
    entries = [f"p[agent={agent} axis={axis}] (m)" for agent in (1, 2) for axis in (0, 1)]
    assert list(rows[0]) == ["seed", "time (s)", *entries, "status"]
    assert_array_equal(
        [[float(row[entry]) for entry in entries] for row in rows], runs["p"].values.reshape(-1, 4)
    )
    assert (rows[-1]["seed"], rows[-1]["time (s)"], rows[-1]["status"]) == ("1", "2.0", "'=bad")


def test_csv_names_are_no_formulas(odd, tmp_path):
    covey.export(odd, tmp_path / "run.csv")
    heads = list(rows_of(tmp_path / "run.csv")[0])
    assert {"'=1+1[axis=0] (m)", '<b> & "c"[axis=1] (m)', "p[agent=Жζ axis=0] (m)"} <= set(heads)


def test_csv_of_a_sweep_of_metrics(tmp_path):
    runs = xr.Dataset(
        {"cost": (("k", "seed"), [[1.0, 2], [3, 4]]), "status": (("k", "seed"), [["ok"] * 2] * 2)}
    )
    covey.export(runs.assign_coords(k=[5, 6], m=("k", [7, 8])), tmp_path / "runs.csv")
    assert rows_of(tmp_path / "runs.csv")[2] == {
        "k": "6",
        "seed": "0",
        "m": "8",
        "cost": "3.0",
        "status": "ok",
    }


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    run = run_on(covey.Graph([[0]], [1]))
    with pytest.raises(covey.ModelError, match="boolean"):
        covey.save(run.assign_attrs(tuned=True), tmp_path / "run.nc")
    with pytest.raises(covey.ModelError, match="at least one signal"):
        covey.export(run, tmp_path / "run.csv", [])
    assert not list(tmp_path.iterdir())


def test_a_variable_too_large_for_matlab_is_refused(tmp_path):
    run = xr.Dataset({"p": ("time", np.broadcast_to(0.0, 2**28))})
    with pytest.raises(covey.ModelError, match=r"p takes 2.0 GiB.*covey.save"):
        covey.export(run, tmp_path / "run.mat")
    assert list(tmp_path.iterdir()) == []
