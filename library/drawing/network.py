"""The layers of a neural network."""

import itertools
from collections.abc import Sequence
from typing import Any

import bdsim
from matplotlib.patches import Circle

from covey.core.errors import ModelError, unknown
from covey.drawing.pen import FAINT, SMALL, Pen, width_of
from covey.drawing.schematic import traced_start
from covey.drawing.symbols import FILL, NESTED
from covey.hierarchy.elaboration import elaborate
from covey.results.files import PathLike

RADIUS, ROW, COLUMN = 8.0, 24.0, 120.0
SHOWN = 6  # the most neurons drawn in a layer; dots stand for the rest


def draw_network(
    network: Any, path: PathLike | None = None, *, block: str = "controller.network"
) -> str | None:
    """Draw a network's layers to a .svg, .png or .pdf file, or without a path give the SVG text.

    `network` lists the layers' sizes from the inputs to the outputs, such as [2, 10, 10, 1]. Or it is
    a diagram, in which the block at the path `block` has one weight matrix per layer as its states.
    """
    if isinstance(network, bdsim.BlockDiagram):
        sizes, weights = _read(network, block)
    elif (
        isinstance(network, Sequence)
        and len(network) > 1
        and all(isinstance(n, int) and n > 0 for n in network)
    ):
        sizes, weights = list(network), [""] * (len(network) - 1)
    else:
        raise ModelError(f"expected a diagram, or the sizes of two or more layers, got {network!r:.60}")
    titles = ["inputs", *["hidden"] * (len(sizes) - 2), "outputs"]
    left, height = width_of("outputs") / 2 + 12, ROW * (SHOWN + 2)
    pen, layers = Pen(2 * left + COLUMN * len(weights), height + 40), []
    for column, (size, title) in enumerate(zip(sizes, titles, strict=True)):
        x, constant = left + COLUMN * column, ["1"] * (column < len(weights))
        marks = constant + (["s" if title == "hidden" else ""] * min(size, SHOWN))
        marks[-3:-2] += ["⋮"] * (size > SHOWN)
        layer = [
            (x, 18 + height / 2 + ROW * (row - (len(marks) - 1) / 2), mark) for row, mark in enumerate(marks)
        ]
        layers.append([neuron for neuron in layer if neuron[2] != "⋮"])
        for _, y, mark in layer:
            if mark != "⋮":
                pen.shape(Circle((x, y), RADIUS), NESTED if mark == "1" else FILL)
            pen.text(x, y, mark)
        pen.text(x, 6, f"{size} {title.removesuffix('s') if size == 1 else title}")
    for column, ((before, after), name) in enumerate(zip(itertools.pairwise(layers), weights, strict=True)):
        pen.web([[a[:2], b[:2]] for a in before for b in after if b[2] != "1"])
        x = left + COLUMN * (column + 0.5)
        pen.text(x, height + 22, name, weight="bold")
        pen.text(x, height + 34, f"{sizes[column] + 1}×{sizes[column + 1]} weights", SMALL, color=FAINT)
    return pen.finish(path)


def _read(bd: bdsim.BlockDiagram, block: str) -> tuple[list[int], list[str]]:
    """The layers' sizes and the weights' names. A matrix's first row multiplies the constant 1."""
    netlist = elaborate(bd)
    if block not in netlist.nodes:
        raise unknown("block", block, netlist.nodes)
    flowing, memory, _ = traced_start(netlist)
    shapes = [state.shape[-2:] for state in (flowing | memory.states).get(block, ())]
    is_chain = all(len(shape) == 2 for shape in shapes) and all(
        b[0] == a[1] + 1 for a, b in itertools.pairwise(shapes)
    )
    if not shapes or not is_chain:
        raise ModelError(
            f"{block}: its states are no chain of weight matrices; pass the layers' sizes instead"
        )
    return [shapes[0][0] - 1, *(shape[1] for shape in shapes)], list(netlist.nodes[block].component.states)
