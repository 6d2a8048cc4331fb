"""The `covey` command. It imports the simulator only once the arguments are known to be good."""

import argparse
import gc
import importlib
import io
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from covey.core.errors import ModelError, SimulationError
from covey.results.files import results_folder

GAINS = {
    "k1": "gain of the filtered error",
    "k2": "gain of the integrals and the tuning laws",
    "k3": "feedback gain",
    "k4": "feedback gain, added to k3",
    "alpha": "learning rate of W",
    "beta": "learning rate of Z",
    "gamma": "learning rate of V",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nTry '{self.prog} --help'.\n")


def _at_least(kind: type, least: float, expected: str) -> Any:
    def read(text: str) -> Any:
        try:
            if least <= kind(text) < math.inf:
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return read


def _add_reproduction(commands: Any, name: str, summary: str, duration: float) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    seconds = _at_least(float, 0.01, "at least 0.01 seconds")
    parser.add_argument(
        "--duration", type=seconds, default=duration, metavar="T", help="in seconds (%(default)s)"
    )
    parser.add_argument("--out", metavar="FOLDER", help=f"for the results (a new results/{name}-N)")
    parser.add_argument("--overwrite", action="store_true", help="write into a folder that holds files")
    parser.add_argument("--format", choices=("png", "pdf", "svg"), default="png", help="of the figures (png)")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="covey", description="Block diagrams for multi-agent control.")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    summary = "five robot arms under NN-RISE formation control (Aryankia and Selmic)"
    formation = _add_reproduction(commands, "formation", summary, 30.0)
    seed = _at_least(int, 0, "a whole number of at least 0")
    formation.add_argument("--seed", type=seed, default=0, metavar="N", help="of the start weights (0)")
    gains = formation.add_argument_group("gains", "The paper's by default: see 'covey blocks NeuralRise'.")
    for name, meaning in GAINS.items():
        gains.add_argument(f"--{name}", type=float, default=argparse.SUPPRESS, metavar="X", help=meaning)

    summary = "four followers under NN-based MPC on switching graphs (Chaubey et al.)"
    consensus = _add_reproduction(commands, "consensus", summary, 25.0)
    consensus.add_argument("--net", metavar="NAME", help="fitnet, feedforward, cascade or elman (all four)")
    consensus.add_argument("--preset", default="default", metavar="NAME", help="such as fast or published")
    count = _at_least(int, 1, "a whole number of at least 1")
    consensus.add_argument("--seeds", type=count, default=20, metavar="N", help="runs of each (%(default)s)")

    summary = "list the blocks, or show the ports, parameters and equations of one"
    blocks = commands.add_parser("blocks", help=summary, description=summary)
    blocks.add_argument("name", nargs="?", help="a block or a subsystem, such as TwoLinkArm")
    blocks.add_argument("--markdown", action="store_true", help="as a page of the manual")
    return parser


def _run(command: str, **options: Any) -> None:
    if command == "blocks":
        from covey.scripts.reference import reference

        print(reference(**options))
        return
    with results_folder(options.pop("out"), Path("results", command), options.pop("overwrite")) as folder:
        paper = importlib.import_module(f"covey.scripts.{command}")
        paper.reproduce(folder, suffix=f".{options.pop('format')}", **options)
    print(f"\nThe results are in {folder}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has Greek letters
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    if options["command"] is None:
        parser.print_help()
        return 0
    try:
        _run(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ModelError, SimulationError, MemoryError, OSError) as error:
        print(f"covey: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("covey: interrupted", file=sys.stderr)
        return 130
    return 0


def program() -> NoReturn:
    """`main` in a process of its own, where the interpreter's settings are ours to choose."""
    gc.set_threshold(1_000_000)  # imports make many objects, and next to no garbage
    if status := main():
        os._exit(status)  # the usual exit would wait for compilations that nobody needs
    gc.freeze()  # or the exit would search them all, several times
    sys.exit()


if __name__ == "__main__":
    program()
