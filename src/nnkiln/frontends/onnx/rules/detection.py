"""Operators over boxes."""

from __future__ import annotations

import math

from nnkiln.frontends.onnx.arguments import Ints, Scalar, Site, choice, one_of, ranked, widened
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.frontends.onnx.rules.sampling import Taps, bordered, taps_around, weighted_samples
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.static import known
from nnkiln.ir.types import BOOL, I64
from nnkiln.ir.values import Value, apply, conformed, elementwise, lift, size_value
from nnkiln.nn import regions
from nnkiln.nn.indexing import coordinates_of, flat
from nnkiln.nn.windows import channels_first, channels_last
from nnkiln.support.errors import require

_MAX_BOX = 4
"""With adaptive sampling, the largest box in image sizes. This bounds the number of samples."""


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Scalar | int = 0,
    iou_threshold: Scalar | float = 0.0,
    score_threshold: Scalar | None = None,
    *,
    center_point_box: bool = False,
    site: Site,
) -> Value:
    batch, classes, count = ranked(scores, "scores", 3).shape
    a, b = tensor.split(conformed(boxes, (batch, count, 4)), -1, 2)
    if center_point_box:
        a, b = a - b / 2, a + b / 2
    corners = tensor.concat([tensor.minimum(a, b), tensor.maximum(a, b)], -1)
    order, lists = tensor.argsort(scores, descending=True), batch * classes
    best_first = tensor.take(
        corners.reshape((batch * count, 4)), tensor.positions(scores, 0) * count + order, 0
    )
    candidates = tensor.full(scores.shape, True, BOOL)
    if score_threshold is not None:
        candidates = tensor.take_along(scores, order, -1) > score_threshold

    most, limit = lift(max_output_boxes_per_class, I64).astype(I64), sizes.upper(count)
    if (decided := known(most)) is not None:
        limit = max(min(int(decided), limit), 0)
    kept = apply(
        ops.Suppress(limit),
        best_first.reshape((lists, count, 4)),
        candidates.reshape((lists, count)),
        lift(iou_threshold, boxes.dtype),
    )
    if decided is None:
        kept &= tensor.cumulate("add", kept.astype(I64), 1) <= most
    places = tensor.nonzero(flat(kept), site.name, most=lists * limit)
    image, kind, _ = coordinates_of(places, scores.shape)
    return tensor.stack([image, kind, tensor.take(flat(order), places, 0)], 1)


@onnx_op("RoiAlign", limits=f"with sampling_ratio 0, boxes of at most {_MAX_BOX} image sizes")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    site: Site,
) -> Value:
    one_of("mode", mode, "avg", "max")
    shifts = {"": site.opset >= 16, "half_pixel": True, "output_half_pixel": False}
    shifted = choice("coordinate mode", coordinate_transformation_mode, shifts)
    require(min(output_height, output_width) > 0, "its output is empty")
    batch, _, height, width = ranked(x, "the input", 4).shape
    (count,) = ranked(batch_indices, "batch_indices", 1).shape
    boxes = widened(conformed(rois, (count, 4))) * spatial_scale - (0.5 if shifted else 0)
    images = tensor.checked_indices(batch_indices, batch, from_end=False)
    source = bordered(widened(x))

    def taps(start: Value, end: Value, bins: int, size: Size, trailing: int) -> Taps:
        """The taps on one axis, for points of shape `[bins, samples]` and `trailing` more axes."""
        length = (end - start if shifted else tensor.maximum(end - start, 1)) / bins
        samples: Size = sampling_ratio
        if sampling_ratio <= 0:
            most = math.ceil(_MAX_BOX * sizes.upper(size) / bins)
            wanted = tensor.maximum(elementwise("ceil", length), 0)
            samples = tensor.measure(wanted, site.name, 0, most)
        first = start + tensor.unsqueeze(tensor.iota(bins), 1).astype(start.dtype) * length
        at = first + (tensor.iota(samples).astype(start.dtype) + 0.5) * length / samples
        at = at.reshape(at.shape + (1,) * trailing)
        positions, weights = taps_around(tensor.clip(at, 0, size - 1))
        near = tensor.unsqueeze((at >= -1) & (at <= size), 0)
        return Taps(tensor.where(near, positions, -1), weights)

    def pool(image: Value, box: list[Value]) -> Value:
        rows = taps(box[1], box[3], output_height, height, 2)
        columns = taps(box[0], box[2], output_width, width, 0)
        terms = weighted_samples(source, image, [rows, columns])
        samples = terms.shape[2] * terms.shape[4]
        if mode == "avg":
            return tensor.reduce("add", terms, [0, 2, 4]) / sizes.maximum(samples, 1)
        return tensor.where(size_value(samples) > 0, tensor.reduce("max", terms, [0, 2, 4]), 0)

    return channels_first(regions.for_each_box(boxes, images, pool)).astype(x.dtype)


@onnx_op("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "its pooled_shape is not two sizes")
    images, rois = channels_last(ranked(x, "the input", 4)), widened(ranked(rois, "rois", 2))
    return channels_first(regions.max_pool(images, rois, pooled_shape, spatial_scale))
