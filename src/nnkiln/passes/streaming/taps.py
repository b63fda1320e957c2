"""Keeps work off the frames of a history that a dilated convolution skips."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import fixed, lower
from nnkiln.ir.types import I32
from nnkiln.ir.values import Value, apply
from nnkiln.passes.rewriting import Uses
from nnkiln.passes.selection import Algorithm, Alternative, Layer
from nnkiln.targets import Target

_MAX_PATH = 10


def gather_taps(value: Value, uses: Uses) -> Value | None:
    """conv(f(window)) -> conv(f(the frames under its taps)), with the taps as a new spatial axis.

    An integer convolution gets that too, since its data will be recoded for the dot product.
    """
    if not isinstance(conv := value.op, ops.Conv) or (axis := _sparse_axis(value)) is None:
        return None
    x, w = value.args
    if x.type.is_float and all(isinstance(each.op, ops.View) for each in _path(x, axis)[:-1]):
        return None
    taps, frames, at = fixed(w.shape[axis - 1]), value.shape[axis], axis - 1
    starts = tensor.iota(taps, I32).reshape((taps, 1)) * conv.dilations[at]
    places = (starts + tensor.iota(frames, I32) * conv.strides[at]).reshape((taps * frames,))
    seen = _taken(x, axis, places).reshape((*x.shape[:axis], taps, frames, *x.shape[axis + 1 :]))
    strides, dilations = (
        (*each[:at], 1, 1, *each[axis:]) for each in (conv.strides, conv.dilations)
    )
    wider = replace(conv, strides=strides, dilations=dilations)
    return apply(wider, seen, tensor.unsqueeze(w, axis)).reshape(value.shape)


def unless_sparse(algorithm: Algorithm) -> Algorithm:
    """Algorithms are priced at the largest block, where a copy of the whole window hardly shows."""

    def offers(layer: Layer, target: Target) -> Iterable[Alternative]:
        is_risky = not layer.anchor.type.is_fixed and _sparse_axis(layer.anchor) is not None
        return () if is_risky else algorithm(layer, target)

    return offers


def _sparse_axis(value: Value) -> int | None:
    """The one along which the op reads less than half of a history, in its smallest block."""
    if not isinstance(op := value.op, ops.Conv | ops.Pool):
        return None
    x, window = value.args[0], op.window if isinstance(op, ops.Pool) else value.args[1].shape
    for axis in range(1, x.rank - 1):
        read = fixed(window[axis - 1]) * max(lower(value.shape[axis]), 1)
        if op.dilations[axis - 1] > 1 and 2 * read < lower(x.shape[axis]) and _path(x, axis):
            return axis
    return None


def _path(x: Value, axis: int) -> list[Value]:
    """The values back to the window whose time axis this is, with that window; or none."""
    path = [x]
    while not isinstance(x.op, ops.Recall):
        if not (operands := _along(x, axis)) or len(path) > _MAX_PATH:
            return []
        x, axis = next(iter(operands.items()))
        path.append(x)
    return path if x.op.axis == axis else []


def _along(x: Value, axis: int) -> dict[Value, int]:
    """The operands whose frames give the same frames of `x`, each with its own time axis."""
    if isinstance(x.op, ops.Slice):
        return {x.args[0]: axis}
    if not isinstance(x.op, ops.Elementwise | ops.Transpose | ops.Pad):
        return {}
    reaches = x.op.reaches(axis, *(arg.type for arg in x.args)) or ()
    return {arg: reach.axis for arg, reach in zip(x.args, reaches, strict=False) if reach}


def _taken(x: Value, axis: int, places: Value) -> Value:
    """`take(x, places, axis)`, before the ops on the path to the window rather than after them."""
    if isinstance(x.op, ops.Slice) or len(_path(x, axis)) < 2:
        return tensor.take(x, places, axis)
    operands = {arg: _taken(arg, at, places) for arg, at in _along(x, axis).items()}
    return x.with_args(*(operands.get(arg, arg) for arg in x.args))
