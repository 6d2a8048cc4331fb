"""The formation scenarios of `reference/formation.json`."""

import json
from pathlib import Path

import numpy as np

import covey
from covey import blocks, diagrams

REFERENCE = json.loads((Path(__file__).parent / "reference" / "formation.json").read_text())


def patterned_weights(agents, scale):
    def layer(number, rows, columns):
        i, r, c = np.ogrid[1 : agents + 1, 1 : rows + 1, 1 : columns + 1]
        return scale * np.sin(number + 1.3 * i + 0.7 * r * c + 2.1 * r)

    return layer(1, 11, 10), layer(2, 11, 22), layer(3, 23, 2)


def paper():
    return diagrams.formation(controller=diagrams.NeuralRise(weights=patterned_weights(5, 0.1)))


def fast_learning():
    controller = diagrams.NeuralRise(alpha=0.5, beta=0.3, gamma=0.2, weights=patterned_weights(5, 1))
    return diagrams.formation(controller=controller)


def ring(agents=40):
    i = np.arange(agents)
    adjacency = np.roll(np.eye(agents), -1, axis=1) + 0.5 * np.roll(np.eye(agents), 1, axis=1)
    offsets = np.column_stack([-np.sin(2 * np.pi * i / agents), np.cos(2 * np.pi * i / agents)])
    starts = np.array([1, -1]) + offsets + 0.5 * np.column_stack([np.sin(i), np.cos(2 * i)])
    return diagrams.formation(
        graph=covey.Graph(adjacency, pinning=i % 2 == 0),
        plant=blocks.TwoLinkArm(p0=starts),
        controller=diagrams.NeuralRise(weights=patterned_weights(agents, 0.1)),
    )


SCENARIOS = {"paper": paper, "fast_learning": fast_learning, "ring_40": ring}


def snapshot_errors(run, scenario):
    """The largest error of each signal over the snapshots within the run, in tolerances."""
    errors = {}
    for time, signals in REFERENCE[scenario]["at"].items():
        for name, expected in signals.items() if float(time) <= run.time[-1] else ():
            error = np.abs(run[name].sel(time=float(time)).values[: len(expected)] - expected).max()
            errors[name] = max(errors.get(name, 0), float(error / REFERENCE["tolerance"][name]))
    return errors
