"""Legalises ops for ONNX: expands those that it lacks, or that its runtimes lack for a type."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.graph import Graph
from nnkiln.ir.scalars import identity
from nnkiln.ir.types import I32, limits
from nnkiln.ir.values import Value, apply, elementwise
from nnkiln.nn.indexing import flat
from nnkiln.passes.rewriting import Uses, rewrite

_NATIVE = ("and", "or", "xor", "not", "shl", "shr")
"""The functions that ONNX runtimes also implement for bool and narrow integers."""


def expanded(graph: Graph) -> Graph:
    return rewrite(
        graph, (scalar, unrolled_pool, cumulation, box_update, widened), once=[saturated]
    )


def scalar(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Map("fma"), (a, b, c)):
            return a * b + c
        case Value(ops.Map("ne"), (a, b)):
            return ~tensor.equal(a, b)
        case Value(ops.Map("nearest"), (x,)):
            return elementwise("rint", x).astype(value.dtype)
        case Value(ops.Map("trunc"), (x,)):
            return tensor.where(x < 0, elementwise("ceil", x), elementwise("floor", x))
        case Value(ops.Map("log1p"), (x,)):
            return elementwise("log", 1 + x)
        case Value(ops.Map("expm1"), (x,)):
            return elementwise("exp", x) - 1
        case Value(ops.Map("atan2"), (y, x)):
            angle = elementwise("atan", tensor.where(tensor.equal(y, 0), y, y / x))
            turned = tensor.where(y < 0, angle - math.pi, angle + math.pi)
            return tensor.where(x < 0, turned, angle)
    return None


def unrolled_pool(value: Value, uses: Uses) -> Value | None:
    """Expand a pool that has no ONNX operator into one slice for each tap of its window."""
    match value:
        case Value(ops.Pool(strides, dilations, function, window), (x,)):
            corners = ((0, *map(int, np.multiply(tap, dilations)), 0) for tap in np.ndindex(window))
            taps = (apply(ops.Slice(at, value.shape, (1, *strides, 1)), x) for at in corners)
            return reduce(lambda a, b: elementwise(function, a, b), taps)
    return None


def cumulation(value: Value, uses: Uses) -> Value | None:
    """ONNX has only CumSum. Any other scan becomes a reduction under a triangular mask."""
    match value:
        case Value(ops.Cumulate(function, axis), (x,)) if function != "add":
            copies, places = tensor.unsqueeze(x, axis), tensor.unsqueeze(x, axis + 1)
            earlier = tensor.positions(copies, axis + 1) <= tensor.positions(places, axis)
            terms = tensor.where(earlier, copies, identity(function, x.dtype))
            return tensor.reduce(function, terms, [axis + 1])
    return None


def box_update(value: Value, uses: Uses) -> Value | None:
    """ONNX has no update of a slice, so each of its elements is scattered."""
    match value:
        case Value(ops.UpdateSlice(), (x, update, *starts)) if starts:
            coordinates = [tensor.positions(update, axis) + at for axis, at in enumerate(starts)]
            positions = tensor.flat_positions(x.shape, coordinates)
            return tensor.scatter(flat(x), flat(positions), flat(update)).reshape(x.shape)
        case Value(ops.UpdateSlice(), (_, number)):
            return number
    return None


def widened(value: Value, uses: Uses) -> Value | None:
    """Arithmetic on bool and on narrow integers is done in int32."""
    op, dtype = value.op, value.args[-1].dtype if value.args else I32
    computes = isinstance(op, ops.Map | ops.Reduce | ops.Cumulate | ops.ArgSort)
    if not computes or dtype.kind == "f" or dtype.itemsize >= I32.itemsize:
        return None
    if isinstance(op, ops.Map) and op.function in _NATIVE:
        return None
    tests = value.args[: op == ops.Map("select")]
    wide = value.with_args(*tests, *(x.astype(I32) for x in value.args[len(tests) :]))
    return wide.astype(value.dtype)


def saturated(value: Value, uses: Uses) -> Value | None:
    """Clip before a cast from float to a narrow integer, since ONNX's Cast does not saturate."""
    match value:
        case Value(ops.Cast(dtype), (x,)) if x.type.is_float and dtype.kind in "iu":
            if dtype.itemsize < I32.itemsize:
                return value.with_args(tensor.clip(x, *limits(dtype)))
    return None
