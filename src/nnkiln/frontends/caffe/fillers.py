"""Fillers, which give a layer its weights until the caffemodel replaces them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from nnkiln.ir.types import F32, Array
from nnkiln.support.errors import require

Filler: TypeAlias = Mapping[str, Any]
"""The fields of a filler's message that are set."""

ZEROS: Filler = {"value": 0.0}
ONES: Filler = {"value": 1.0}


def _constant(filler: Filler, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(F32.type(filler.get("value", 0.0)), shape)


def _bilinear(filler: Filler, shape: tuple[int, ...]) -> Array:
    is_square = len(shape) == 4 and shape[2] == shape[3]
    require(is_square, f"a bilinear filler needs square 2-D filters, not the shape {list(shape)}")
    # Each filter is the same tent, which falls to zero at `radius` from its centre.
    width = shape[3]
    radius = math.ceil(width / 2)
    tent = 1 - np.abs(np.arange(width) - (width - 1) / 2) / radius
    return np.broadcast_to(np.outer(tent, tent).astype(F32), shape)


DETERMINISTIC = {"constant": _constant, "bilinear": _bilinear}
