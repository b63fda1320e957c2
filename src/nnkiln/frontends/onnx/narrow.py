"""Element types that nnkiln does not compute in, and holds in wider ones.

Integers of 2 and 4 bits are held as bytes, and floats of 4 and 8 bits as float32. Quantisation has
to know the real type, so the importer follows it from where a tensor is stored or quantised,
through operators that only move elements, to where it is dequantised or cast.

bfloat16 is float32 from the start: like float16, it is rounded only where the model casts to it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto

from nnkiln.frontends.onnx.element_types import (
    MINIFLOATS,
    POWER_OF_TWO,
    STORED_AS,
    type_name,
)
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I64
from nnkiln.ir.values import Value, apply, constant
from nnkiln.support.errors import NnkilnError

_MOVING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather")
_WIDENING = ("DequantizeLinear", "GatherBlockQuantized", "Cast", "Shape", "Size")


class Narrow(NamedTuple):
    """A tensor that stands for one of the ONNX element type `code`."""

    value: Value
    code: int

    def refusal(self) -> NnkilnError:
        return NnkilnError(
            f"the element type {type_name(self.code)} is not supported here",
            "such a tensor can be quantised, reshaped, transposed, gathered, dequantised or cast",
            "quantise this part of the model to 8-bit integers",
        )


def is_followed(code: int) -> bool:
    return code in STORED_AS and code != TensorProto.BFLOAT16


def from_codes(codes: Value, code: int) -> Value:
    """The numbers for what a file stores as elements of the type `code`."""
    if code == POWER_OF_TWO:
        powers = constant([*2.0 ** np.arange(-127, 128), np.nan], F32)
        return tensor.take(powers, codes.astype(I64), 0)
    return apply(ops.Widen(MINIFLOATS[code]), codes) if code in MINIFLOATS else codes


def result_type(
    operator: str,
    inputs: Sequence[object],
    attributes: Mapping[str, AttributeProto],
) -> int:
    """The type of an operator's result if it is one that is followed, or else 0."""
    types = [x.code if isinstance(x, Narrow) else 0 for x in inputs]
    narrow = next((x for x in inputs if isinstance(x, Narrow)), None)
    if narrow and operator not in ("QuantizeLinear", *_MOVING, *_WIDENING):
        raise narrow.refusal()
    code = 0
    if operator in _MOVING:
        code = types[0]
    elif operator == "QuantizeLinear":
        wanted = attributes["output_dtype"].i if "output_dtype" in attributes else 0
        code = sum(types[2:]) or wanted  # that of its zero point, if it has one
    elif operator == "Cast" and "to" in attributes:
        code = attributes["to"].i
    elif operator == "Constant" and "value" in attributes:
        code = attributes["value"].t.data_type
    return code if is_followed(code) else 0
