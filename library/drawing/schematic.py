"""From a diagram's wiring to its drawing."""

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import bdsim
import jax

from covey.core.component import Every
from covey.core.errors import ModelError, unknown
from covey.drawing.captions import symbol_for, timing
from covey.drawing.contents import Contents
from covey.drawing.frames import Frame, Passage
from covey.drawing.layout import Layout, Net, Pin
from covey.drawing.pen import Pen
from covey.drawing.symbols import Symbol, Terminal
from covey.engine import cache
from covey.engine.identity import shapes_of, structure
from covey.hierarchy.elaboration import Elaboration
from covey.hierarchy.wiring import End, Same, Wiring, default, ports
from covey.model.binding import as_arrays
from covey.model.model import Model
from covey.model.netlist import Netlist
from covey.model.nodes import Source, join
from covey.results.files import PathLike


def draw(
    diagram: Any,
    path: PathLike | None = None,
    *,
    opened: bool | Iterable[str] = False,
    shapes: bool = True,
    all_wires: bool = False,
) -> str | None:
    """Draw a diagram or a subsystem, ours or bdsim's, from left to right.

    Args:
        diagram: what to draw. It need not be complete: an input that lacks a wire is marked.
        path: a .svg, .png or .pdf file. Without one, the SVG text is returned.
        opened: the subsystems whose insides show: True for all, or their paths.
        shapes: write each array signal's shape on its wire, where the diagram fixes it.
        all_wires: on a busy level, a signal that many blocks read under its own name is wired to the
            first of them, and listed below the others. This draws those wires too.
    """
    wiring = Wiring.of(diagram) if isinstance(diagram, bdsim.BlockDiagram) else Wiring.inside(diagram)
    if wiring is None:
        raise ModelError(f"expected a diagram or a subsystem to draw, got {type(diagram).__name__}")
    if not wiring.parts and not wiring.inputs:
        raise ModelError("the diagram has no blocks")
    known = list(_subsystems(wiring))
    chosen = (
        known * opened if isinstance(opened, bool) else [opened] if isinstance(opened, str) else list(opened)
    )
    for name in set(chosen) - set(known):
        raise unknown("subsystem", name, known, "opened")
    layout = _Drafter(chosen, _shapes(diagram) if shapes else {}, all_wires).level(wiring)
    layout.paint(pen := Pen(layout.width, layout.height), 0, 0)
    return pen.finish(path)


def _subsystems(wiring: Wiring, at: str = "") -> Iterator[str]:
    for name in wiring.parts:
        if (inner := Wiring.inside(wiring.part(name))) is not None:
            yield join(at, name)
            yield from _subsystems(inner, join(at, name))


def traced_start(netlist: Netlist) -> tuple[Any, Any, Any]:
    """The shapes that `Model.start` gives, found by tracing. They are cached unless users' code runs."""
    values = shapes_of(as_arrays(netlist.values))
    described, foreign = structure(netlist)

    def trace() -> list[Any]:
        return [jax.eval_shape(lambda values: Model(netlist, values).start(), values)]

    return (trace() if foreign else cache.stored(("start", described, repr(values)), trace))[0]


def _shapes(drawn: Any) -> dict[str, tuple[int, ...]]:
    """Each signal's shape, by its path in what is drawn. It is empty if the diagram is incomplete."""
    try:
        elaboration = Elaboration(drawn if isinstance(drawn, bdsim.BlockDiagram) else drawn.bd)
        netlist = elaboration.netlist
        outputs = traced_start(netlist)[2]
    except (ModelError, RuntimeError):  # bdsim's error for a block outside any diagram
        return {}
    found: dict[str, Source] = netlist.signals
    at = next((f"{level.scope.path}." for level in elaboration.levels[1:] if level.part is drawn), "")
    return {
        name.removeprefix(at): outputs[source[0]][known.index(source[1])].shape
        for name, source in found.items()
        if name.startswith(at)
        and isinstance(source, tuple)
        and source[1] in (known := list(netlist.nodes[source[0]].component.outputs))
    }


@dataclass
class _Drafter:
    opened: Sequence[str]
    shapes: dict[str, tuple[int, ...]]
    all_wires: bool

    def level(self, wiring: Wiring, at: str = "") -> Layout:
        """One level of the hierarchy. Its own ports have the keys ("in", name) and ("out", name)."""
        contents, terminal = Contents(wiring, self.all_wires), Passage if at else Terminal
        first: dict[Hashable, Symbol] = {("in", port): terminal(port, [], [port]) for port in wiring.inputs}
        last: dict[Hashable, Symbol] = {("out", port): terminal(port, [port], []) for port in wiring.outputs}
        blocks = {name: self._symbol(contents, name, join(at, name)) for name in contents.blocks}
        targets: dict[End, list[Pin]] = defaultdict(list)
        for (name, port), source in contents.feeds.items():
            targets[source].append((name or ("out", port), port))
        nets = []
        for (name, port), pins in targets.items():
            shape = self.shapes.get(join(at, name, port), ()) if name or not at else ()
            nets.append(Net((name or ("in", port), port), pins, "×".join(map(str, shape))))
        return Layout(first | blocks | last, nets, first, last)

    def _symbol(self, contents: Contents, name: str, path: str) -> Symbol:
        wiring, feeds, unwired = contents.wiring, contents.feeds, contents.by_name[name]
        part, entry = wiring.part(name), wiring.parts[name]
        clock = getattr(part, "settings", {}).get("clock") or wiring.clocks.get(name)
        clock = clock or (Every() if getattr(part, "always_sampled", False) else None)
        notes = [f"same as {entry.sibling}"] if isinstance(entry, Same) else []
        notes += [timing(clock)] if clock else []
        inner = Wiring.inside(part)
        if inner and any(f"{opened}.".startswith(f"{path}.") for opened in self.opened):
            return Frame(
                self.level(inner, path), ", ".join([f"{name}: {type(part).__name__}", *notes]), inner
            )
        notes += textwrap.wrap(f"also reads {', '.join(unwired)}", 24) if unwired else []
        needed = [
            port for port in ports(part, "inputs") if default(part, port) is None and port not in unwired
        ]
        inputs = [port for port in ports(part, "inputs") if (name, port) in feeds or port in needed]
        outputs = [port for port in ports(part, "outputs") if (name, port) in feeds.values()]
        unfed = [port for port in inputs if (name, port) not in feeds]
        return symbol_for(part, "\n".join([name, *notes]), inputs, outputs or ports(part, "outputs"), unfed)
