"""Constants that are stored sparsely, as pruned models have them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from nnkiln.ir.types import I64, Array
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_EVALUATED_BYTES

Level: TypeAlias = int | tuple[Array, Array]
"""One axis of the traversal: its size if it is dense, else its CSR segments and indices."""

_DAMAGED = "its sparse index is damaged"


def densify(
    elements: Array,
    shape: tuple[int, ...],
    levels: Sequence[Level],
    order: Sequence[int],
    blocked: Sequence[int],
) -> Array:
    """Expand a sparse tensor, whose `levels` traverse the axes in `order`.

    With block sparsity, the extra axis `rank + i` indexes within a block of axis `blocked[i]`.
    """
    rank, count = len(shape), math.prod(shape)
    require(count * elements.itemsize <= MAX_EVALUATED_BYTES, f"it is too large: {list(shape)}")
    require(rank and len(levels) == len(order) == rank + len(blocked), _DAMAGED)
    require(sorted(order) == list(range(len(order))), _DAMAGED)
    require(all(0 <= axis < rank for axis in blocked), _DAMAGED)
    paths = np.zeros((1, 0), I64)
    for level in levels:
        if isinstance(level, int):
            require(0 < level * len(paths) <= count, _DAMAGED)
            counts, indices = np.full(len(paths), level), np.tile(np.arange(level), len(paths))
        else:
            counts, indices = np.diff(level[0]), level[1]
            fits = (
                len(counts) == len(paths) and (counts >= 0).all() and counts.sum() == len(indices)
            )
            require(fits, _DAMAGED)
        paths = np.column_stack([np.repeat(paths, counts, axis=0), indices])
    coordinates = paths.T[np.argsort(order)]
    for within, axis in enumerate(blocked, rank):
        block = levels[order.index(within)]
        require(isinstance(block, int), _DAMAGED)
        coordinates[axis] = coordinates[axis] * block + coordinates[within]
    inside = (coordinates[:rank].T >= 0) & (shape > coordinates[:rank].T)
    require(len(paths) == len(elements) and inside.all(), _DAMAGED)
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(coordinates[:rank])] = elements
    return dense
