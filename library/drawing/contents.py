"""Which blocks and wires of one level a drawing shows."""

import contextlib
from collections import Counter, defaultdict

import networkx as nx

from covey.core.errors import ModelError
from covey.drawing.captions import is_plain_box, kind_of
from covey.drawing.ordering import forward
from covey.hierarchy.wiring import BOUNDARY, End, Wiring, ports

MOST_BLOCKS = 500
RECORDERS = ("Split", "DisturbanceRows")  # left out where they feed no block
BUSY = 30  # wires on one level
SHARED = 3  # blocks that read one signal


class Contents:
    """The blocks and wires that are drawn on one level of the hierarchy.

    `feeds` maps the input at which each drawn wire ends to the output at which it starts.
    On a busy level, a signal that many blocks read under its own name is wired only to the first of
    them, unless `all_wires` is set. `by_name` lists such signals for each of the others.
    """

    def __init__(self, wiring: Wiring, all_wires: bool) -> None:
        if (count := len(wiring.parts)) > MOST_BLOCKS:
            raise ModelError(f"a drawing takes {MOST_BLOCKS} blocks on a level, got {count}; use subsystems")
        self.wiring, feeds = wiring, _feeds(wiring)
        feeding = {name for name, _ in feeds.values()}
        self.blocks = [
            name for name in wiring.parts if name in feeding or kind_of(wiring.part(name)) not in RECORDERS
        ] or list(wiring.parts)
        self.feeds = {end: source for end, source in feeds.items() if end[0] in (BOUNDARY, *self.blocks)}
        self.by_name: dict[str, list[str]] = defaultdict(list)
        if len(self.feeds) > BUSY and not all_wires:
            self._unclutter()

    def _unclutter(self) -> None:
        wires = [(source[0], end[0]) for end, source in self.feeds.items() if source[0] and end[0]]
        order = {name: i for i, name in enumerate(nx.topological_sort(forward(self.blocks, wires)))}
        senders = Counter(port for _, port in set(self.feeds.values()))
        readers = defaultdict(list)
        for (name, port), source in self.feeds.items():
            if name and port == source[1] and senders[port] == 1 and is_plain_box(self.wiring.part(name)):
                readers[port].append(name)
        for port, names in readers.items():
            for name in sorted(names, key=order.__getitem__)[1:] if len(names) >= SHARED else ():
                del self.feeds[name, port]
                self.by_name[name].append(port)


def _feeds(wiring: Wiring) -> dict[End, End]:
    inputs = [(name, port) for name in wiring.parts for port in ports(wiring.part(name), "inputs")]
    feeds = {}
    for end in [*inputs, *((BOUNDARY, port) for port in wiring.outputs)]:
        with contextlib.suppress(ModelError):  # its source is yet to be added
            if source := wiring.feeder(*end):
                feeds[end] = source
    return feeds
