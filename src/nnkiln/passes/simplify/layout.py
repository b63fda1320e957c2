"""Keeps data channels-last, by moving transposes towards the outputs until they cancel.

A channels-first format wraps each convolution in a pair of transposes. Each rule here is
`op(transpose(x)) -> transpose(op'(x))`, so the transpose after one convolution reaches the
transpose before the next, and the two cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from nnkiln.analysis.appending import appends_to_cache
from nnkiln.ir import ops
from nnkiln.ir.composites import Normalized
from nnkiln.ir.ops.movement import axis_groups
from nnkiln.ir.values import Value, apply
from nnkiln.passes.rewriting import Rule, Uses

T = TypeVar("T")


def _permuted(items: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def sink_past_many(value: Value, uses: Uses) -> Value | None:
    """For an op with several operands, convert the others to the layout of the largest one."""
    if not isinstance(value.op, ops.Elementwise | ops.Concat) or appends_to_cache(value):
        return None
    moving = [arg for arg in value.args if not arg.node.is_static]
    leader = max(
        moving, key=lambda x: (x.type.max_size, isinstance(x.op, ops.Transpose)), default=None
    )
    if isinstance(value.op, ops.Concat):
        transposed = [arg for arg in moving if isinstance(arg.op, ops.Transpose)]
        leader = max(transposed, key=lambda x: x.type.max_size, default=None)
    if leader is None or not isinstance(leader.op, ops.Transpose):
        return None
    perm, inverse = leader.op.perm, leader.op.inverse
    op = ops.Concat(perm[value.op.axis]) if isinstance(value.op, ops.Concat) else value.op
    return apply(op, *(x.transpose(inverse) if x.rank else x for x in value.args)).transpose(perm)


def sink_past_one(value: Value, uses: Uses) -> Value | None:
    if not value.args or not isinstance(transpose := value.args[0].op, ops.Transpose):
        return None
    perm, back = transpose.perm, transpose.inverse
    op: ops.Op
    match value.op:
        case ops.Pad(before, after):
            op = ops.Pad(_permuted(before, back), _permuted(after, back))
        case ops.Slice(starts, shape, steps):
            op = ops.Slice(_permuted(starts, back), _permuted(shape, back), _permuted(steps, back))
        case ops.Broadcast(shape):
            op = ops.Broadcast(_permuted(shape, back))
        case ops.Stretch(axis, length):
            op = ops.Stretch(perm[axis], length)
        case ops.Reduce(function, axes):
            op = ops.Reduce(function, tuple(sorted(perm[axis] for axis in axes)))
        case ops.ArgReduce(function, axis):
            op = ops.ArgReduce(function, perm[axis])
        case Normalized(axis):
            op = type(value.op)(perm[axis])
        case ops.Gather(axis) if value.args[1].rank == 1:
            op = ops.Gather(perm[axis])
        case _:
            return None
    return apply(op, *value.args[0].args, *value.args[1:]).transpose(perm)


def sink_past_lookup(value: Value, uses: Uses) -> Value | None:
    match value:
        case Value(ops.Gather(), (table, Value(ops.Transpose(perm), (x,)))) if table.rank == 1:
            return value.with_args(table, x).transpose(perm)
    return None


def sink_past_reshape(value: Value, uses: Uses) -> Value | None:
    """Possible when the axes that the reshape joins are neighbours, in order, in the source too."""
    match value:
        case Value(ops.Reshape(shape), (Value(ops.Transpose(perm), (x,)) as transposed,)) if shape:
            real = [axis for axis in range(x.rank) if x.shape[axis] != 1]
            groups = []
            for old, new in axis_groups(transposed.shape, shape):
                places = [real.index(axis) for axis in perm[old] if axis in real]
                if places and places != list(range(places[0], places[0] + len(places))):
                    return None
                groups.append((real[places[0]] if places else perm[old][0], range(len(shape))[new]))
            order = [axis for _, axes in sorted(groups, key=lambda g: g[0]) for axis in axes]
            return x.reshape(_permuted(shape, order)).transpose(ops.Transpose(tuple(order)).inverse)
    return None


def pad_last(value: Value, uses: Uses) -> Value | None:
    """conv(transpose(pad(x))) -> conv(pad(transpose(x))): one copy both transposes and pads."""
    match value:
        case Value(ops.Conv() as conv, (Value(ops.Transpose(perm), (padded,)) as seen, w)):
            if isinstance(pad := padded.op, ops.Pad) and conv.needs_channels_together(seen.type):
                x, fill = padded.args
                op = ops.Pad(_permuted(pad.before, perm), _permuted(pad.after, perm))
                return value.with_args(apply(op, x.transpose(perm), fill), w)
    return None


LAYOUT: tuple[Rule, ...] = (
    sink_past_many,
    sink_past_one,
    sink_past_lookup,
    sink_past_reshape,
    pad_last,
)
