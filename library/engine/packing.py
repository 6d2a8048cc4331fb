"""Packs many small arrays into a few vectors.

Passing one array to a compiled program costs as much as a step of a small model.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import jax
import numpy as np

from covey.core.component import Array

SMALL = 256

Packed = tuple[dict[str, Array], list[Array]]
"""One vector for the small arrays of each type, and the large arrays as they are."""


def packed(tree: Any) -> Packed:
    """The arrays of a tree, with the small ones of each type joined in one vector."""
    small: dict[str, list[Array]] = defaultdict(list)
    large: list[Array] = []
    for leaf in jax.tree.leaves(tree):
        (small[leaf.dtype.char] if leaf.size <= SMALL else large).append(leaf)
    return {kind: np.concatenate(leaves, axis=None) for kind, leaves in small.items()}, large


def unpacked(arrays: Packed, like: Any) -> Any:
    """The tree that was packed. `like` is any tree with the same shapes and types."""
    vectors, large, used = arrays[0], iter(arrays[1]), defaultdict[str, int](int)

    def take(leaf: Any) -> Array:
        if leaf.size > SMALL:
            return next(large)
        start = used[leaf.dtype.char]
        used[leaf.dtype.char] += leaf.size
        return jax.lax.slice(vectors[leaf.dtype.char], [start], [start + leaf.size]).reshape(leaf.shape)

    return jax.tree.map(take, like)
