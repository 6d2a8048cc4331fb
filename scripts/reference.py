"""The block reference, read from the source: `covey blocks`, and with --markdown the page docs/blocks.md."""

import importlib
import inspect
import itertools
import pkgutil
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey import blocks, diagrams
from covey.core.component import Port
from covey.core.errors import unknown
from covey.core.parameters import REQUIRED, Outer, Parameter
from covey.modeling.block import Part
from covey.results.tables import markdown_text

PREFACE = """# Blocks

`covey blocks --markdown > docs/blocks.md` writes this page from the source.
`covey blocks NAME` shows one entry. Blocks are in `covey.blocks` and subsystems in `covey.diagrams`.

A *parameter* can change without compiling again; an *option* shapes the program. "Per agent" means one
value, or one for each agent. "Per agent or axis" also takes
[one for each axis, or a table](composing.md#values-per-agent-and-per-axis). A default of "outer `k2`" follows
the nearest enclosing parameter of that name.
Every block also takes `clock`: """
HEADS = ("Kind", "Name", "Default", "Unit", "Description")


def catalogue() -> dict[str, type[Part]]:
    """Every public block and subsystem by name, family by family."""
    modules = [
        importlib.import_module(f"{package.__name__}.{module.name}")
        for package in (blocks, diagrams)
        for module in pkgutil.iter_modules(package.__path__)
    ]
    return {
        name: kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Part) and kind.__module__ == module.__name__
        if not name.startswith("_") and not name.endswith("Block") and (kind.inputs or kind.outputs)
    }


def _default(value: Any) -> str:
    if isinstance(value, Outer):
        return f"outer `{value.name}`" + (
            "" if value.fallback is REQUIRED else f", else {_default(value.fallback)}"
        )
    if value is REQUIRED:
        return "required"
    if isinstance(value, float | np.ndarray):
        return f"{value:g}" if np.ndim(value) == 0 else str(np.asarray(value).tolist())
    return f"`{value.__name__}`" if hasattr(value, "__name__") else f"`{value!r}`"


def _limits(declared: Parameter) -> str:
    bounds = {"above": declared.above, "at least": declared.at_least, "at most": declared.at_most}
    notes = ["per agent"] * declared.per_agent + ["per agent or axis"] * declared.per_entry
    notes += [f"{words} {b:g}" for words, b in bounds.items() if b is not None]
    notes += [f"one of {', '.join(map(str, declared.choices))}"] if declared.choices else []
    return f" ({'; '.join(notes)})" if notes else ""


def _ports(kind: type[Part], side: str) -> dict[str, Port | str]:
    """Ports that depend on the options are those of a block with the defaults, and ones for the rest."""
    ports = getattr(kind, side)
    if isinstance(ports, property):
        stand_in = object.__new__(kind)
        vars(stand_in)["settings"] = {
            n: np.ones((1, 1)) if p.default is REQUIRED else p.default for n, p in kind.declared.items()
        }
        ports = getattr(stand_in, side)
    return dict(ports)


def entries(kind: type[Part]) -> Iterator[tuple[str, str, str, str, str]]:
    """A row under HEADS for each port, state and parameter."""
    for side in ("inputs", "outputs", "states"):
        for name, declared in _ports(kind, side).items():
            port = declared if isinstance(declared, Port) else Port(declared)
            unit = f"as {port.unit[1:-1]}" if port.unit.startswith("{") else port.unit
            yield (
                side[:-1],
                name,
                "" if port.default is None else _default(port.default),
                unit,
                port.description,
            )
    for name, setting in kind.declared.items():
        if setting is not Part.clock:
            words = setting.description and setting.description + _limits(setting)
            yield (
                "parameter" if setting.traced else "option",
                name,
                _default(setting.default),
                setting.unit,
                words,
            )


def _about(kind: type[Part]) -> str:
    return inspect.cleandoc(kind.__doc__ or "")


def _families(kinds: dict[str, type[Part]]) -> Iterator[tuple[str, list[type[Part]]]]:
    for module, members in itertools.groupby(kinds.values(), lambda kind: kind.__module__):
        yield (
            re.split(r"(?<!Fig)(?<! al)[.:](?:\s|$)", sys.modules[module].__doc__ or module)[0],
            list(members),
        )


def _as_markdown(kind: type[Part]) -> str:
    def prose(text: str) -> str:
        pieces = text.split("`")  # the odd ones are code
        return "`".join(
            piece if odd else markdown_text(piece) for piece, odd in zip(pieces, itertools.cycle((0, 1)))
        )

    rows = [HEADS, ["---"] * len(HEADS)]
    rows += [
        [side, f"`{name}`", default, unit, prose(words)] for side, name, default, unit, words in entries(kind)
    ]
    return "\n".join(
        [f"### {kind.__name__}\n", prose(_about(kind)), "", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def _as_text(kind: type[Part], width: int) -> str:
    rows = [HEADS, *([cell.replace("`", "") for cell in row] for row in entries(kind))]
    sizes = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)][:-1]
    indent = " " * min(sum(sizes), width // 2)
    lines = (
        textwrap.fill(
            row[-1], width, initial_indent="".join(map(str.ljust, row, sizes)), subsequent_indent=indent
        )
        for row in rows
    )
    return "\n".join([f"covey.{kind.__module__.split('.')[1]}.{kind.__name__}\n", _about(kind), "", *lines])


def reference(name: str | None = None, markdown: bool = False) -> str:
    """One block's entry. Without a name, the list of all, or in Markdown the whole page."""
    kinds, width = catalogue(), shutil.get_terminal_size((110, 0)).columns
    if name is not None:
        if name not in kinds:
            raise unknown("block", name, kinds)
        return _as_markdown(kinds[name]) if markdown else _as_text(kinds[name], width)
    families = list(_families(kinds))
    if markdown:
        index = [
            f"| {family} | {', '.join(f'[{k.__name__}](#{k.__name__.lower()})' for k in members)} |"
            for family, members in families
        ]
        sections = [
            part for family, members in families for part in (f"## {family}", *map(_as_markdown, members))
        ]
        head = [
            f"{PREFACE}{Part.clock.description}.",
            "\n".join(["| Family | Blocks |", "| --- | --- |", *index]),
        ]
        return "\n\n".join([*head, *sections])
    size, lines = max(map(len, kinds)) + 2, []
    for family, members in families:
        summaries = (
            textwrap.shorten(_about(k).split("\n\n")[0], max(width - size - 2, 20), placeholder=" ...")
            for k in members
        )
        lines += [
            family,
            *(f"  {k.__name__:{size}}{summary}" for k, summary in zip(members, summaries, strict=True)),
        ]
    return "\n".join(lines)
