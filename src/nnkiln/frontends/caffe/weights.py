"""A layer's learned blobs, as constants of the shapes that its rule expects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln.errors import require
from nnkiln.frontends.caffe.reader import Blobs
from nnkiln.ir.sizes import Size, fixed_all
from nnkiln.ir.types import F32, Array
from nnkiln.ir.values import Value, constant

_RAW_TYPES = ("<f8", "<f4", "<f2")
_MISMATCH = "check that the prototxt and the caffemodel belong together, and the inputs' shapes"


class Weights:
    """Hands out blobs in the order in which Caffe stores them."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs, self.taken = blobs, 0

    def take(self, *shape: Size) -> Value:
        """The next blob. Old files pad shapes to rank 4, so axes of size 1 may differ."""
        require(self.blobs, "the caffemodel has no weights for a layer of this name", _MISMATCH)
        count = len(self.blobs)
        require(self.taken < count, f"it needs more than its {count} blob(s) of weights", _MISMATCH)
        require(
            all(isinstance(size, int) for size in shape),
            f"its weights would have the shape {list(shape)}, which varies",
            "fix that size with --dim or --input-shape",
        )
        blob, sizes = self.blobs[self.taken], fixed_all(shape)
        data, stored = _numbers(blob), _shape(blob)
        about = f"blob {self.taken} of its weights has the shape {stored}"
        require(_squeezed(stored) == _squeezed(sizes), f"{about}, not {list(sizes)}", _MISMATCH)
        require(data.size == math.prod(sizes), f"{about}, but holds {data.size} numbers")
        self.taken += 1
        return constant(data.reshape(sizes))

    def check_all_taken(self) -> None:
        count = len(self.blobs)
        require(self.taken == count, f"it uses {self.taken} of its {count} blobs", _MISMATCH)


def _numbers(blob: Any) -> Array:
    with np.errstate(all="ignore"):
        if blob.HasField("raw_data"):
            dtype = np.dtype(_RAW_TYPES[blob.raw_data_type])
            raw = blob.raw_data
            return np.frombuffer(raw, dtype, len(raw) // dtype.itemsize).astype(F32)
        return np.array(blob.double_data or blob.data, F32)


def _shape(blob: Any) -> list[int]:
    old = [blob.num, blob.channels, blob.height, blob.width]
    return old if any(old) else list(blob.shape.dim)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
