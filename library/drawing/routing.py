"""Wires at right angles between two columns of symbols."""

from collections.abc import Sequence

from covey.drawing.pen import Pen

TRACK = 8.0
NEAR = 3.0  # two wires any closer read as one
OVERLAP = 100  # how many crossings it is worth to keep two wires off one line


class Channel:
    """Net n joins the heights `left[n]` and `right[n]`, along a vertical track of its own."""

    def __init__(self, left: Sequence[Sequence[float]], right: Sequence[Sequence[float]]) -> None:
        self.left, self.right = left, right
        self.reach = [(min(*a, *b), max(*a, *b)) for a, b in zip(left, right, strict=True)]
        bent = [net for net, (top, bottom) in enumerate(self.reach) if top < bottom]
        order: list[int] = []
        for net in bent * 2:  # the second round lets the early ones move
            others = [other for other in order if other != net]
            order = min(
                ([*others[:place], net, *others[place:]] for place in range(len(others) + 1)),
                key=lambda trial: self._crossings(trial, trial.index(net)),
            )
        self.tracks: dict[int, float] = {}
        for net in order:
            beside = [x for other, x in self.tracks.items() if self._share_height(net, other)]
            self.tracks[net] = max(beside, default=-TRACK / 2) + TRACK
        self.width = max(self.tracks.values(), default=-TRACK / 2) + TRACK / 2

    def _share_height(self, a: int, b: int) -> bool:
        return self.reach[a][0] < self.reach[b][1] + TRACK and self.reach[b][0] < self.reach[a][1] + TRACK

    def _crossings(self, order: list[int], place: int) -> int:
        pairs = [(a, order[place]) for a in order[:place]] + [(order[place], b) for b in order[place + 1 :]]
        return sum(
            sum(self.reach[a][0] < y < self.reach[a][1] for y in self.left[b])
            + sum(self.reach[b][0] < y < self.reach[b][1] for y in self.right[a])
            + OVERLAP * sum(abs(y - z) < NEAR for y in self.right[a] for z in self.left[b])
            for a, b in pairs
        )

    def paint(self, pen: Pen, x: float, y: float) -> None:
        """Draw the wires, with the channel's top left corner at (x, y)."""
        for net, (left, right) in enumerate(zip(self.left, self.right, strict=True)):
            track = self.tracks.get(net, 0.0)
            # Two nets that swap heights overlap in either order, so the first steps aside.
            later = [z for other, at in self.tracks.items() if at > track for z in self.left[other]]
            lanes = [z + 2 * NEAR * any(abs(z - taken) < NEAR for taken in later) for z in right]
            top, bottom = min(*left, *lanes), max(*left, *lanes)
            pen.line((x + track, y + top), (x + track, y + bottom))
            for z in left:
                pen.line((x, y + z), (x + track, y + z))
            for z, lane in zip(right, lanes, strict=True):
                pen.line((x + track, y + lane), (x + self.width, y + lane), (x + self.width, y + z))
            for z in {*left, *lanes}:
                if [*left, *lanes].count(z) + (z > top) + (z < bottom) > 2:
                    pen.dot(x + track, y + z)
