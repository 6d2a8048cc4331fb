"""Draws the manual's pictures into the current folder: `cd docs/images && python make.py`."""

import tempfile
from pathlib import Path

from matplotlib.image import imread

import covey
from covey import blocks, diagrams, metrics, plots

bd = diagrams.formation()
bd["controller"].draw("neural-rise.svg")
diagrams.switching_consensus()["controller"].draw("neural-mpc.svg")

controllers = {
    "NN-RISE": diagrams.NeuralRise(),
    "RBF adaptive": blocks.RbfAdaptive(),
    "cooperative adaptive": blocks.CooperativeAdaptive(),
}
runs = covey.compare(bd, controllers, T=30).runs

figure = plots.panels(height=4.9)[0, 0].figure
figure.clear()
figure.set_figwidth(10)
axes = figure.subplot_mosaic("LLL;abe", width_ratios=[1, 1, 2], height_ratios=[1.4, 1])
with tempfile.TemporaryDirectory() as folder:
    bd.draw(drawing := Path(folder, "loop.png"))
    axes["L"].imshow(imread(drawing))
axes["L"].set_axis_off()
plots.snapshots(runs["NN-RISE"], [0, 1], ax=[axes["a"], axes["b"]])
plots.overlay(runs, metrics.afe, ax=axes["e"], log=True, title="formation error")
plots.save(figure, "covey.png", dpi=130)
