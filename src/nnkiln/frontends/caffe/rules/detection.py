"""The layers with which a single-shot detector turns its predictions into boxes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnkiln.frontends.caffe.registry import caffe_layer
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, apply, constant, lift, literal
from nnkiln.nn.boxes import decoded
from nnkiln.support.errors import require

_FORK = "from the SSD fork"


@caffe_layer("PriorBox", "prior_box_param", _FORK)
def prior_box(
    features: Value,
    image: Value,
    *,
    min_size: Sequence[float],
    max_size: Sequence[float] = (),
    aspect_ratio: Sequence[float] = (),
    flip: bool = True,
    clip: bool = False,
    variance: Sequence[float] = (0.1,),
    img_size: int = 0,
    img_h: int = 0,
    img_w: int = 0,
    step: float = 0.0,
    step_h: float = 0.0,
    step_w: float = 0.0,
    offset: float = 0.5,
) -> Value:
    """`[1, 2, boxes * 4]`: the corners of the boxes around each pixel, and their variances."""
    require(features.rank == image.rank == 4, f"{features.type} or {image.type} is not images")
    require(len(variance) in (1, 4), f"it has {len(variance)} variances, not 1 or 4")
    widths, heights = _box_sides(min_size, max_size, aspect_ratio, flip)

    def edges(axis: int, sides: Sequence[float], whole: int, apart: float) -> tuple[Value, Value]:
        extent = lift(whole or image.shape[axis], F32)
        spacing = literal(apart, F32) if apart else extent / features.shape[axis]
        centres = (tensor.positions(features, axis).astype(F32) + offset) * spacing
        centres, half = tensor.unsqueeze(centres, -1), constant(sides, F32) / 2
        return (centres - half) / extent, (centres + half) / extent

    left, right = edges(3, widths, img_w or img_size, step_w or step)
    top, bottom = edges(2, heights, img_h or img_size, step_h or step)
    grid = (1, 1, *features.shape[2:], len(widths))
    boxes = tensor.stack([tensor.broadcast_to(x, grid) for x in (left, top, right, bottom)], -1)
    variances = tensor.broadcast_to(constant(variance, F32), boxes.shape)
    both = tensor.concat([tensor.clip(boxes, 0, 1) if clip else boxes, variances], 1)
    return both.reshape((1, 2, boxes.type.size))


@caffe_layer("DetectionOutput", "detection_output_param", f"{_FORK}; no adaptive threshold (eta)")
def detection_output(
    offsets: Value,
    scores: Value,
    priors: Value,
    *,
    num_classes: int,
    share_location: bool = True,
    background_label_id: int = 0,
    nms_param: Mapping[str, Any] | None = None,
    code_type: str = "CORNER",
    keep_top_k: int = -1,
    variance_encoded_in_target: bool = False,
    confidence_threshold: float = -math.inf,
    clip: bool = False,
) -> Value:
    """`[1, 1, found, 7]`: image, class, score and corners, in order of image, class and score.

    If nothing is found, each image has one row: its number, and -1 for the rest.
    """
    nms = {"nms_threshold": 0.3, "top_k": -1, "eta": 1.0, **(nms_param or {})}
    require(nms["eta"] == 1, f"eta is {nms['eta']}, but only 1 is supported")
    require(offsets.rank and priors.rank == 3, f"{offsets.type} or {priors.type} has too few axes")
    images, count = offsets.shape[0], priors.shape[2] // 4
    scores = scores.reshape((images, count, num_classes)).mT
    offsets = offsets.reshape((images, count, 1 if share_location else num_classes, 4))
    anchors, variances = tensor.split(tensor.select(priors, 0, 0).reshape((2, count, 1, 4)), 0, 2)
    offsets = offsets if variance_encoded_in_target else offsets * variances
    boxes = _decoded(offsets, anchors, code_type).transpose((0, 2, 1, 3))
    boxes = tensor.broadcast_to(tensor.clip(boxes, 0, 1) if clip else boxes, (*scores.shape, 4))

    # Suppress within each class of each image.
    order = _best(scores, nms["top_k"])
    scores, boxes = tensor.take_along(scores, order, 2), _rows(boxes, order)
    labels = tensor.positions(scores, 1)
    eligible = (scores > confidence_threshold) & ~tensor.equal(labels, background_label_id)
    lists = (images * num_classes, order.shape[2])
    kept = apply(
        ops.Suppress(sizes.upper(_at_most(lists[1], keep_top_k))),
        boxes.reshape((*lists, 4)),
        eligible.reshape(lists),
        literal(nms["nms_threshold"], F32),
    ).reshape(scores.shape)

    # Keep each image's `keep_top_k` best detections, still ordered by class and score.
    per_image = (images, num_classes * lists[1])
    chosen = _best(tensor.where(kept, scores, -math.inf).reshape(per_image), keep_top_k)
    chosen = tensor.take_along(chosen, tensor.argsort(chosen), 1)
    columns = (tensor.positions(scores, 0), labels, scores)
    heads = tensor.stack([tensor.broadcast_to(x.astype(F32), scores.shape) for x in columns], -1)
    table = _rows(tensor.concat([heads, boxes], -1).reshape((*per_image, 7)), chosen)
    found = tensor.take_along(kept.reshape(per_image), chosen, 1).reshape((chosen.type.size,))

    blanks = tensor.pad(tensor.iota(images).astype(F32).reshape((images, 1)), (0, 0), (0, 6), -1)
    nothing = tensor.broadcast_to(~tensor.reduce("max", found), (images,))
    shown = tensor.nonzero(tensor.concat([found, nothing], 0), "detections")
    table = tensor.concat([table.reshape((chosen.type.size, 7)), blanks], 0)
    return tensor.unsqueeze(tensor.take(table, shown, 0), 0, 1)


def _box_sides(
    smallest: Sequence[float], largest: Sequence[float], given: Sequence[float], flip: bool
) -> tuple[list[float], list[float]]:
    """The widths and the heights of one pixel's boxes. Caffe drops the fraction of a size."""
    require(len(largest) in (0, len(smallest)), "it needs one max_size for each min_size, or none")
    fits = all(0 < number < math.inf for number in (*smallest, *largest, *given))
    require(fits, "its sizes and aspect ratios have to be positive")
    ratios = [1.0]
    for ratio in given:
        if not np.isclose(ratios, ratio, rtol=0, atol=1e-6).any():
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    widths: list[float] = []
    heights: list[float] = []
    for at, size in enumerate(map(int, smallest)):
        squares = [size, math.sqrt(size * int(largest[at]))] if largest else [size]
        widths += [*squares, *(size * math.sqrt(ratio) for ratio in ratios[1:])]
        heights += [*squares, *(size / math.sqrt(ratio) for ratio in ratios[1:])]
    return widths, heights


def _decoded(offsets: Value, anchors: Value, code_type: str) -> Value:
    if code_type == "CORNER":
        return anchors + offsets
    low, high = tensor.split(anchors, -1, 2)
    sides = high - low
    if code_type == "CORNER_SIZE":
        return anchors + offsets * tensor.concat([sides, sides], -1)
    return decoded(offsets, (low + high) / 2, sides)


def _at_most(size: Size, limit: int) -> Size:
    return size if limit < 0 else sizes.minimum(size, limit)


def _best(scores: Value, limit: int) -> Value:
    """The positions of the highest scores on the last axis; of all, if `limit` is negative."""
    order = tensor.argsort(scores, descending=True)
    return tensor.narrow(order, -1, 0, _at_most(scores.shape[-1], limit))


def _rows(x: Value, positions: Value) -> Value:
    """From `x[..., n, columns]`, the rows at `positions[..., k]`."""
    spread = tensor.broadcast_to(tensor.unsqueeze(positions, -1), (*positions.shape, x.shape[-1]))
    return tensor.take_along(x, spread, -2)
