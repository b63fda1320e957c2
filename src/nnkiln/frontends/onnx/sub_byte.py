"""Integers of 2 and 4 bits. They are held as bytes, and the importer remembers their real type.

Only quantisation saturates to such a type, so the type is followed from where a tensor is stored or
quantised, through operators that only move elements, to where it is dequantised or cast.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import AttributeProto

from nnkiln.frontends.onnx.element_types import SUB_BYTE_TYPES, type_name
from nnkiln.ir.values import Value
from nnkiln.support.errors import NnkilnError

_MOVING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_WIDENING = ("DequantizeLinear", "GatherBlockQuantized", "Cast", "Shape", "Size")


class SubByte(NamedTuple):
    """A tensor of bytes that stands for one of the ONNX element type `code`."""

    value: Value
    code: int

    def refusal(self) -> NnkilnError:
        return NnkilnError(
            f"the element type {type_name(self.code)} is not supported here",
            "such a tensor can be quantised, reshaped, transposed, dequantised or cast",
            "quantise this part of the model to 8 bits",
        )


def result_type(
    operator: str,
    inputs: Sequence[object],
    attributes: Mapping[str, AttributeProto],
) -> int:
    """The type of an operator's result if it is narrower than a byte, or else 0."""
    narrow = next((x for x in inputs if isinstance(x, SubByte)), None)
    if narrow and operator not in ("QuantizeLinear", *_MOVING, *_WIDENING):
        raise narrow.refusal()
    code = 0
    if narrow and operator not in _WIDENING:
        code = narrow.code
    elif operator == "QuantizeLinear" and "output_dtype" in attributes:
        code = attributes["output_dtype"].i
    elif operator == "Constant" and "value" in attributes:
        code = attributes["value"].t.data_type
    return code if code in SUB_BYTE_TYPES else 0
