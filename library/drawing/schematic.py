"""From a diagram's wiring to its drawing."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import bdsim
import jax

from covey.component import Every
from covey.drawing.captions import symbol_for, timing
from covey.drawing.layout import Layout, Net, Pin
from covey.drawing.pen import FAINT, SMALL, Pen, Point, width_of
from covey.drawing.symbols import Symbol, Terminal
from covey.engine.binding import as_arrays
from covey.engine.model import Model
from covey.engine.netlist import Netlist, Source, join
from covey.errors import ModelError, unknown
from covey.files import PathLike
from covey.wiring import BOUNDARY, End, Same, Wiring, default, ports

MOST_BLOCKS = 500  # on one level
RECORDERS = ("Split",)  # left out where they feed no block


def draw(
    diagram: Any, path: PathLike | None = None, *, opened: bool | Iterable[str] = False, shapes: bool = True
) -> str | None:
    """Draw a diagram or a subsystem, ours or bdsim's, from left to right.

    Args:
        diagram: what to draw. It need not be complete: an input that lacks a wire is marked.
        path: a .svg, .png or .pdf file. Without one, the SVG text is returned.
        opened: the subsystems whose insides show: True for all, or their paths.
        shapes: write each array signal's shape on its wire, where the diagram fixes it.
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
    layout = _Drafter(chosen, _shapes(diagram) if shapes else {}).level(wiring, "", Terminal)
    layout.paint(pen := Pen(layout.width, layout.height), 0, 0)
    return pen.finish(path)


def _subsystems(wiring: Wiring, at: str = "") -> Iterator[str]:
    for name in wiring.parts:
        if (inner := Wiring.inside(wiring.part(name))) is not None:
            yield join(at, name)
            yield from _subsystems(inner, join(at, name))


def traced_start(netlist: Netlist) -> tuple[Any, Any, Any]:
    """The shapes of `Model.start`, found without compiling or computing."""
    return jax.eval_shape(lambda values: Model(netlist, values).start(), as_arrays(netlist.values))


def _shapes(drawn: Any) -> dict[str, tuple[int, ...]]:
    """Of each signal, by its path within what is drawn. Empty unless that is, or stands in, a whole loop."""
    try:
        netlist = Netlist(drawn if isinstance(drawn, bdsim.BlockDiagram) else drawn.bd)
        outputs = traced_start(netlist)[2]
    except (ModelError, RuntimeError):  # bdsim's error for a block outside any diagram
        return {}
    found: dict[str, Source] = netlist.signals
    at = next((f"{scope.path}." for scope in netlist.scopes[1:] if scope.part is drawn), "")
    return {
        name.removeprefix(at): outputs[source[0]][known.index(source[1])].shape
        for name, source in found.items()
        if name.startswith(at)
        and isinstance(source, tuple)
        and source[1] in (known := list(netlist.nodes[source[0]].component.outputs))
    }


class _Drafter:
    def __init__(self, opened: Sequence[str], shapes: dict[str, tuple[int, ...]]) -> None:
        self.opened, self.shapes = opened, shapes

    def level(self, wiring: Wiring, at: str, terminal: Callable[..., Symbol]) -> Layout:
        """One level of the hierarchy. Its own ports have the keys ("in", name) and ("out", name)."""
        if len(wiring.parts) > MOST_BLOCKS:
            raise ModelError(
                f"a drawing takes {MOST_BLOCKS} blocks on a level, got {len(wiring.parts)}; use subsystems"
            )
        feeds = _feeds(wiring)
        first = {("in", port): terminal(port, [], [port]) for port in wiring.inputs}
        last = {("out", port): terminal(port, [port], []) for port in wiring.outputs}
        symbols: dict[Hashable, Symbol] = {**first}  # type: ignore[dict-item]
        for name in _shown(wiring, feeds):
            symbols[name] = self._symbol(wiring, name, join(at, name), feeds)
        symbols.update(last)  # type: ignore[arg-type]
        targets: dict[End, list[Pin]] = defaultdict(list)
        for (name, port), source in feeds.items():
            if (key := name or ("out", port)) in symbols:
                targets[source].append((key, port))
        nets = [
            Net(
                (name or ("in", port), port),
                pins,
                "×".join(map(str, self.shapes.get(join(at, name, port), ()))),
            )
            for (name, port), pins in targets.items()
        ]
        return Layout(symbols, nets, first, last)

    def _symbol(self, wiring: Wiring, name: str, path: str, feeds: dict[End, End]) -> Symbol:
        part, entry = wiring.part(name), wiring.parts[name]
        clock = getattr(part, "settings", {}).get("clock") or wiring.clocks.get(name)
        clock = clock or (Every() if getattr(part, "always_sampled", False) else None)
        notes = [name, f"same as {entry.sibling}" if isinstance(entry, Same) else "", timing(clock)]
        inner = Wiring.inside(part)
        if inner and any(f"{opened}.".startswith(f"{path}.") for opened in self.opened):
            title = ", ".join(filter(None, [f"{name}: {type(part).__name__}", *notes[1:]]))
            return _Opened(self.level(inner, path, _Passage), title, inner)
        inputs = [p for p in ports(part, "inputs") if (name, p) in feeds or default(part, p) is None]
        outputs = [p for p in ports(part, "outputs") if (name, p) in feeds.values()] or ports(part, "outputs")
        unfed = [port for port in inputs if (name, port) not in feeds]
        return symbol_for(part, "\n".join(filter(None, notes)), inputs, outputs, unfed)


def _feeds(wiring: Wiring) -> dict[End, End]:
    """The output that feeds each wired input. One that names a block yet to be added is left open."""
    inputs = [(name, port) for name in wiring.parts for port in ports(wiring.part(name), "inputs")]
    feeds = {}
    for end in [*inputs, *((BOUNDARY, port) for port in wiring.outputs)]:
        try:
            feeds |= {end: source} if (source := wiring.feeder(*end)) else {}
        except ModelError:
            continue
    return feeds


def _shown(wiring: Wiring, feeds: dict[End, End]) -> list[str]:
    feeding = {name for name, _ in feeds.values()}
    shown = [
        name for name in wiring.parts if name in feeding or type(wiring.part(name)).__name__ not in RECORDERS
    ]
    return shown or list(wiring.parts)


class _Passage(Symbol):
    """Where a wire crosses the frame of an opened subsystem, with the port's name above it."""

    def __init__(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__(inputs, outputs)
        self.name, self.body = name, (width_of(name, SMALL) + 6, 18)

    def enter(self, pen: Pen, start: Point, port: str, x: float, y: float) -> None:
        pen.line(start, (x, y))

    def paint(self, pen: Pen, x: float, y: float) -> None:
        pen.text(x, y - 5.5, self.name, SMALL, color=FAINT)


class _Opened(Symbol):
    """A subsystem as a frame around its inside, which has fixed the heights of its ports."""

    PAD, HEAD = 6.0, 20.0

    def __init__(self, layout: Layout, title: str, wiring: Wiring) -> None:
        self.layout, self.title, self.caption = layout, title, []
        self.body = max(layout.width, width_of(title)) + 2 * self.PAD, layout.height + self.HEAD + self.PAD
        self._top = self.HEAD - self.body[1] / 2
        self.inputs = {port: self._top + layout.y["in", port] for port in wiring.inputs}
        self.outputs = {port: self._top + layout.y["out", port] for port in wiring.outputs}

    def arrange(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        pass

    def paint(self, pen: Pen, x: float, y: float) -> None:
        left, inside = x - self.body[0] / 2, self.layout
        self._outline(pen, x, y, "#fffcf5", linestyle="--", edgecolor=FAINT)
        pen.text(left + self.PAD, y + self._top - 10, self.title, ha="left")
        inside.paint(pen, left + self.PAD, y + self._top)
        for port, level in self.inputs.items():
            end = inside.x["in", port] + inside.symbols["in", port].body[0] / 2
            pen.line((left, y + level), (left + self.PAD + end, y + level))
        for port, level in self.outputs.items():
            pen.line((left + self.PAD + inside.x["out", port], y + level), (left + self.body[0], y + level))
