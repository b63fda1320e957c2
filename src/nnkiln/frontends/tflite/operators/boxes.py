"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tflite.rules import numbers, plain, require_rank
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I32, I64
from nnkiln.ir.values import Value, apply, conformed, constant, literal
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
    order = tensor.argsort(scores, descending=True)
    a, b = tensor.split(tensor.take(conformed(boxes, (*scores.shape, 4)), order, 0), 1, 2)
    corners = tensor.concat([tensor.minimum(a, b), tensor.maximum(a, b)], 1)
    scores = tensor.take(scores, order, 0)
    lists = (tensor.unsqueeze(x, 0) for x in (corners, scores > lowest.reshape(())))
    below = constant(np.nextafter(limit, np.float32(0)))  # an IoU equal to the limit suppresses too
    kept = tensor.squeeze(apply(ops.Suppress(most), *lists, below), 0)
    slots = tensor.where(kept, tensor.cumulate("add", kept.astype(I64), 0) - 1, most)
    packed = (
        tensor.narrow(tensor.scatter(tensor.full((most + 1,), 0, x.dtype), slots, x), 0, 0, most)
        for x in (order.astype(I32), scores)
    )
    return [*packed, tensor.reduce("add", kept.astype(I32))]
