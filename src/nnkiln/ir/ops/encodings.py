"""Weights that are stored in fewer bits than they are computed with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nnkiln.ir.elements import Apply, Element, Index, Number, Operand, cast
from nnkiln.ir.ops.base import Formulaic, broadcast_shape, op
from nnkiln.ir.ops.minifloats import Minifloat
from nnkiln.ir.types import F32, Array, TensorType
from nnkiln.support.errors import require


@dataclass(frozen=True)
class Encoding:
    """How stored tensors stand for one of float32. The methods are those of an op.

    The result has the logical shape, which need not be that of any stored tensor.
    """

    def infer(self, *types: Any, **_: Any) -> TensorType:
        raise NotImplementedError

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        raise NotImplementedError

    def element(self, index: Index, *operands: Any, **_: Any) -> Element:
        raise NotImplementedError


@dataclass(frozen=True)
class Affine(Encoding):
    """`(codes - zero_point) * scale`, for codes that are narrow integers or floats.

    The zero point and the scale broadcast against the codes, so blocks have an axis of their own.
    A literal 0 or 1 stands for one that is absent, and costs nothing.
    """

    format: Minifloat | None = None
    """The floats whose bits the codes are. With None, they stand for themselves."""

    def infer(self, codes: TensorType, zero_point: TensorType, scale: TensorType) -> TensorType:
        types = (codes, zero_point, scale)
        shape = broadcast_shape([x.shape for x in types], lambda: ", ".join(map(str, types)))
        require(shape == codes.shape and scale.dtype == F32, f"{scale} does not scale {codes}")
        return codes.with_dtype(F32)

    def evaluate(self, codes: Array, zero_point: Array, scale: Array) -> Any:
        levels = self.format.evaluate(codes) if self.format else codes.astype(F32)
        return (levels - zero_point.astype(F32)) * scale

    def element(self, index: Index, codes: Operand, zero_point: Operand, scale: Operand) -> Element:
        result = self.format.element(codes[index]) if self.format else cast(codes[index], F32)
        for function, operand, absent in (("sub", zero_point, 0), ("mul", scale, 1)):
            other = operand.stretched(index)
            if not (isinstance(other, Number) and other.value == absent):
                result = Apply(F32, function, (result, cast(other, F32)))
        return result


@op
class Decode(Formulaic):
    """The float32 tensor that its constant operands encode.

    Constant folding leaves it alone, so the parameter file keeps the narrow form, and the kernel
    that reads it decodes in registers.
    """

    encoding: Encoding

    def infer(self, *types: TensorType) -> TensorType:
        return self.encoding.infer(*types)

    def evaluate(self, *arrays: Array) -> Any:
        return self.encoding.evaluate(*arrays)

    def element(self, index: Index, *operands: Operand) -> Element:
        return self.encoding.element(index, *operands)
