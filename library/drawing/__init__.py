"""Block diagrams and networks as SVG, PNG or PDF."""

from covey.drawing.network import draw_network
from covey.drawing.schematic import draw

__all__ = ["draw", "draw_network"]
