"""How a block looks. A symbol's points are relative to its centre."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.patches import Circle, FancyBboxPatch, Polygon

from covey.drawing.pen import FAINT, NORMAL, SMALL, Pen, Point, width_of

ROW = 14.0  # between ports
LINE = 11.5  # between lines of text
FILL, NESTED, OPEN_INPUT = "#eef4fa", "#fdf3e0", "#D55E00"


class Symbol:
    """The picture of a block. `inputs` and `outputs` give each port's height; `caption` stands below."""

    body: Point = (0.0, 0.0)

    def __init__(self, inputs: Sequence[str] = (), outputs: Sequence[str] = (), caption: str = "") -> None:
        self.caption = caption.splitlines()
        self.arrange(inputs, outputs)

    def arrange(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Put the ports in this order, from the top."""
        self.inputs, self.outputs = (
            {port: ROW * (row - (len(ports) - 1) / 2) for row, port in enumerate(ports)}
            for ports in (inputs, outputs)
        )

    @property
    def width(self) -> float:
        """The width of the body or of the caption, whichever is larger."""
        return max([self.body[0], *(width_of(line, SMALL) for line in self.caption)])

    @property
    def above(self) -> float:
        """How far the symbol reaches above its centre."""
        return self.body[1] / 2

    @property
    def below(self) -> float:
        """How far the symbol reaches below its centre, with its caption."""
        return self.body[1] / 2 + 9 * len(self.caption)

    def enter(self, pen: Pen, start: Point, port: str, x: float, y: float) -> None:
        """Draw the end of the wire into an input."""
        pen.arrow(start, (x - self.body[0] / 2, start[1]))

    def paint(self, pen: Pen, x: float, y: float) -> None:
        """Draw the symbol with its centre at (x, y)."""
        for row, line in enumerate(self.caption):
            pen.text(x, y + self.body[1] / 2 + 7 + 9 * row, line, SMALL, color=FAINT)

    def _outline(self, pen: Pen, x: float, y: float, fill: str, **style: object) -> None:
        width, height = self.body
        box = FancyBboxPatch((x - width / 2, y - height / 2), width, height, "round,pad=0,rounding_size=2")
        pen.shape(box, fill, **style)


class Waypoint(Symbol):
    """Keeps room free for a wire that passes through a column."""

    def __init__(self) -> None:
        super().__init__([""], [""])

    def enter(self, pen: Pen, start: Point, port: str, x: float, y: float) -> None:
        pen.line(start, (x, y))


class Terminal(Symbol):
    """A port of the subsystem that is drawn."""

    def __init__(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__(inputs, outputs)
        self.name, self.body = name, (width_of(name) + 14, 15)

    def paint(self, pen: Pen, x: float, y: float) -> None:
        width, height = self.body
        pen.shape(
            FancyBboxPatch((x - width / 2, y - height / 2), width, height, "round,pad=0,rounding_size=7")
        )
        pen.text(x, y, self.name)


class Box(Symbol):
    """Lines of text between the ports' names. Inputs that are `unfed` stand out."""

    def __init__(
        self,
        lines: Sequence[str],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        caption: str,
        nested: bool = False,
        unfed: Sequence[str] = (),
    ) -> None:
        self.lines, self.names, self.nested, self.unfed = lines, (inputs, outputs), nested, unfed
        self._sides = [
            max((width_of(name, SMALL) for name in side.values()), default=0) for side in self.names
        ]
        # Beside named ports the text takes the rows above them, which keeps the box narrow.
        self._head = LINE * len(lines) + 3 if any(self._sides) else 0
        rows = ROW * max(len(inputs), len(outputs), 1)
        width = max(*(width_of(line) + 12 for line in lines), sum(self._sides) + 20, 30)
        self.body = width, self._head + rows + 2 if self._head else max(rows, LINE * len(lines) + 16)
        super().__init__([*inputs], [*outputs], caption)

    def arrange(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().arrange(inputs, outputs)
        for side in (self.inputs, self.outputs):
            side.update({port: height + self._head / 2 for port, height in side.items()})

    def paint(self, pen: Pen, x: float, y: float) -> None:
        super().paint(pen, x, y)
        self._outline(pen, x, y, NESTED if self.nested else FILL, linewidth=1.5 if self.nested else 0.9)
        width, height = self.body
        first = y - height / 2 + 9 if self._head else y - LINE * (len(self.lines) - 1) / 2
        for row, line in enumerate(self.lines):
            pen.text(x, first + LINE * row, line)
        for port, level in self.inputs.items():
            style = {"color": OPEN_INPUT, "weight": "bold"} if port in self.unfed else {"color": FAINT}
            pen.text(x - width / 2 + 3, y + level, self.names[0][port], SMALL, ha="left", **style)
        for port, level in self.outputs.items():
            pen.text(x + width / 2 - 3, y + level, self.names[1][port], SMALL, ha="right", color=FAINT)


class Triangle(Symbol):
    """A gain."""

    def __init__(self, gain: str, inputs: Sequence[str], outputs: Sequence[str], caption: str) -> None:
        super().__init__(inputs, outputs, caption)
        self.gain, self.body = gain, (max(32, 1.35 * width_of(gain) + 12), 36)

    def paint(self, pen: Pen, x: float, y: float) -> None:
        super().paint(pen, x, y)
        left, half = x - self.body[0] / 2, self.body[1] / 2
        pen.shape(Polygon([(left, y - half), (left, y + half), (left + self.body[0], y)]), FILL)
        pen.text(left + 3, y, self.gain, ha="left")


class Junction(Symbol):
    """A sum or a product: a circle with up to three inputs, from above, from the left and from below."""

    RADIUS, REACH = 9.0, 23.0
    body = (2 * RADIUS, 2 * RADIUS)

    def __init__(self, sign: str, marks: Mapping[str, str], outputs: Sequence[str]) -> None:
        self.sign, self.marks = sign, marks
        super().__init__([*marks], outputs)

    def arrange(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().arrange(inputs, outputs)
        self.inputs = {port: self.REACH * (row - (len(inputs) == 3)) for row, port in enumerate(inputs)}

    @property
    def width(self) -> float:
        return 2 * self.RADIUS + 12

    @property
    def above(self) -> float:
        return max(self.RADIUS + 3, -min(self.inputs.values()))

    @property
    def below(self) -> float:
        return max(self.RADIUS, *self.inputs.values())

    def enter(self, pen: Pen, start: Point, port: str, x: float, y: float) -> None:
        if side := np.sign(self.inputs[port]):
            pen.arrow(start, (x, start[1]), (x, y + side * self.RADIUS))
            pen.text(x + 8, y + side * (self.RADIUS + 6), self.marks[port])
        else:
            super().enter(pen, start, port, x, y)
            pen.text(x - self.RADIUS - 6, y - 8, self.marks[port])

    def paint(self, pen: Pen, x: float, y: float) -> None:
        pen.shape(Circle((x, y), self.RADIUS))
        pen.text(x, y, self.sign, NORMAL + 1)
