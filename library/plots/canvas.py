"""Figures, panels, legends and files. Nothing here touches pyplot or a lasting Matplotlib setting."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from covey.core.errors import ModelError
from covey.results.files import PathLike, suffix_of, writing

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which a name shows as it was typed."""
TEXT_AS_TEXT: dict[Any, Any] = {"svg.fonttype": "none", "pdf.fonttype": 42}
QUICK_PNG: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}}  # the usual 6 gains little on plots
WIDTH = 7.0  # in inches, which spans both columns of a page
LEGEND_ROW = 0.18  # inches
MOST_PANELS = 24


class Sheet(Figure):
    """A figure with one legend below its panels, which shows itself in a notebook."""

    entries: dict[str, Artist] = {}
    legend_rows = 2
    """The number of rows of the legend that the figure has room for."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def panels(rows: int = 1, columns: int = 1, height: float | None = None, **shared: Any) -> np.ndarray:
    """A new figure's axes, as a (rows, columns) array. `height` is a row's, in inches."""
    height = height or (2.8 if rows == 1 else 1.7)
    figure = Sheet((WIDTH, 0.8 + rows * height), layout=ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.08))
    axes = figure.subplots(rows, columns, squeeze=False, **shared)
    for spine in (spine for panel in axes.flat for spine in panel.spines.values()):
        spine.set_in_layout(False)  # it needs no room, and to measure it places every tick anew
    return axes


def axes_for(ax: Any, count: int, columns: int = 1, **layout: Any) -> list[Axes]:
    """`count` axes: the given ones, or new ones in that many columns."""
    if count > MOST_PANELS:
        raise ModelError(f"expected at most {MOST_PANELS} panels, got {count}; select fewer, as with isel")
    if ax is None:
        made = list(panels(-(-count // columns), columns, **layout).flat)
        for spare in made[count:]:
            spare.remove()
        return made[:count]
    given = list(np.ravel(ax))
    if len(given) != count or not all(isinstance(axes, Axes) for axes in given):
        raise ModelError(f"ax: expected {count} Matplotlib axes, one for each panel, got {ax!r:.80}")
    return given


def finish(axes: list[Axes], entries: Mapping[str, Artist], title: str | None) -> Any:
    """Add the legend and the title, and give the axes as the user gets them: one, or an array."""
    figure = axes[0].figure
    if entries:
        _legend(axes[0], entries)
    if title and isinstance(figure, Sheet) and len(axes) > 1:
        figure.suptitle(title, **PLAIN)
    elif title:
        axes[0].set_title("\n".join(filter(None, [title, axes[0].get_title()])), fontsize="medium", **PLAIN)
    return axes[0] if len(axes) == 1 else np.array(axes)


def _legend(ax: Axes, entries: Mapping[str, Artist]) -> None:
    figure = ax.figure
    if isinstance(figure, Sheet):
        entries = figure.entries = {**figure.entries, **entries}
        figure.legends.clear()
        fitting = max(1, int(figure.get_figwidth() * 13 / (max(map(len, entries)) + 6)))
        rows = -(-len(entries) // fitting)
        if rows > figure.legend_rows:
            figure.set_figheight(figure.get_figheight() + LEGEND_ROW * (rows - figure.legend_rows))
            figure.legend_rows = rows
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": -(-len(entries) // rows)}
        legend = figure.legend([*entries.values()], [*entries], frameon=False, fontsize="small", **place)
    else:
        legend = ax.legend([*entries.values()], [*entries], fontsize="small")
    for text in legend.get_texts():
        text.update(PLAIN)


@contextlib.contextmanager
def laid_out(figure: Any) -> Iterator[None]:
    """Lay the figure out once and hold it so. Matplotlib would otherwise draw each picture twice."""
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)
    try:
        yield
    finally:
        if engine is not None:
            figure.set_layout_engine(engine)


def save(drawn: Any, path: PathLike, dpi: float = 150) -> None:
    """Write the figure that holds these axes as PNG, PDF or SVG. Text stays text in the last two."""
    first = np.ravel(drawn)[0] if isinstance(drawn, list | tuple | np.ndarray) else drawn
    if not isinstance(first, Artist):
        raise ModelError(f"expected a plot's axes and then a path, got {type(first).__name__} first")
    suffix = suffix_of(path, (".png", ".pdf", ".svg"))
    figure: Any = first.get_figure(root=True)
    with writing(path) as draft, matplotlib.rc_context(TEXT_AS_TEXT), laid_out(figure):
        figure.savefig(draft, format=suffix[1:], dpi=dpi, **(QUICK_PNG if suffix == ".png" else {}))
