"""Places symbols in columns from left to right, so that few wires cross and many run straight."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import optimize, sparse

from covey.drawing.ordering import forward, layered
from covey.drawing.pen import FAINT, SMALL, Pen, Point, width_of
from covey.drawing.routing import TRACK, Channel
from covey.drawing.symbols import ROW, Box, Junction, Symbol, Waypoint

Pin: TypeAlias = tuple[Hashable, str]
"""A symbol's key and one of its ports."""
GAP = ROW  # between the symbols of a column, so that wires side by side meet ports side by side
LEAD = 12.0  # the length of wire before an input, which holds its arrowhead


class Net(NamedTuple):
    """One signal: an output, the inputs that it feeds, and the text on its wire."""

    source: Pin
    targets: list[Pin]
    label: str


class Span(NamedTuple):
    """The pins that one net joins between two columns."""

    left: list[Pin]
    right: list[Pin]


class Layout:
    """The positions of the symbols and wires of one level.

    `first` and `last` are the keys of symbols that get the outermost columns to themselves.
    """

    def __init__(
        self,
        symbols: Mapping[Hashable, Symbol],
        nets: Sequence[Net],
        first: Collection[Hashable] = (),
        last: Collection[Hashable] = (),
    ) -> None:
        self.symbols, self.nets = dict(symbols), nets
        wires = [(net.source[0], key) for net in nets for key, _ in net.targets]
        sums = [key for key, symbol in symbols.items() if isinstance(symbol, Junction)]
        places = layered(symbols, forward(symbols, wires, sums).edges, source=first, sink=last)
        ranks = sorted({x for x, _ in places.values()})
        self.column = {key: ranks.index(x) for key, (x, _) in places.items()}
        self.spans: dict[tuple[int, int], Span] = defaultdict(lambda: Span([], []))
        """The spans by net and channel. Channel c lies to the left of column c."""
        self._returning: list[Hashable] = []
        for number, net in enumerate(nets):
            self._thread(number, net)
        self.columns = self._ordered(len(ranks))
        self.y = self._heights()
        self._reach_out()
        self.height = max(self.y[key] + symbol.below for key, symbol in self.symbols.items())
        self._spread()

    def _thread(self, number: int, net: Net) -> None:
        """Give a net a waypoint in each column that it passes, forwards or on its way back."""
        start, ends = self.column[net.source[0]], [self.column[key] for key, _ in net.targets]
        self.spans[number, start + 1].left.append(net.source)
        for column in [*range(start + 1, max(ends)), *range(min(ends), start + 1)]:
            key = (number, column)
            self.symbols[key], self.column[key] = Waypoint(), column
            self.spans[number, column].right.append((key, ""))
            self.spans[number, column + 1].left.append((key, ""))
            self._returning += [key] * (column <= start)
        for target, column in zip(net.targets, ends, strict=True):
            self.spans[number, column].right.append(target)

    def _ordered(self, count: int) -> list[list[Hashable]]:
        """The keys of each column from the top, with feedback below. Ports turn towards their wires."""
        edges: list[tuple] = [(key, ("span", at)) for at, span in self.spans.items() for key, _ in span.left]
        edges += [(("span", at), key) for at, span in self.spans.items() for key, _ in span.right]
        nodes = [*self.symbols, *(("span", at) for at in self.spans)]
        level = {node: y for node, (_, y) in layered(nodes, edges).items()}
        columns = [[key for key in self.symbols if self.column[key] == column] for column in range(count)]
        if (
            sum(
                level[key] - np.mean([level[k] for k in columns[self.column[key]]]) for key in self._returning
            )
            < 0
        ):
            level = {node: -y for node, y in level.items()}
        arriving, leaving = dict[Pin, tuple](), dict[Pin, tuple]()
        for at, span in self.spans.items():
            for pins, others, found in ((span.right, span.left, arriving), (span.left, span.right, leaving)):
                for pin in pins:
                    far = [level[key] for key, _ in others or pins if key != pin[0]] or [level[pin[0]]]
                    found[pin] = np.mean(far), level["span", at]
        for key, symbol in self.symbols.items():
            symbol.arrange(
                [p for _, p in sorted((arriving.get((key, p), (np.inf,)), p) for p in symbol.inputs)],
                [p for _, p in sorted((leaving.get((key, p), (np.inf,)), p) for p in symbol.outputs)],
            )
        return [sorted(keys, key=level.__getitem__) for keys in columns]

    def _heights(self) -> dict[Hashable, float]:
        """Each symbol's height. A linear program minimises vertical wire, and keeps symbols apart."""
        index, symbols = {key: i for i, key in enumerate(self.symbols)}, self.symbols
        costs, rows = [1e-3] * len(index), list[tuple[dict[int, int], float]]()
        for column in self.columns:
            for upper, lower in itertools.pairwise(column):
                room = symbols[upper].below + GAP + symbols[lower].above
                rows.append(({index[upper]: 1, index[lower]: -1}, -room))
        for span in self.spans.values():
            pins = [(key, symbols[key].outputs[port]) for key, port in span.left]
            pins += [(key, symbols[key].inputs[port]) for key, port in span.right]
            (a, level_a), *others = pins
            for b, level_b in (pin for pin in others if pin[0] != a):
                passing = isinstance(symbols[a], Waypoint) + isinstance(symbols[b], Waypoint)
                for sign in (1, -1):
                    rows.append(
                        ({index[a]: sign, index[b]: -sign, len(costs): -1}, sign * (level_b - level_a))
                    )
                turns = self.column[a] == self.column[b] or (isinstance(symbols[b], Junction) and level_b)
                is_aside = isinstance(symbols[a], Box) and not symbols[a].inputs  # the main path goes first
                costs.append(0.2 if turns else 0.7 if is_aside else (1.5, 1, 8)[passing])
        matrix = sparse.dok_array((len(rows), len(costs)))
        for row, (entries, _) in enumerate(rows):
            matrix[row, [*entries]] = [*entries.values()]
        bounds = [(symbol.above, None) for symbol in symbols.values()] + [(0, None)] * (
            len(costs) - len(index)
        )
        best = np.zeros(len(costs))
        for _ in range(3):  # a short step costs more each round, until it is gone
            weights = costs / np.sqrt(GAP + best)
            best = optimize.linprog(weights, matrix, [limit for _, limit in rows], bounds=bounds).x
        return dict(zip(symbols, best.tolist(), strict=False))

    def _reach_out(self) -> None:
        """Let a wire run straight until it turns into a circle, where nothing is in its way."""
        for span in self.spans.values():
            for key, port in span.right if span.left else ():
                symbol, wanted = self.symbols[key], self.level(span.left[0], "outputs") - self.y[key]
                if not isinstance(symbol, Junction) or wanted * symbol.inputs[port] <= Junction.REACH**2:
                    continue
                top, bottom = sorted([self.y[key], self.y[key] + wanted])
                if not any(
                    top - GAP / 2 < self.y[k] + self.symbols[k].below
                    and self.y[k] - self.symbols[k].above < bottom + GAP / 2
                    for k in self.columns[self.column[key]]
                    if k != key
                ):
                    symbol.inputs[port] = wanted

    def level(self, pin: Pin, side: str) -> float:
        """The height of one of the "inputs" or "outputs"."""
        return round(self.y[pin[0]] + getattr(self.symbols[pin[0]], side)[pin[1]], 3)

    def _spread(self) -> None:
        """Give each column and each channel the width that it needs."""
        self.x: dict[Hashable, float] = {}
        self.channels: list[tuple[float, Channel, list[Span]]] = []
        labels: dict[Hashable, float] = defaultdict(float)
        for net in self.nets:
            labels[net.source[0]] = max(labels[net.source[0]], width_of(net.label, SMALL) + 6)
        edge = 0.0
        for number, column in enumerate([*self.columns, []]):
            spans = [span for (_, channel), span in self.spans.items() if channel == number]
            channel = Channel(
                [[self.level(pin, "outputs") for pin in span.left] for span in spans],
                [[self.level(pin, "inputs") for pin in span.right] for span in spans],
            )
            self.channels.append((edge, channel, spans))
            edge += channel.width + LEAD * bool(spans and column)
            width = max((self.symbols[key].width for key in column), default=0)
            self.x |= dict.fromkeys(column, edge + width / 2)
            ends = [width / 2 + self.symbols[key].body[0] / 2 + labels[key] for key in column]
            edge += max([width, *ends]) + TRACK * (not spans and number > 0 and bool(column))
        self.width = edge

    def paint(self, pen: Pen, x: float, y: float) -> None:
        """Draw everything, with the top left corner at (x, y)."""

        def outlet(pin: Pin) -> Point:
            return x + self.x[pin[0]] + self.symbols[pin[0]].body[0] / 2, y + self.level(pin, "outputs")

        for key, symbol in self.symbols.items():
            symbol.paint(pen, x + self.x[key], y + self.y[key])
        for net in self.nets:
            pen.text(
                outlet(net.source)[0] + 3,
                outlet(net.source)[1] - 5.5,
                net.label,
                SMALL,
                ha="left",
                color=FAINT,
            )
        for edge, channel, spans in self.channels:
            channel.paint(pen, x + edge, y)
            for span in spans:
                for pin in span.left:
                    pen.line(outlet(pin), (x + edge, outlet(pin)[1]))
                for key, port in span.right:
                    start = x + edge + channel.width, y + self.level((key, port), "inputs")
                    self.symbols[key].enter(pen, start, port, x + self.x[key], y + self.y[key])
