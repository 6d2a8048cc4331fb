"""Lines, shapes and text on a page that is measured in points, with y downwards."""

import functools
import io
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle, Patch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from covey.plots.canvas import PLAIN, TEXT_AS_TEXT, save
from covey.results.files import PathLike

Point: TypeAlias = tuple[float, float]
INK, FAINT = "#1a1a1a", "#5c6670"
NORMAL, SMALL = 9.0, 7.0
MARGIN = 8.0
MOST_PIXELS = 16_000  # along a side; viewers refuse much more


@functools.lru_cache(maxsize=4096)
def width_of(text: str, size: float = NORMAL, weight: Any = "normal") -> float:
    """The width of a text in points."""
    font = FontProperties(size=size, weight=weight)
    with warnings.catch_warnings(action="ignore"):  # a letter that the font lacks still takes its room
        return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


class Pen:
    """Collects what is drawn on one page, until `finish` writes it."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure(((width + 2 * MARGIN) / 72, (height + 2 * MARGIN) / 72))
        self.figure.set_layout_engine("none")
        page = Affine2D().translate(MARGIN, -height - MARGIN).scale(1 / 72, -1 / 72)
        self._page = page + self.figure.dpi_scale_trans
        self._lines: list[Any] = []
        self._marks: list[Patch] = []

    def text(self, x: float, y: float, text: str, size: float = NORMAL, **style: Any) -> None:
        """Write text, centred on (x, y) unless `style` says otherwise."""
        style = {"ha": "center", "color": INK, **style, **PLAIN}
        self.figure.text(x, y + 0.36 * size, text, size=size, transform=self._page, **style)

    def shape(self, patch: Patch, fill: str = "white", **style: Any) -> None:
        """Draw a filled shape with an outline."""
        patch.update({"facecolor": fill, "edgecolor": INK, "linewidth": 0.9, **style})
        patch.set_transform(self._page)
        self.figure.add_artist(patch)

    def line(self, *points: Point) -> None:
        """Draw a wire through these points."""
        self._lines.append(points)

    def arrow(self, *points: Point) -> None:
        """Draw a wire through these points, with an arrowhead at the last."""
        tip = np.array(points[-1])
        along = (tip - points[-2]) / np.hypot(*(tip - points[-2]))
        base, across = tip - 6 * along, 2.4 * along[::-1] * [1, -1]
        self.line(*points[:-1], tuple(base))
        self._marks.append(Polygon([tip, base + across, base - across]))

    def dot(self, x: float, y: float) -> None:
        """Mark a point at which a wire branches."""
        self._marks.append(Circle((x, y), 1.9))

    def web(self, lines: Sequence[Sequence[Point]]) -> None:
        """Draw thin lines behind everything else."""
        self.figure.add_artist(LineCollection(lines, colors="0.7", lw=0.5, transform=self._page, zorder=0))

    def finish(self, path: PathLike | None) -> str | None:
        """Write the page to `path`, or give it as SVG text."""
        wires = Path.make_compound_path(*map(Path, self._lines))  # as one path, joints do not show
        self.shape(PathPatch(wires), "none", linewidth=0.8, capstyle="projecting", snap=True)
        self.figure.add_artist(PatchCollection(self._marks, color=INK, lw=0, transform=self._page, zorder=2))
        if path is not None:
            save(self.figure, path, dpi=min(150, MOST_PIXELS / self.figure.get_size_inches().max()))
            return None
        with matplotlib.rc_context(TEXT_AS_TEXT):
            self.figure.savefig(svg := io.StringIO(), format="svg")
        return svg.getvalue()
