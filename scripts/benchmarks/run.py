"""Times covey and its peers side by side, and prints a Markdown table for each group.

python scripts/benchmarks/run.py [GROUP ...]
"""

import importlib
import os
import subprocess
import sys

from timing import Row

# The peers are fastest on one core there, and covey uses no more.
ONE_CORE = ("formation", "variations", "gentle", "heat", "consensus", "stock")
GROUPS = (*ONE_CORE, "processes", "thousand", "scaling", "sweeps", "seeds", "linearization", "features")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def line(row: Row) -> str:
    ratio = "" if row.theirs is None else f"{float(f'{row.theirs / row.ours:.3g}'):g}×"
    return (
        f"| {' | '.join([row.work, duration(row.ours), row.peer, duration(row.theirs), ratio, row.note])} |"
    )


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--here"]:
        print(f"\n### {arguments[1]}\n\n| Work | covey | Peer | Peer's time | Ratio | Note |\n{'|---' * 6}|")
        for row in importlib.import_module(arguments[1]).rows():
            print(line(row), flush=True)
        return
    if unknown := set(arguments) - set(GROUPS):
        sys.exit(f"unknown: {', '.join(unknown)}. The groups are {', '.join(GROUPS)}")
    cores = os.sched_getaffinity(0)
    for group in arguments or GROUPS:  # a process each, so that none inherits another's caches or memory
        os.sched_setaffinity(0, {max(cores)} if group in ONE_CORE else cores)
        subprocess.run([sys.executable, __file__, "--here", group], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
