import csv
import json
import subprocess
import sys
from pathlib import Path

import paper
import pytest

import covey
from covey.scripts import formation
from covey.scripts.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls(monkeypatch):
    """Stands in for the reproduction, to test what happens around it."""
    found = []

    def reproduce(folder, **options):
        found.append(options)
        (folder / "result").write_text(str(len(found)))

    monkeypatch.setattr(formation, "reproduce", reproduce)
    return found


def test_formation_prints_the_check_and_the_metrics_and_writes_the_figures(capsys):
    assert main(["formation"]) == 0
    out, folder = capsys.readouterr().out, Path("results", "formation-1")
    assert 0 < out.index("k2") < out.index("mean AFE, 20 to 30 s") < out.index(str(folder))
    assert sorted(path.name[:5] for path in folder.glob("*.png")) == [f"fig{n:02}" for n in range(1, 12)]
    _, ours, *others = csv.reader((folder / "metrics.csv").read_text("utf-8").splitlines())
    expected = [paper.REFERENCE["paper"][key] for key in ("mean_afe_20_to_30", "mean_aci_5_to_30", "peak_u")]
    assert list(map(float, ours[1:])) == pytest.approx(expected, rel=0.01)
    assert [row[0] for row in others] == ["NN-RISE without network", "RBF adaptive", "cooperative adaptive"]


def test_formation_takes_its_options():
    assert (
        main(
            [
                "formation",
                "--duration",
                "0.01",
                "--k3",
                "500",
                "--seed",
                "4",
                "--out",
                "a/b",
                "--format",
                "svg",
            ]
        )
        == 0
    )
    run = covey.load("a/b/run.nc")
    assert (run.sizes["time"], run.seed, json.loads(run.parameters)["values"]["controller.k3"]) == (2, 4, 500)
    assert len(list(Path("a/b").glob("*.svg"))) == 11


def test_earlier_results_are_overwritten_only_when_asked(calls, capsys):
    assert [main(["formation"]) for _ in range(2)] == [0, 0]
    assert main(["formation", "--out", "results/formation-1"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert [Path(f"results/formation-{n}/result").read_text() for n in (1, 2)] == ["1", "2"]
    assert main(["formation", "--out", "results/formation-1", "--overwrite"]) == 0
    assert Path("results/formation-1/result").read_text() == "3"


@pytest.mark.parametrize("out", [["--out", "results"], ["--out", "results/inside"], []])
def test_the_folder_is_checked_before_the_simulation(out, calls, capsys):
    Path("results").touch()
    assert main(["formation", *out]) == 1
    assert capsys.readouterr().err.startswith("covey: cannot write to the folder results")
    assert not calls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("formation --alpha -1", "at least 0"),
        ("formation --k1 nan", "finite"),
        ("formation --duration 0", "at least 0.01 seconds"),
        ("formation --seed x", "whole number"),
        ("formation --k5 1", "unrecognized"),
        ("consensus --net elmann", "Did you mean 'elman'"),
        ("consensus --seeds 0", "at least 1"),
        ("blocks TwoLinkArms", "Did you mean 'TwoLinkArm'"),
        ("formations", "invalid choice"),
    ],
)
def test_an_error_is_a_line_or_two_and_leaves_no_results(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments.split()))
    error = capsys.readouterr().err
    assert stop.value.code in (1, 2)
    assert message in error
    assert len(error.splitlines()) <= 2
    assert not list(Path().glob("results/*"))


def test_blocks_lists_all_and_shows_one(capsys):
    assert main(["blocks"]) == 0
    assert {"TwoLinkArm", "NeuralRise", "TeamSum"} <= set(capsys.readouterr().out.split())
    assert main(["blocks", "AdaptiveGain"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for words in ("κ = ‖ζ‖₁ −", "input zeta", "state integral", "parameter k2 outer k2, else 37.5 1/s"):
        assert words in shown


def test_help_loads_nothing_slow():
    script = """
import atexit, sys
atexit.register(lambda: print(sys.modules.keys() & {"jax", "bdsim", "numpy", "matplotlib"}))
from covey.scripts.cli import main
main(["formation", "--help"])
"""
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "--duration" in out
    assert out.endswith("set()\n")
