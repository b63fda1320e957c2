"""Faster R-CNN's layer that turns the predictions for its anchors into regions of interest."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.ir import sizes, tensor, tracing
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, conformed, constant, elementwise
from nnkiln.nn.boxes import best_first, decoded, rows_or_zeros, survivors
from nnkiln.nn.indexing import as_rows, flat
from nnkiln.nn.windows import channels_last
from nnkiln.support.errors import require


@caffe_layer("Proposal", "proposal_param", "as OpenCV has it; needs the prototxt")
def proposal(
    scores: Value,
    offsets: Value,
    image_info: Value,
    *,
    tops: int,
    ratio: Sequence[float],
    scale: Sequence[float],
    feat_stride: int = 16,
    base_size: int = 16,
    min_size: int = 0,
    pre_nms_topn: int = 6000,
    post_nms_topn: int = 300,
    nms_thresh: float = 0.7,
) -> list[Value]:
    """`[post_nms_topn, 5]` regions from the best on, filled up with zeros, and their scores.

    `image_info` starts with the image's height and width. A box includes both its corners.
    """
    counts = [feat_stride, base_size, pre_nms_topn, post_nms_topn]
    fits = all(0 < number < math.inf for number in (*counts, *ratio, *scale))
    require(fits, "its sizes, ratios, scales and limits have to be positive")
    require(scores.rank == 4, f"{scores.type} is not a batch of images")
    tensor.require_at_most(2, image_info.type.size, f"{image_info.type} has no height and width")
    if min_size:
        tracing.warn(
            f"its min_size of {min_size} is ignored, as in OpenCV; some forks drop smaller boxes"
        )
    sides, space = _anchor_sides(base_size, ratio, scale), scores.shape[2:]
    anchors = len(sides)
    tensor.require_at_most(1, sizes.product(space), f"{scores.type} has no anchors")
    scores = conformed(scores, (1, 2 * anchors, *space))  # the background's come first
    scores = flat(channels_last(tensor.narrow(scores, 1, anchors, anchors)))
    offsets = channels_last(conformed(offsets, (1, 4 * anchors, *space))).reshape(
        (*space, anchors, 4)
    )

    cells = [tensor.broadcast_to(tensor.positions(offsets, at), (*space, 1, 1)) for at in (1, 0)]
    centres = tensor.concat(cells, -1).astype(F32) * feat_stride + base_size / 2
    boxes = as_rows(decoded(offsets, centres, constant(sides, F32)), 3)
    last = elementwise("trunc", tensor.take(flat(image_info), constant([1, 0, 1, 0]), 0)) - 1
    boxes = tensor.maximum(tensor.minimum(boxes, last), 0)

    order = tensor.slice_axis(best_first(scores, scores > 0), 0, 0, pre_nms_topn)
    outlines = boxes + constant([0, 0, 1, 1], F32)
    chosen, filled = survivors(outlines, order, nms_thresh, post_nms_topn)
    regions = tensor.pad(rows_or_zeros(boxes, chosen, filled), (0, 1), (0, 0))
    return [regions, tensor.unsqueeze(rows_or_zeros(scores, chosen, filled), 1)][: max(tops, 1)]


def _anchor_sides(
    base: int, ratios: Sequence[float], scales: Sequence[float]
) -> list[tuple[float, float]]:
    """The width and the height of each of a cell's anchors. They are rounded before scaling."""
    sides = []
    for ratio in ratios:
        width = math.floor(base / math.sqrt(ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sides += [(width * scale, height * scale) for scale in scales]
    return sides
