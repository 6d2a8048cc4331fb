"""A team in motion."""

import base64
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.animation import FFMpegWriter, PillowWriter
from matplotlib.artist import Artist

from covey.core.errors import ModelError
from covey.plots.canvas import axes_for, finish, laid_out
from covey.plots.reading import Signal
from covey.plots.scenes import Scene
from covey.results.files import PathLike, suffix_of, writing

MOST_FRAMES = 2000  # a GIF is held in memory until it is written


class Animation:
    """Frames that are drawn when they are saved, or shown in a notebook."""

    def __init__(self, scene: Scene, samples: np.ndarray, fps: float, trail: float, ax: Any) -> None:
        self.scene, self.samples, self.fps, self.trail = scene, samples, fps, trail
        (self.ax,) = axes_for(ax, 1, height=4.2)
        self._drawn: list[Artist] = []
        scene.frame(self.ax, scene.places)
        finish([self.ax], scene.key([self.ax]), None)
        self.show(0)

    def show(self, frame: int) -> None:
        """Put one frame on the axes."""
        for artist in self._drawn:
            artist.remove()
        self._drawn = self.scene.draw(self.ax, self.samples[frame], self.trail)

    def save(self, path: PathLike, dpi: float = 80) -> None:
        """Write a GIF or, with ffmpeg, an MP4."""
        writers = {".gif": PillowWriter, ".mp4": FFMpegWriter}
        kind: Any = writers[suffix_of(path, writers)]
        if not kind.isAvailable():
            raise ModelError(f"{path}: MP4 needs ffmpeg, which was not found; a .gif needs nothing")
        figure: Any = self.ax.get_figure(root=True)
        writer = kind(self.fps)
        with writing(path) as draft, laid_out(figure), writer.saving(figure, draft, dpi):
            for frame in range(len(self.samples)):
                self.show(frame)
                writer.grab_frame()

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "team.gif"))
            encoded = base64.b64encode(path.read_bytes()).decode()
        return f'<img alt="the team in motion" src="data:image/gif;base64,{encoded}"/>'


def animate(
    run: xr.Dataset,
    path: PathLike | None = None,
    *,
    frames: int = 100,
    fps: float = 20,
    signal: Signal | None = None,
    graph: Any = None,
    lost: Signal | None = None,
    plane: Sequence[int] = (0, 1),
    trail: float = 1.0,
    ax: Any = None,
) -> Animation:
    """The team with its live links, in `frames` even steps, written to `path` if one is given.

    The other arguments are those of `snapshots`.
    """
    if not 1 <= frames <= MOST_FRAMES or not fps > 0:
        raise ModelError(f"expected 1 to {MOST_FRAMES} frames at a positive fps, got {frames!r} at {fps!r}")
    scene = Scene(run, signal, graph, lost, plane)
    samples = np.unique(np.linspace(0, len(scene.time) - 1, int(frames)).round().astype(int))
    animation = Animation(scene, samples, fps, trail, ax)
    if path is not None:
        animation.save(path)
    return animation
