"""Recognizes `x[i] = row` where a model spells it as a concatenation of slices of `x`."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Control
from nnkiln.ir.elements import Index
from nnkiln.ir.values import Value, types_of
from nnkiln.passes.rewriting import Rule, Uses


def concat_as_update(read_only: Collection[Value]) -> Rule:
    """`read_only` has the inputs that belong to the caller, and cannot be updated in place."""

    def is_long_lived(x: Value) -> bool:
        """Whether `x` is a state or a loop-carried value, perhaps reshaped or updated."""
        while isinstance(x.op, ops.Reshape | ops.Update):
            x = x.args[0]
        return isinstance(x.op, ops.Input | Control) and x not in read_only

    def concat_as_update(value: Value, uses: Uses) -> Value | None:
        """concat(x[:i], row, x[i + 1:]) -> update_slice(x, row, i), if half of x or more stays.

        Any other `x` keeps its concatenation: transposes move past that, and kernels write into it.
        """
        if not isinstance(value.op, ops.Concat):
            return None
        pieces = list(_pieces(value, (0,) * value.rank, uses))
        sources = [_unmoved_source(piece, start) for piece, start in pieces]
        x = next((x for x in sources if x is not None and x.type == value.type), None)
        if x is None or not is_long_lived(x):
            return None
        changes = [pair for pair, source in zip(pieces, sources, strict=True) if source is not x]
        if 2 * sum(piece.type.max_size for piece, _ in changes) > x.type.max_size:
            return None
        for piece, start in changes:
            x = tensor.update_slice(x, piece, start)
        return x

    return concat_as_update


def _pieces(concat: Value, start: Index, uses: Uses) -> Iterator[tuple[Value, Index]]:
    """Each operand with its position. Nested concatenations on later axes are flattened."""
    assert isinstance(concat.op, ops.Concat)
    for number, offset, _ in concat.op.pieces(*types_of(concat.args)):
        piece, at = concat.args[number], tuple(a + b for a, b in zip(start, offset, strict=True))
        if isinstance(piece.op, ops.Concat) and piece.op.axis > concat.op.axis and uses.once(piece):
            yield from _pieces(piece, at, uses)
        else:
            yield piece, at


def _unmoved_source(piece: Value, start: Index) -> Value | None:
    """The tensor that `piece` is a slice of, if the slice begins at `start` too."""
    match piece:
        case Value(ops.Slice(starts, _, steps), (x,)) if starts == start and set(steps) == {1}:
            return x
    return None
