"""Warm runs of the formation paper's example."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import formation_peers as peers
import numpy as np
from contest import ACCURACY, contest
from timing import Row


def rows() -> Iterator[Row]:
    row, truth = contest("the paper's example, 30 s", peers.paper(), 30)
    yield row
    for name, positions in (
        ("bdsim, one NumPy block", peers.bdsim_positions),
        ("python-control, one system", peers.control_positions),
        ("PathSim, one block", peers.pathsim_positions),
    ):
        began = time.perf_counter()
        error = np.abs(positions(peers.paper(), 30) - truth).max()
        assert error <= ACCURACY, (name, error)
        yield Row(row.work, row.ours, name, time.perf_counter() - began, f"peer's error {error:.1e}")
    if python := os.environ.get("JAXONOMY_PYTHON"):
        with tempfile.TemporaryDirectory() as folder:
            command = [
                python,
                Path(__file__).with_name("jaxonomy_peer.py"),
                file := f"{folder}/p.npy",
                "2e-6",
            ]
            seconds = float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
            error = np.abs(np.load(file) - truth).max()
        yield Row(row.work, row.ours, "Jaxonomy, one system", seconds, f"peer's error {error:.1e}")
