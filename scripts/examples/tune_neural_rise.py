"""Tune NN-RISE for a smaller formation error at the paper's effort. The result is `preset="tuned"`."""

import numpy as np

import covey
from covey import diagrams, metrics

T, DT = 30, 0.002  # fine enough to see the true peak of u, which comes within the first 0.01 s


def error(run):
    return metrics.afe(run).sel(time=slice(20, 30)).mean()


def effort(run):
    return metrics.aci(run).sel(time=slice(5, 30)).mean()


def sampled_peak(run):
    return metrics.peak_input(run.isel(time=slice(None, None, 5)))


bd = diagrams.formation()
paper = covey.simulate(bd, T, DT)
limited = {"effort": effort, "peak": metrics.peak_input, "peak every 0.01 s": sampled_peak}
tuned = covey.tune(
    bd,
    T,
    DT,
    objective=lambda run: np.log(error(run)),
    bounds={
        "controller.k1": (1, 10),
        "controller.k2": (37.5, 100),  # Theorem 1 asks for more than 37.2
        "controller.k3": (380, 3800),  # up to ten times the paper's
        "controller.alpha": (400, 8000),
        "controller.dead_zone": (1e-5, 0.005),
    },
    constraints={name: (metric, 1.04 * float(metric(paper))) for name, metric in limited.items()},
    params={"controller.k3": 3000, "controller.alpha": 3000, "controller.dead_zone": 1e-4},  # where it starts
    evaluations=40,
)
print(tuned.params)
print(f"The error falls from {float(error(paper)):.2e} to {np.exp(tuned.objective):.2e}.")
