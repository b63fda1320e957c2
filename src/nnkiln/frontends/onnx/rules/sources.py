"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.frontends.onnx.arguments import Scalar, Sizes, ranked
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import tensor
from nnkiln.ir.types import F16, F32, F64, I64, Array
from nnkiln.ir.values import Value, constant, literal, size_value
from nnkiln.nn import indexing, lengths
from nnkiln.support.errors import require


@onnx_op("Constant")
def constant_node(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = [(value, None), (sparse_value, None), (value_float, F32), (value_floats, F32)]
    forms += [(value_int, I64), (value_ints, I64)]
    given = [np.asarray(data, dtype) for data, dtype in forms if data is not None]
    require(len(given) == 1, f"it has {len(given)} values, not one")
    (array,) = given
    return constant(array) if array.ndim else literal(array.item(), array.dtype)


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Array | None = None) -> Value:
    value = np.zeros(1, F32) if value is None else value
    require(value.size == 1, f"its value has {value.size} elements, not one")
    return tensor.full(shape, value.item(), value.dtype)


@onnx_op("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    shape = x.shape[start:end]
    return constant(shape, I64) if x.type.is_fixed else tensor.size_vector(shape)


@onnx_op("Size")
def size_of(x: Value) -> Value:
    return size_value(x.type.size)


@onnx_op("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    ranked(x, "the input", 2)
    ones = tensor.equal(tensor.positions(x, 0) + k, tensor.positions(x, 1))
    return ones.astype(element_type(dtype) if dtype else x.dtype)


@onnx_op("Range")
def range_of(start: Scalar, limit: Scalar, delta: Scalar, *, stash_type: int = 1) -> Value:
    require(start.dtype == limit.dtype == delta.dtype, "its inputs differ in type")
    wide = F64 if start.type.is_float else I64
    steps = indexing.count_steps(limit.astype(wide) - start.astype(wide), delta.astype(wide))
    working = element_type(stash_type) if start.dtype == F16 else start.dtype
    positions = tensor.iota(lengths.length_of(tensor.maximum(steps, 0))).astype(working)
    return (start.astype(working) + positions * delta.astype(working)).astype(start.dtype)
