import json
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import xarray as xr
from made_up import NAMES, run_on, svg_texts, sweep_of
from matplotlib.animation import FFMpegWriter
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image

import covey
from covey import plots
from covey.plots.panel import quantiles

PATH = covey.Graph(np.eye(3, k=-1), [1, 0, 0])
BACK = covey.Graph(np.eye(3, k=1), [0, 0, 1])


def legend_of(ax):
    return [text.get_text() for text in np.ravel(ax)[0].figure.legends[0].get_texts()]


def links_in(ax):
    return np.array([c for c in ax.collections if isinstance(c, LineCollection)][-1].get_segments())


def test_signals_show_each_agent_and_the_leader_with_names_and_units():
    run = run_on(PATH)
    axes = plots.signals(run, "p")
    assert [(ax.get_xlabel(), ax.get_ylabel()) for ax in axes] == [("time (s)", f"p{i} (m)") for i in "₁₂"]
    drawn = np.array([line.get_ydata() for line in axes[1].lines])
    assert_allclose(drawn, np.vstack([run["p"][..., 1].T, run["leader_p"][:, 1]]))
    assert legend_of(axes) == ["agent 1", "agent 2", "agent 3", "leader"]


@pytest.mark.parametrize("labels", [None, ["a", "b", "c"]])
def test_an_agent_keeps_its_colour_in_every_plot_and_selection(labels):
    run = run_on(covey.Graph(np.eye(3, k=-1), [1, 0, 0], labels))
    colours = [to_hex(line.get_color()) for line in plots.errors(run).lines]
    assert len(set(colours)) == 3
    for chosen in ([2], 2):
        assert to_hex(plots.signals(run.isel(agent=chosen), "e")[0].lines[0].get_color()) == colours[2]
    (dots,) = [c for c in plots.snapshots(run, 1).collections if isinstance(c, PathCollection)]
    assert [to_hex(colour) for colour in dots.get_facecolors()] == colours
    assert to_hex(plots.snapshots(run.isel(agent=2), 1).collections[1].get_facecolors()[0]) == colours[2]
    assert [to_hex(text.get_bbox_patch().get_facecolor()) for text in plots.graph(run).texts[:3]] == colours


def test_errors_are_norms_on_a_log_axis():
    run = run_on(PATH)
    ax = plots.errors(run)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "‖e‖ (m)")
    assert_allclose(ax.lines[1].get_ydata(), np.linalg.norm(run["e"][:, 1], axis=1))


def test_a_start_from_zero_does_not_squash_a_log_axis():
    run = run_on(PATH)
    run["e"][0] = 1e-25
    assert plots.errors(run).get_ylim()[0] > 1e-3


def test_given_axes_are_used_and_returned():
    axes = Figure().subplots(2)
    assert list(plots.signals(run_on(PATH), "p", ax=axes)) == list(axes)
    assert plots.errors(run_on(PATH), ax=axes[0]) is axes[0]
    with pytest.raises(covey.ModelError, match="expected 2 Matplotlib axes"):
        plots.signals(run_on(PATH), "p", ax=axes[0])


def test_bands_are_the_quantiles_of_the_runs_that_have_not_failed():
    runs = sweep_of(run_on(PATH), [1, 2, 3, 4, 5, np.nan])
    size = np.sqrt((run_on(PATH)["e"].values ** 2).sum(axis=(1, 2)))
    ax = plots.bands(runs)
    assert_allclose(ax.lines[0].get_ydata(), 3 * size)
    tops = [fill.get_paths()[0].vertices[:, 1].max() for fill in ax.collections]
    assert_allclose(tops, [4 * size.max(), 5 * size.max()])
    assert legend_of(ax)[0] == "median of 6 runs (1 failed)"


def test_overlay_has_a_curve_per_run_and_per_swept_value():
    run = run_on(PATH)
    swept = sweep_of(sweep_of(run, [1, 2, 3]), [1.0, 10.0], "controller.k")
    ax = plots.overlay({"one": run, "many": swept}, "e")
    one, low, high = (line.get_ydata() for line in ax.lines)
    assert_allclose([low, high], [2 * one, 20 * one])
    assert legend_of(ax)[:3] == ["one", "many, controller.k = 0", "many, controller.k = 1"]
    assert len(ax.collections) == 2


def test_a_thousand_agents_get_a_colour_bar_and_keep_their_peaks():
    run = run_on(covey.Graph.ring(1000, pinning=np.arange(1000) == 0), samples=3001)
    run["e"][1234, 567] = [30, 40]
    ax = plots.errors(run)
    curves = ax.collections[0].get_segments()
    assert len(curves) == 1000
    assert max(map(len, curves)) < 1000
    assert_allclose(curves[567][curves[567][:, 1].argmax()], [run.time[1234], 50])
    assert (curves[0][0, 0], curves[0][-1, 0]) == (0, 2)
    assert [axes.get_ylabel() for axes in ax.figure.axes] == ["‖e‖ (m)", "agent"]
    assert not ax.figure.legends


@pytest.mark.parametrize("agents", [30, 1000])
def test_a_large_ring_is_drawn_as_a_ring(agents):
    ax = plots.graph(covey.Graph.ring(agents, pinning=np.arange(agents) == 0))
    places = ax.collections[0].get_offsets()
    longest = np.linalg.norm(np.diff(links_in(ax), axis=1), axis=2).max()
    assert longest < 6 * np.ptp(places, axis=0).max() / agents


def test_graph_arrows_point_to_who_hears_in_each_mode():
    for ax, expected in zip(
        plots.graph([PATH, BACK]), (["leader>1", "1>2", "2>3"], ["leader>3", "3>2", "2>1"]), strict=True
    ):
        names = {text.get_bbox_patch(): text.get_text() for text in ax.texts}
        assert {f"{names[arrow.patchA]}>{names[arrow.patchB]}" for arrow in ax.patches} == set(expected)


def test_snapshots_show_the_links_that_are_live():
    run = run_on([PATH, BACK])
    run["mode"] = (run.time > 1).astype(int)
    run["lost"] = (
        ("time", "link"),
        np.tile(np.arange(7) == 6, (run.sizes["time"], 1)),
    )  # the leader to agent 3
    (p, q, r), leader = run["p"][-1].values, run["leader_p"][-1].values
    assert_allclose(links_in(plots.snapshots(run, 2)), [[q, p], [r, q], [leader, r]])
    assert_allclose(links_in(plots.snapshots(run, 2, lost="lost")), [[q, p], [r, q]])
    assert_allclose(links_in(plots.snapshots(run.sel(agent=[2, 3]), 2)), [[r, q], [leader, r]])
    assert_allclose(links_in(plots.snapshots(run, 0))[0], run["p"][0, :2])


@pytest.mark.parametrize(("agents", "axes"), [(1, 1), (1, 2), (3, 1), (3, 3), (12, 2)])
def test_any_number_of_agents_and_axes(agents, axes):
    run = run_on(covey.Graph(np.eye(agents, k=-1), np.eye(agents)[0]), axes)
    assert np.size(plots.signals(run)) == axes
    ax = plots.snapshots(run, 2)
    ax.figure.draw_without_rendering()
    assert ax.viewLim.count_contains(ax.collections[1].get_offsets()) == agents


def test_names_stay_plain_text(tmp_path):
    run = run_on(covey.Graph(np.eye(len(NAMES), k=-1), np.eye(len(NAMES))[0], NAMES))
    run[NAMES[0]] = run["e"][:, 0, 0].drop_vars("agent").drop_attrs()
    for ax, expected in (
        (plots.signals(run, "e", title=NAMES[1]), [NAMES[1], *(f"agent {name}" for name in NAMES)]),
        (plots.overlay(dict.fromkeys(NAMES, run), NAMES[0]), NAMES),
        (plots.graph(run), NAMES),
    ):
        plots.save(ax, tmp_path / "figure.svg")
        assert set(expected) <= set(svg_texts((tmp_path / "figure.svg").read_text("utf-8")))


def test_an_animation_moves(tmp_path):
    animation = plots.animate(run_on(PATH), tmp_path / "team.gif", frames=4)
    with Image.open(tmp_path / "team.gif") as gif:
        assert gif.n_frames == 4  # equal frames would be merged
    assert animation.ax.get_title() == "t = 2.00 s"
    assert ElementTree.fromstring(animation._repr_html_()).get("src").startswith("data:image/gif;base64,R0lG")


@pytest.mark.skipif(not FFMpegWriter.isAvailable(), reason="needs ffmpeg")
def test_an_mp4(tmp_path):
    plots.animate(run_on(PATH), tmp_path / "team.mp4", frames=3)
    assert (tmp_path / "team.mp4").read_bytes()[4:8] == b"ftyp"


def test_an_mp4_without_ffmpeg_is_refused(tmp_path):
    missing = {"animation.ffmpeg_path": str(tmp_path / "absent")}
    with matplotlib.rc_context(missing), pytest.raises(covey.ModelError, match="needs ffmpeg"):
        plots.animate(run_on(PATH), tmp_path / "team.mp4")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda run: plots.signals(run, "ee"),
            "unknown signal 'ee'. Did you mean 'e'. Known: p, e, leader_p",
        ),
        (lambda run: plots.signals(run["p"], "p"), "expected a run"),
        (lambda run: plots.errors(run["p"]), "expected a run"),
        (lambda run: plots.signals(run.isel(time=0), "p"), "of one time"),
        (lambda run: plots.signals(run, "p", labels={"p": ["one"]}), "expected 2"),
        (lambda run: plots.signals(run, xr.DataArray(np.ones((2, 30)), dims=["time", "w"])), "at most 24"),
        (lambda run: plots.overlay([run]), "a dict of runs"),
        (lambda run: plots.snapshots(run, [3]), "from 0 to 2 s"),
        (lambda run: plots.snapshots(run, plane=(0, 2)), "plane"),
        (lambda run: plots.snapshots(run, lost="e"), "each of 5 links"),
        (lambda run: plots.snapshots(sweep_of(run, [1, 2])), "pick one run"),
        (lambda run: plots.animate(run, frames=10**6), "frames"),
        (lambda run: plots.graph(run.drop_attrs()), "bd.graph"),
        (lambda run: plots.save(run, "figure.png"), "got Dataset first"),
        (lambda run: plots.save(plots.errors(run), "figure.bmp"), ".png, .pdf, .svg"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(covey.ModelError, match=message):
        call(run_on(PATH))


def test_a_saved_run_plots_without_pyplot_jax_or_a_changed_setting(tmp_path):
    covey.save(run_on(PATH), tmp_path / "run.nc")
    script = """
import json, sys, matplotlib
before = matplotlib.rcParams.copy()
import covey
covey.plots.save(covey.plots.snapshots(covey.load("run.nc"), 1), "figure.pdf")
changed = [key for key in before if key != "backend" and before[key] != matplotlib.rcParams[key]]
print(json.dumps([*changed, *sys.modules.keys() & {"jax", "matplotlib.pyplot"}]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == []
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("plot", [plots.signals, plots.errors, plots.overlay, plots.bands])
def test_a_run_that_diverges_does_not_flatten_the_others(plot):
    runs = sweep_of(run_on(PATH), [1, 2, 1e90], "gain")
    runs = runs.where((runs.gain < 2) | (runs.time < 1))
    assert 2 * run_on(PATH)["e"].max() < max(ax.get_ylim()[1] for ax in np.ravel(plot(runs, "e"))) < 20


def test_the_error_of_a_consensus_loop_is_not_its_state():
    run = run_on(PATH).rename(p="x", e="error")
    assert [plot(run).get_ylabel() for plot in (plots.errors, plots.overlay)] == ["‖error‖ (m)"] * 2


def test_a_run_without_agents_shows_all_its_traces():
    run = xr.Dataset({name: ("time", [0.0, 1.0]) for name in ("step", "response")}, {"time": [0, 1]})
    assert [ax.get_ylabel() for ax in plots.signals(run)] == ["step", "response"]


def test_paired_values_name_their_curves():
    runs = sweep_of(run_on(PATH), [1, 2], "case").assign_coords(kp=("case", [1.5, 5]), kd=("case", [3, 4]))
    assert legend_of(plots.overlay(runs)) == ["kp = 1.5, kd = 3", "kp = 5, kd = 4"]


def test_lanes_bear_the_agents_labels():
    ax = plots.snapshots(run_on(PATH, axes=1).sel(agent=[3, 1]), 2)
    assert {tick.get_position()[1]: tick.get_text() for tick in ax.get_yticklabels()} == {1: "3", 2: "1"}
    assert list(ax.collections[1].get_offsets()[:, 1]) == [1, 2]


def test_a_long_legend_leaves_the_panel_its_height():
    heights = []
    for count in (2, 8):
        ax = plots.overlay({f"{'a long name ' * 5}{n}": run_on(PATH) for n in range(count)})
        ax.figure.draw_without_rendering()
        heights.append(ax.bbox.height)
    assert heights[1] == pytest.approx(heights[0], rel=0.1)


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_quantiles_are_numpys():
    values = np.random.default_rng(0).normal(size=(6, 40, 3))
    values[values > 0.2] = values[:, -1] = np.nan
    levels = [0, 0.1, 0.5, 0.75, 1]
    assert_allclose(quantiles(values, levels), np.nanquantile(values, levels, axis=0))
