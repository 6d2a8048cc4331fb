import csv

import numpy as np
import pytest
from made_up import NAMES
from numpy.testing import assert_allclose
from small import Decay, diagram

import covey
from covey import blocks, diagrams
from covey.results.tables import Table

TABLE = Table({"PD": {"error": 0.000123456, "peak": 1481.6}, "中文": {"error": 2, "note": "slow"}}, "name")
ODD = Table({name: {"ζ": -1.5} for name in NAMES})


def test_text():
    assert TABLE.text().splitlines() == [
        "name     error  peak  note",
        "----  --------  ----  ----",
        "PD    0.000123  1482",
        "中文         2        slow",
    ]


def test_several_runs_show_as_median_and_spread():
    cells = {"a": np.arange(11), "b": [1, 2, np.inf], "c": [1, 1, np.nan], "d": [np.nan] * 2}
    _, row = csv.reader(Table({"x": cells}).csv().splitlines())
    assert row[1:] == ["5 (1 to 9)", "2 (1 to inf)", "1 (1 to 1), 1 failed", "failed"]


def test_names_stay_text_in_latex():
    assert [line.partition(" & ")[0].strip() for line in ODD.latex().splitlines()[4:-2]] == [
        r"\$a\_1\$ 5\%",
        r"\textless{}b\textgreater{} \& \texttt{\char34}c\texttt{\char34}",
        "=1+1",
        r"\_it's",
        r"Ж$\zeta$",
        r"a/b\textbar{}c\textbackslash{}d",
    ]


def test_names_stay_text_in_markdown_and_csv(tmp_path):
    names = [line[2:].partition(" | ")[0].strip() for line in ODD.markdown().splitlines()[2:]]
    assert names == [r"\$a\_1\$ 5%", r'\<b\> \& "c"', "=1+1", r"\_it's", "Жζ", r"a/b\|c\\d"]
    ODD.save(tmp_path / "table.csv")
    rows = list(csv.reader((tmp_path / "table.csv").read_text("utf-8").splitlines()))
    assert rows[1:] == [["'=1+1" if name == "=1+1" else name, "-1.5"] for name in NAMES]


@pytest.mark.parametrize("seeds", [None, range(2)])
def test_compare_gives_each_blocks_metrics_and_survives_one_that_diverges(seeds):
    bd = diagram(decay=Decay(rate=5))
    rates = {"slow": Decay(1), "unstable": Decay(-2000), "fast": Decay(2)}
    last = {"end": lambda run: run["decay"].values[-1]}
    found = covey.compare(bd, rates, T=1, path="decay", metrics=last, seeds=seeds)
    ends = [np.mean(row["end"]) for row in found.rows.values()]
    assert_allclose(ends, [np.exp(-1), np.nan, np.exp(-2)], rtol=1e-4)
    assert "failed" in found.text().splitlines()[3]
    assert_allclose(found.plot().lines[2].get_ydata(), np.exp(-2 * np.linspace(0, 1, 101)), rtol=1e-4)
    assert bd["decay"].rate == 5


def test_compare_has_usual_metrics_for_each_kind_of_loop():
    pd = covey.compare(diagrams.formation(), {"PD": blocks.ConsensusPD(1500, 380)}, T=0.3)
    e = pd.runs["PD"]["e"].values
    assert pd.rows["PD"]["mean AFE, last third"] == pytest.approx(np.abs(e[20:]).sum(axis=(1, 2)).mean() / 10)
    assert [ax.get_ylabel()[:3] for ax in pd.plot()] == ["ACI", "AFE"]
    gain = covey.compare(diagrams.switching_consensus(), {"K": blocks.ConsensusGain([2, 1])}, T=1)
    assert gain.columns[:3] == ["consensus time (s), state 1", "consensus time (s), state 2", "input energy"]
    other = covey.compare(diagram(decay=Decay()), {"still": Decay(0, 3)}, T=1, path="decay")
    assert other.rows == {"still": {"RMS decay": pytest.approx(3)}}


def test_compare_checks_every_controller_before_it_runs_one(monkeypatch):
    monkeypatch.setattr("covey.studies.comparison.simulate", pytest.fail)
    with pytest.raises(covey.ModelError, match=r"^three: controller\b.*kp"):
        covey.compare(
            diagrams.formation(),
            {"good": blocks.ConsensusPD(1, 1), "three": blocks.ConsensusPD([1, 2, 3], 1)},
            1,
        )
    with pytest.raises(covey.ModelError, match="a dict of blocks"):
        covey.compare(diagrams.formation(), [blocks.ConsensusPD(1, 1)], 1)


def test_compare_checks_its_metrics_and_reads_an_iterator_for_every_run():
    bd, rates = diagram(decay=Decay()), {"slow": Decay(1), "fast": Decay(2)}
    with pytest.raises(covey.ModelError, match="dict of functions"):
        covey.compare(bd, rates, 1, path="decay", metrics=[np.max])
    found = covey.compare(bd, rates, 1, path="decay", seeds=iter([4, 5]), signals=iter(["decay"]))
    assert [run["decay"].sizes["seed"] for run in found.runs.values()] == [2, 2]
