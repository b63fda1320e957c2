"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tflite.rules import numbers, plain, require_rank
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, conformed, constant, literal
from nnkiln.nn.boxes import best_first, rows_or_zeros, survivors
from nnkiln.support.errors import require


@plain("NON_MAX_SUPPRESSION_V4")
def suppress(boxes: Value, scores: Value, most: int, overlap: Value, lowest: Value) -> list[Value]:
    chosen, _, count = suppress_with_scores(boxes, scores, most, overlap, lowest, literal(0, F32))
    return [chosen, count]


@plain("NON_MAX_SUPPRESSION_V5")
def suppress_with_scores(
    boxes: Value, scores: Value, most: int, overlap: Value, lowest: Value, softness: Value
) -> list[Value]:
    """The indices and the scores of the kept boxes, zero-padded to `most`, and their count."""
    require(not numbers(softness).any(), "nnkiln does not implement soft suppression")
    require_rank(scores, 1)
    limit = numbers(overlap.reshape(()).astype(F32))
    require(0 < limit <= 1 and most >= 0, f"it keeps {most} boxes that overlap by under {limit}")
    a, b = tensor.split(conformed(boxes, (*scores.shape, 4)), 1, 2)
    corners = tensor.concat([tensor.minimum(a, b), tensor.maximum(a, b)], 1)
    below = constant(np.nextafter(limit, np.float32(0)))  # an IoU equal to the limit suppresses too
    chosen, filled = survivors(
        corners, best_first(scores, scores > lowest.reshape(())), below, most
    )
    count = tensor.reduce("add", filled.astype(I32))
    padded = tensor.pad(scores, (0,), (1,))  # so that there is a row to read, even with no boxes
    return [chosen.astype(I32), rows_or_zeros(padded, chosen, filled), count]
