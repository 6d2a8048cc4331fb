"""The consensus example and its values in `reference/nn-mpc.json`."""

import json
from pathlib import Path

import numpy as np

REFERENCE = json.loads((Path(__file__).parent / "reference" / "nn-mpc.json").read_text())
REPLAY = REFERENCE["replay"]
REPLAY_MODES = np.searchsorted(REPLAY["switch_steps"], np.arange(2500), side="right") % 2

A, B = np.array([[0, 1], [0, -0.5]]), np.array([[0.8], [1.2]])
STARTS = np.array([(3.0, -1), (1, -1), (1, -3), (3, -3)])
TRANSITION = np.array([[0.95, 0.05], [0.02, 0.98]])
H = np.array(
    [
        [[1, 0, 0, 0], [-1, 1, 0, 0], [0, -1, 1, 0], [-1, 0, 0, 1]],
        [[1, -1, 0, 0], [0, 1, 0, 0], [-1, 0, 1, 0], [0, 0, -1, 1]],
    ]
)
