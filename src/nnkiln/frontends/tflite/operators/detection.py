"""The custom operator with which a single-shot detector turns its predictions into boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnkiln.frontends.signatures import Group
from nnkiln.frontends.tflite.arithmetic import real_values
from nnkiln.frontends.tflite.custom_options import DETECTION
from nnkiln.frontends.tflite.rules import Operand, either, require_rank
from nnkiln.ir import control, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, conformed, constant
from nnkiln.nn.boxes import best_first, decoded, rows_or_zeros, survivors
from nnkiln.nn.indexing import as_rows, fixed_size, flat
from nnkiln.support.errors import require


@dataclass(frozen=True, kw_only=True)
class _Suppression(Group):
    max_detections: int
    nms_iou_threshold: float
    nms_score_threshold: float = 0.0

    def survivors(self, boxes: Value, scores: Value, most: int) -> tuple[Value, Value]:
        order = best_first(scores, scores >= self.nms_score_threshold)
        return survivors(boxes, order, self.nms_iou_threshold, most)


@either(DETECTION)
def detection_post_process(
    encodings: Operand,
    predictions: Operand,
    anchors: Operand,
    *,
    nms: _Suppression,
    num_classes: int,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """The boxes, their classes and their scores from the best on, then their number.

    The unused entries are zeros. LiteRT leaves most of them unwritten.
    """
    limits = [nms.max_detections, max_classes_per_detection]
    limits += [detections_per_class] if use_regular_nms else []
    require(min(limits) > 0, f"its limits on the detections, {limits}, have to be positive")
    overlap = nms.nms_iou_threshold
    require(0 < overlap <= 1, f"its nms_iou_threshold is {overlap}, not above 0 and up to 1")
    boxes = _boxes(
        real_values(encodings), real_values(anchors), [y_scale, x_scale, h_scale, w_scale]
    )
    scores = _class_scores(real_values(predictions), boxes.shape[0], num_classes)
    if use_regular_nms:
        *columns, filled = _by_class(boxes, scores, nms, detections_per_class)
    else:
        *columns, filled = _by_anchor(boxes, scores, nms, max_classes_per_detection)
    entries = nms.max_detections * max_classes_per_detection
    padded = (tensor.unsqueeze(tensor.pad_to(x, 0, entries), 0) for x in columns)
    return [*padded, tensor.reduce("add", filled.astype(F32), keep=True)]


def _boxes(encodings: Value, anchors: Value, scales: list[float]) -> Value:
    """Decode `encodings[1, n, 4 or more]` against anchors of (y, x, height, width)."""
    require_rank(encodings, 3)
    (_, count, _), width = encodings.shape, fixed_size(encodings, 2)
    require(width >= 4, f"its box encodings {encodings.type} have under 4 numbers each")
    require(all(scales), f"it divides the box encodings by {scales}")
    tensor.require_at_most(1, count, "it has no anchors")
    offsets = tensor.narrow(_only_image(encodings), 1, 0, 4)  # the rest are key points
    centres, sides = tensor.split(conformed(anchors, (count, 4)), 1, 2)
    return decoded(offsets / constant(scales, F32), centres, sides)


def _class_scores(predictions: Value, count: Size, classes: int) -> Value:
    """`[anchors, classes]`. If there is a column to spare, the first is the background."""
    require_rank(predictions, 3)
    columns = fixed_size(predictions, 2)
    fits = classes > 0 and columns - classes in (0, 1)
    require(fits, f"its class predictions {predictions.type} do not fit {classes} classes")
    scores = conformed(_only_image(predictions), (count, columns))
    return tensor.narrow(scores, 1, columns - classes, classes)


def _only_image(x: Value) -> Value:
    message = f"{x.type} is a batch of images, and the operator takes only one, as in LiteRT"
    tensor.require_at_most(x.shape[0], 1, message)
    return tensor.squeeze(x, 0)


def _by_anchor(boxes: Value, scores: Value, nms: _Suppression, shown: int) -> list[Value]:
    """Fast NMS: suppress once, by each anchor's best score, and list `shown` classes for each.

    Of classes with equal scores the lower comes first. LiteRT does the same if one is shown; for
    more, it leaves their order to the C++ library's unstable sort.
    """
    chosen, filled = nms.survivors(boxes, tensor.reduce("max", scores, [1]), nms.max_detections)
    scores, count = rows_or_zeros(scores, chosen, filled), min(shown, fixed_size(scores, 1))
    classes = tensor.narrow(tensor.argsort(scores, descending=True), 1, 0, count)
    boxes = tensor.unsqueeze(rows_or_zeros(boxes, chosen, filled), 1)
    columns = (
        tensor.broadcast_to(boxes, (*classes.shape, 4)),
        tensor.where(tensor.unsqueeze(filled, 1), classes.astype(F32), 0),
        tensor.take_along(scores, classes, 1),
    )
    return [*(as_rows(tensor.pad_to(x, 1, shown), 2) for x in columns), filled]


def _by_class(boxes: Value, scores: Value, nms: _Suppression, per_class: int) -> list[Value]:
    """Regular NMS: suppress within each class, then keep the best. Of equals, the lower class."""
    classes, most = scores.shape[1], min(per_class, nms.max_detections)

    def one_class(at: Size, _: list[Value]) -> tuple[list[Value], list[control.Part]]:
        own = tensor.select(scores, 1, at)
        chosen, filled = nms.survivors(boxes, own, most)
        found = chosen, filled, tensor.where(filled, tensor.take(own, chosen, 0), -math.inf)
        return [], [control.Part(tensor.unsqueeze(x, 0), 0, at, classes) for x in found]

    chosen, filled, best = map(flat, control.loop(classes, [], one_class)[1])
    order = tensor.slice_axis(tensor.argsort(best, descending=True), 0, 0, nms.max_detections)
    filled = tensor.take(filled, order, 0)
    return [
        rows_or_zeros(boxes, tensor.take(chosen, order, 0), filled),
        tensor.where(filled, (order / most).astype(F32), 0),
        rows_or_zeros(best, order, filled),
        filled,
    ]
