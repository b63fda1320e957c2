"""Removes the channels between two integer products that are constant, or that nothing reads.

Training with weight decay leaves whole filters at zero. What such a channel holds after its bias
and its activation is known ahead of time, so it becomes a part of the next layer's bias. That is
exact in integers. In floats, a zero weight would still have to pass on a NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnkiln.analysis.axis_dependence import reaches_of
from nnkiln.ir import ops
from nnkiln.ir.graph import run_node
from nnkiln.ir.sizes import at_most, fixed, round_up
from nnkiln.ir.static import known
from nnkiln.ir.types import I32, I64, Array
from nnkiln.ir.values import Node, Value, constant, types_of
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.tiling.tile_and_fuse import grown
from nnkiln.targets import Target

_WORD = 4


class _Channels(NamedTuple):
    """For each channel of a tensor, whether it is the same number everywhere, and which."""

    is_constant: Array
    numbers: Array


def remove_channels(target: Target) -> Rule:
    # Even a dot product that takes any depth loads its data faster from aligned words.
    multiple = max(target.lanes, *(min(x.depth, _WORD) for x in target.isa.vectors[0].dots), 1)

    def remove_channels(value: Value, uses: Uses) -> Value | None:
        if (weights := _dense_weights(value)) is None:
            return None
        x = value.args[0]
        if x.shape[-1] == 1 or not uses.once(x) or not (chain := _chain(x, uses)):
            return None
        is_constant, numbers = _propagated(chain)
        rows = weights.reshape(-1, *weights.shape[-2:])
        is_needed = rows.any((0, 2)) & ~is_constant
        count = round_up(max(int(is_needed.sum()), 1), multiple)
        if count >= len(is_needed):
            return None
        # A part of a vector costs as much as a whole one, so some channels may as well stay.
        kept, dropped = map(np.sort, np.split(np.argsort(~is_needed, kind="stable"), [count]))
        bias = numbers[dropped].astype(I64) @ rows[:, dropped].sum(0, dtype=I64)
        product = value.with_args(_narrowed(chain, kept), constant(weights.take(kept, -2)))
        return product + constant(bias.astype(I32).reshape(*[1] * (value.rank - 1), -1))

    return remove_channels


def _dense_weights(product: Value) -> Array | None:
    """Those of an integer product in which each filter may read every channel."""
    match product:
        case Value(ops.Conv(groups=1), (_, Value(ops.Constant() as w))) if product.dtype == I32:
            return w.data
        case Value(ops.MatMul(), (_, Value(ops.Constant() as w))) if product.dtype == I32:
            return w.data if set(w.data.shape[:-2]) <= {1} else None
    return None


def _is_channelwise(value: Value) -> bool:
    """Whether each channel depends on the same channel of the operands, and on no other."""
    if value.node.is_static or not (value.args and value.rank) or _dense_weights(value) is not None:
        return False
    match value.op:
        case ops.Reshape() | ops.Pad():
            is_kept = value.shape[-1:] == value.args[0].shape[-1:]
            return is_kept and all(fill.node.is_static for fill in value.args[1:])
        case ops.Conv():
            is_integer = value.dtype == I32 and isinstance(value.args[1].op, ops.Constant)
            return is_integer and bool(reaches_of(value, value.rank - 1))
    is_simple = isinstance(value.op, ops.Elementwise | ops.Pool | ops.Reduce)
    return is_simple and bool(reaches_of(value, value.rank - 1))


def _chain(x: Value, uses: Uses) -> list[Value]:
    """The products that `x` comes from and the ops on the way, in order, if nothing else reads
    them. Otherwise it is empty."""
    ends = set[Value]()

    def admits(value: Value) -> bool:
        if _dense_weights(value) is not None:
            ends.add(value)
        return _is_channelwise(value)

    members = grown(x, uses, admits) if admits(x) else []
    outside = {arg for member in members for arg in member.args} - {*members} - ends
    are_constants = all(arg.type.is_fixed and known(arg) is not None for arg in outside)
    chain = sorted((*members, *ends), key=lambda value: value.node.serial)
    return chain if are_constants and {y.shape[-1] for y in chain} == {x.shape[-1]} else []


def _propagated(chain: Sequence[Value]) -> _Channels:
    """Constant propagation by channel, to the last value of the chain."""
    found: dict[Value, _Channels] = {}
    width = fixed(chain[-1].shape[-1])
    for value in chain:
        if (weights := _dense_weights(value)) is not None:
            found[value] = _Channels(
                np.asarray(~weights.reshape(-1, width).any(0)), np.zeros(width, I32)
            )
        else:
            found[value] = _after(
                value, [found.get(x) or _of_constant(x, width) for x in value.args]
            )
    return found[chain[-1]]


def _of_constant(value: Value, width: int) -> _Channels:
    data = np.atleast_1d(known(value))  # type: ignore[arg-type]
    rows = np.broadcast_to(data, (*data.shape[:-1], width)).reshape(-1, width)
    return _Channels(np.asarray(_is_same(rows, rows[0]).all(0)), rows[0])


def _is_same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) & (np.signbit(a) == np.signbit(b)))


def _after(value: Value, operands: Sequence[_Channels]) -> _Channels:
    (is_constant, numbers), op = operands[0], value.op
    match value:
        case Value(ops.Pad()):
            return _Channels(is_constant & _is_same(numbers, operands[1].numbers), numbers)
        case Value(ops.Conv(), (_, Value(ops.Constant() as w))):
            taps = w.data.reshape(-1, len(numbers))
            return _Channels(is_constant | ~taps.any(0), (numbers * taps.sum(0)).astype(I32))
        case Value(ops.Pool(function=name) | ops.Reduce(function=name) as pool):
            terms = pool.terms(*types_of(value.args))
            if name == "add" and value.dtype == I32 and isinstance(terms, int):
                return _Channels(is_constant, numbers * terms)
            return _Channels(is_constant & (name in ("min", "max") and at_most(1, terms)), numbers)
        case Value(ops.Elementwise()):
            node = Node(op, [constant(x.numbers) for x in operands])
            (numbers,) = run_node(node, [x.numbers for x in operands], {})
            return _Channels(np.all([x.is_constant for x in operands], 0), numbers)
    return operands[0]


def _narrowed(chain: Sequence[Value], kept: Array) -> Value:
    """The last value of the chain, with only these channels."""
    new: dict[Value, Value] = {}

    def operand(x: Value) -> Value:
        if x in new or x.shape[-1:] != chain[-1].shape[-1:]:
            return new.get(x, x)
        return constant(np.take(known(x), kept, -1))  # type: ignore[arg-type]

    for value in chain:
        if _dense_weights(value) is not None:  # It keeps all its data, and loses filters.
            op, args = value.op, [value.args[0], operand(value.args[1])]
        else:
            op, args = value.op.for_tile(value.rank - 1, len(kept)), list(map(operand, value.args))
        (new[value],) = Node(op, args, value.node.origin).results
    return new[chain[-1]]
