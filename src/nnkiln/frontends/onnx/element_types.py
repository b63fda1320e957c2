"""ONNX's element types, and the types of nnkiln that hold them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from nnkiln.ir.ops import BFLOAT16, Minifloat
from nnkiln.ir.types import DTYPES, F32, I8, U8, Array, DType
from nnkiln.support.errors import NnkilnError

ELEMENT_TYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(t): t for t in DTYPES}
TYPES_HINT = "nnkiln computes with tensors of bool, integers of 8 to 64 bits, and float16, 32 or 64"


class Codes(NamedTuple):
    holder: DType
    """The type of the integers that hold one element each."""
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


SUB_BYTE_TYPES: dict[int, Codes] = {
    getattr(TensorProto, name): Codes(U8 if name.startswith("U") else I8, int(name[-1]))
    for name in ("INT4", "UINT4", "INT2", "UINT2")
    if hasattr(TensorProto, name)  # older versions of onnx lack those of 2 bits
}


MINIFLOATS: dict[int, Minifloat] = {
    getattr(TensorProto, name): format
    for name, format in {
        "BFLOAT16": BFLOAT16,
        "FLOAT8E4M3FN": Minifloat(4, 3, 7, "fn"),
        "FLOAT8E4M3FNUZ": Minifloat(4, 3, 8, "fnuz"),
        "FLOAT8E5M2": Minifloat(5, 2, 15, "ieee"),
        "FLOAT8E5M2FNUZ": Minifloat(5, 2, 16, "fnuz"),
        "FLOAT4E2M1": Minifloat(2, 1, 1, None),
    }.items()
    if hasattr(TensorProto, name)
}
POWER_OF_TWO: int = getattr(TensorProto, "FLOAT8E8M0", -1)
"""The type of the scales in microscaling formats: an exponent and nothing else."""

STORED_AS = {
    **SUB_BYTE_TYPES,
    **{code: Codes(f.dtype, f.sign.bit_length()) for code, f in MINIFLOATS.items()},
    POWER_OF_TWO: Codes(U8, 8),
}
"""The integers that are read for each type that nnkiln does not compute in."""


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"number {code}"


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise NnkilnError(f"the element type {type_name(code)} is not supported", TYPES_HINT)
    return ELEMENT_TYPES[code]


def working_type(code: int) -> DType:
    """The type for a result that the model asks for as `code`. It is float32 for bfloat16."""
    return F32 if code == TensorProto.BFLOAT16 else element_type(code)
