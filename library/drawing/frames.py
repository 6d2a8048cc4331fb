"""An opened subsystem."""

from collections.abc import Sequence

from covey.drawing.layout import Layout
from covey.drawing.pen import FAINT, SMALL, Pen, Point, width_of
from covey.drawing.symbols import Symbol
from covey.hierarchy.wiring import Wiring


class Passage(Symbol):
    """Where a wire crosses the frame of an opened subsystem, with the port's name above it."""

    def __init__(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__(inputs, outputs)
        self.name, self.body = name, (width_of(name, SMALL) + 6, 18)

    def enter(self, pen: Pen, start: Point, port: str, x: float, y: float) -> None:
        pen.line(start, (x, y))

    def paint(self, pen: Pen, x: float, y: float) -> None:
        pen.text(x, y - 5.5, self.name, SMALL, color=FAINT)


class Frame(Symbol):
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
