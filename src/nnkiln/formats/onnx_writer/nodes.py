"""The ONNX nodes for each op that has one result and no body."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.formats.onnx_writer.operators import Operator
from nnkiln.formats.onnx_writer.scope import Scope
from nnkiln.ir import ops
from nnkiln.ir.composites import LogSoftmax, Softmax
from nnkiln.ir.sizes import Size, lower
from nnkiln.ir.types import BOOL, F32, I64, DType, Shape, limits
from nnkiln.ir.values import Value
from nnkiln.support.errors import NnkilnError

_SAME_NAME = (
    "add sub mul div pow neg abs min max floor ceil sqrt exp log tanh sigmoid erf "
    "sin cos tan sinh cosh asin acos atan asinh acosh atanh"
)
_FUNCTIONS = {
    **{name: name.title() for name in _SAME_NAME.split()},
    "greatest": "Max",
    "exp_nonpositive": "Exp",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "select": "Where",
    "rint": "Round",
}
_REDUCTIONS = {"add": "Sum", "mul": "Prod", "min": "Min", "max": "Max", "greatest": "Max"}
_SHIFTS = {"shl": "LEFT", "shr": "RIGHT"}


def write_value(scope: Scope, value: Value, args: Sequence[str]) -> str:
    """Add the nodes that compute `value` from the tensors named `args`, and return its name."""
    match value.op:
        case Operator(kind, settings, keywords):
            return scope.add(kind, *args, *map(scope.constant, settings), **keywords)
        case ops.Constant() | ops.Literal():
            return scope.constant(value.op.evaluate())
        case ops.SizeOf(size):
            return scope.scalar(size)
        case ops.Iota(size, dtype):
            numbers = scope.add("Range", *map(scope.scalar, (0, size, 1)))
            return numbers if dtype == I64 else scope.cast(numbers, dtype)
        case ops.Map(function):
            return _map(scope, function, value.dtype, args)
        case ops.Cast(dtype):
            return scope.cast(args[0], dtype)
        case ops.Bitcast(dtype) if "f" not in (dtype.kind, value.args[0].dtype.kind):
            return scope.cast(args[0], dtype)
        case ops.Reshape(shape):
            may_be_empty = {"allowzero": 1} if 0 in map(lower, shape) else {}
            return scope.add("Reshape", *args, scope.vector(shape), **may_be_empty)
        case ops.Transpose(perm):
            return scope.add("Transpose", *args, perm=perm)
        case ops.Broadcast() | ops.Stretch():
            return scope.add("Expand", *args, scope.vector(value.shape))
        case ops.Slice():
            return _slice(scope, value.op, args[0], value.args[0].shape)
        case ops.Concat(axis):
            return scope.add("Concat", *args, axis=axis)
        case ops.Pad(before, after):
            return scope.add("Pad", args[0], scope.vector(before + after), args[1])
        case ops.Gather(axis):
            return scope.add("Gather", args[0], _indices(scope, value.args[1], args[1]), axis=axis)
        case ops.Scatter(combine):
            rows = scope.add(
                "Unsqueeze", _indices(scope, value.args[1], args[1]), scope.vector([1])
            )
            return scope.add("ScatterND", args[0], rows, args[2], reduction=combine or "none")
        case ops.ArgReduce(function, axis):
            return scope.cast(scope.add(f"Arg{function.title()}", *args, axis=axis), value.dtype)
        case ops.Reduce(function, axes):
            return scope.add(f"Reduce{_REDUCTIONS[function]}", *args, scope.vector(axes))
        case ops.Cumulate("add", axis):
            return scope.add("CumSum", *args, scope.scalar(axis))
        case ops.MatMul(None):
            return scope.add("MatMul", *args)
        case LogSoftmax(axis):
            return scope.add("LogSoftmax", *args, axis=axis)
        case Softmax(axis):
            return scope.add("Softmax", *args, axis=axis)
        case ops.ArgSort(descending):
            count = scope.vector(value.shape[-1:])
            return scope.many("TopK", [*args, count], 2, largest=int(descending))[1]
        case ops.Suppress(limit) if value.args[0].dtype == F32:
            return _suppress(scope, limit, value.shape, *args)
    raise _unwritable(value.op.name, value.args[0].dtype)


def flipped(scope: Scope, x: str, axes: Sequence[int]) -> str:
    ends = (scope.vector([end] * len(axes)) for end in (-1, int(limits(I64)[0])))
    return scope.add("Slice", x, *ends, scope.vector(axes), scope.vector([-1] * len(axes)))


def _unwritable(name: str, dtype: DType) -> NnkilnError:
    return NnkilnError(f"'{name}' on {dtype} cannot be written as ONNX")


def _map(scope: Scope, function: str, dtype: DType, args: Sequence[str]) -> str:
    if function in _FUNCTIONS:
        return scope.add(_FUNCTIONS[function], *args)
    if function == "rem":
        return scope.add("Mod", *args, fmod=1)
    if function in ("and", "or", "xor", "not"):
        return scope.add(("" if dtype == BOOL else "Bitwise") + function.title(), *args)
    if function in _SHIFTS and dtype.kind == "u":
        return scope.add("BitShift", *args, direction=_SHIFTS[function])
    raise _unwritable(function, dtype)


def _indices(scope: Scope, indices: Value, name: str) -> str:
    return name if indices.dtype == I64 else scope.cast(name, I64)


def _slice(scope: Scope, op: ops.Slice, x: str, whole: Shape) -> str:
    """Write a Slice. A negative step slices forwards and flips, since an end of -1 would wrap."""
    cuts: list[tuple[Size, Size, int, int]] = []
    for axis, (start, count, step) in enumerate(zip(op.starts, op.shape, op.steps, strict=True)):
        first = start if step > 0 else start + (count - 1) * step
        if (first, count) != (0, whole[axis]):
            cuts.append((first, first + count * abs(step), axis, abs(step)))
    if cuts:
        x = scope.add("Slice", x, *map(scope.vector, zip(*cuts, strict=True)))
    backwards = [axis for axis, step in enumerate(op.steps) if step < 0]
    return flipped(scope, x, backwards) if backwards else x


def _suppress(
    scope: Scope, limit: int, shape: Shape, boxes: str, candidates: str, overlap: str
) -> str:
    """Write `Suppress` as NonMaxSuppression on descending dummy scores, scattered into a mask."""
    zero, one = scope.constant(0, F32), scope.constant(1, F32)
    order = scope.add("Range", *map(scope.scalar, (shape[1], 0, -1)))
    scores = scope.add("Where", candidates, scope.cast(order, F32), zero)
    scores = scope.add("Unsqueeze", scores, scope.vector([1]))
    chosen = scope.add("NonMaxSuppression", boxes, scores, scope.vector([limit]), overlap, zero)
    marks = scope.add("Expand", one, scope.add("Shape", chosen, end=1))
    flags = scope.add("ScatterND", scope.add("Mul", scores, zero), chosen, marks)
    return scope.add("Greater", scope.add("Squeeze", flags, scope.vector([1])), zero)
