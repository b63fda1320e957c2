"""The options of custom operators. A file holds them as bytes, in a form that each one chooses."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from nnkiln.frontends.tflite.file_format import Padding
from nnkiln.frontends.tflite.schema import Operator, custom
from nnkiln.support.errors import NnkilnError, require

DETECTION = custom("TFLite_Detection_PostProcess")
TRANSPOSE_CONV_BIAS = custom("Convolution2DTransposeBias")
ARGMAX_POOL = custom("MaxPoolingWithArgmax2D")
UNPOOL = custom("MaxUnpooling2D")

_DAMAGED = "its custom options are cut short or damaged", "convert or download the model again"
_C_PADDINGS = {1: Padding.SAME, 2: Padding.VALID}
"""The C API numbers the paddings differently from the schema."""


def with_custom_options(operator: Operator) -> Operator:
    """The operator with its custom options decoded, so that its rule gets them by name."""
    if operator.name not in _DECODERS:
        return operator
    return replace(operator, options=_DECODERS[operator.name](operator.custom_options))


def _from_flexbuffer(kinds: Mapping[str, type], data: bytes) -> dict[str, Any]:
    """Read a FlexBuffers map. As in LiteRT, other keys are ignored: converters leave their own."""
    try:
        table = flexbuffers.GetRoot(data).AsMap
        entries = {key.AsKeyBytes: table[at] for at, key in enumerate(table.Keys)}
        found = {name: entries[name.encode()] for name in kinds if name.encode() in entries}
        return {name: _number(name, x, kinds[name]) for name, x in found.items() if not x.IsNull}
    except (
        struct.error,
        AssertionError,
        LookupError,
        TypeError,
        ValueError,
        OverflowError,
    ) as error:
        # These are what the flatbuffers package raises for a bad offset, width or type.
        raise NnkilnError(*_DAMAGED) from error


def _number(name: str, entry: Any, kind: type) -> Any:
    require(entry.IsNumeric or entry.IsBool, f"its option {name} is not a number", _DAMAGED[1])
    number = float(np.float32(entry.AsFloat)) if kind is float else kind(entry.Value)
    fits = not math.isnan(number) if kind is float else abs(number) < 2**31
    require(fits, f"its option {name} is {number}", _DAMAGED[1])
    return number


def _from_struct(fields: str, data: bytes) -> dict[str, Any]:
    """Read the leading int32 fields of a struct of TFLite's C API, as MediaPipe stores it."""
    names = fields.split()
    require(len(data) >= 4 * len(names), *_DAMAGED)
    options = dict(zip(names, struct.unpack_from(f"<{len(names)}i", data), strict=True))
    require(options["padding"] in _C_PADDINGS, *_DAMAGED)
    return options | {"padding": _C_PADDINGS[options["padding"]]}


_POOL = "padding stride_w stride_h filter_width filter_height fused_activation_function"
_DETECTION_KINDS = {
    "max_detections": int,
    "max_classes_per_detection": int,
    "detections_per_class": int,
    "use_regular_nms": bool,
    "nms_score_threshold": float,
    "nms_iou_threshold": float,
    "num_classes": int,
    **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), float),
}
_DECODERS: dict[str, Callable[[bytes], dict[str, Any]]] = {
    DETECTION: partial(_from_flexbuffer, _DETECTION_KINDS),
    TRANSPOSE_CONV_BIAS: partial(_from_struct, "padding stride_w stride_h"),
    ARGMAX_POOL: partial(_from_struct, _POOL),
    UNPOOL: partial(_from_struct, _POOL),
}
