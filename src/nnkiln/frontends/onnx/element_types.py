"""ONNX's element types, and the types of nnkiln that hold them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from nnkiln.ir.types import DTYPES, I8, U8, Array, DType
from nnkiln.support.errors import NnkilnError

ELEMENT_TYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(t): t for t in DTYPES}
TYPES_HINT = "nnkiln computes with tensors of bool, integers of 8 to 64 bits, and float16, 32 or 64"


class SubByteType(NamedTuple):
    holder: DType
    """The type of the bytes that hold one element each."""
    bits: int

    @property
    def limits(self) -> tuple[int, int]:
        low = -(1 << (self.bits - 1)) if self.holder == I8 else 0
        return low, low + (1 << self.bits) - 1

    def unpacked(self, data: Array, count: int) -> Array:
        """The first `count` elements in the bytes `data`. Each byte fills from its low bits up."""
        at_the_top = data[:, None] << np.arange(8 - self.bits, -1, -self.bits).astype(U8)
        elements: Array = at_the_top.view(self.holder) >> (8 - self.bits)
        return elements.ravel()[:count]


SUB_BYTE_TYPES: dict[int, SubByteType] = {
    getattr(TensorProto, name): SubByteType(U8 if name.startswith("U") else I8, int(name[-1]))
    for name in ("INT4", "UINT4", "INT2", "UINT2")
    if hasattr(TensorProto, name)  # older versions of onnx lack those of 2 bits
}


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"number {code}"


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise NnkilnError(f"the element type {type_name(code)} is not supported", TYPES_HINT)
    return ELEMENT_TYPES[code]
