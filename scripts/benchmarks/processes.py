"""Whole processes, from the start of Python to its end."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import Row, best_time

SCRIPT = "import covey; covey.simulate(covey.diagrams.formation(), T=30)"
COMMAND = "-m", "covey.scripts.cli"


def process_time(*arguments: str, filled: bool = True, repeats: int = 3) -> float:
    """With a cache that an earlier process has filled, or with a new one each time."""
    with tempfile.TemporaryDirectory() as folder:

        def run() -> None:
            cache = folder if filled else tempfile.mkdtemp(dir=folder)
            environment = os.environ | {"COVEY_CACHE": cache}
            subprocess.run(
                [sys.executable, *arguments], env=environment, cwd=folder, check=True, capture_output=True
            )

        if filled:
            run()
        return best_time(run, repeats, patience=20)


def rows() -> Iterator[Row]:
    peer = (
        "bdsim script",
        process_time(str(Path(__file__).with_name("formation_peers.py").resolve()), filled=False),
    )
    yield Row("the paper's example, cache filled", process_time("-c", SCRIPT), *peer)
    yield Row("the paper's example, cache empty", process_time("-c", SCRIPT, filled=False), *peer)
    yield Row("importing bdsim, JAX and xarray alone", process_time("-c", "import bdsim, jax, xarray"))
    yield Row("`covey --help`", process_time(*COMMAND, "--help"))
    yield Row("`covey blocks`", process_time(*COMMAND, "blocks"))
    for command in ("formation", "consensus"):
        yield Row(f"`covey {command}`, first run", process_time(*COMMAND, command, filled=False, repeats=1))
        yield Row(f"`covey {command}`, later runs", process_time(*COMMAND, command, repeats=2))
