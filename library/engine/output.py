"""Takes the samples of each burst to their place in the result."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from covey.core.component import Array

LARGE = 2**22  # bytes of output, from which filling fresh memory takes long enough for threads to help
THREADS = 2


class Output:
    """Copies a large result in other threads, while the next burst is computed."""

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self.columns, self.done, self.is_finite = columns, 0, True
        self._pool = ThreadPoolExecutor(THREADS) if sum(column.nbytes for column in columns) > LARGE else None
        self._copies: deque[Future[None]] = deque()

    def __enter__(self) -> Output:
        return self

    def __exit__(self, *error: Any) -> None:
        if self._pool:
            self._pool.shutdown()
        for copy in self._copies:
            copy.result()

    def extend(self, buffers: Sequence[Array], samples: int) -> None:
        """Take new samples from the start of each buffer, until there are so many."""
        rows, self.done = slice(self.done, samples), samples
        if not self._pool:
            return self._copy(buffers, rows)
        if len(self._copies) > THREADS:  # or the buffers would pile up
            self._copies.popleft().result()
        self._copies.append(self._pool.submit(self._copy, buffers, rows))

    def _copy(self, buffers: Sequence[Array], rows: slice) -> None:
        for column, buffer in zip(self.columns, buffers, strict=True):
            new = column[rows]
            new[...] = values = np.asarray(buffer)[tuple(map(slice, new.shape))]  # it may take fewer seeds
            if not np.isfinite(values.sum()):
                self.is_finite = False
