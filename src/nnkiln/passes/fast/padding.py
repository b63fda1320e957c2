"""Skips the taps of a convolution that fall on its padding: most of a widely dilated window's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.elements import Element, Index, Operand, Reduction
from nnkiln.ir.ops.base import Reach
from nnkiln.ir.sizes import Size, fixed_all, upper
from nnkiln.ir.types import TensorType
from nnkiln.ir.values import Node, Value
from nnkiln.passes.selection import Alternative, Layer, operations_of
from nnkiln.passes.simplify.folding import number_in
from nnkiln.targets import Target

_MAX_LIVE_SHARE = 0.9


@ops.op
class ClippedConv(ops.Conv):
    """A convolution whose data is known to be 0 in a margin around it."""

    before: tuple[Size, ...] = ()
    after: tuple[Size, ...] = ()
    """The margins of the spatial axes."""

    def element(self, index: Index, x: Operand, w: Operand) -> Element:
        total = super().element(index, x, w)
        assert isinstance(total, Reduction)
        loops = iter(total.axes)
        tap = tuple(0 if size == 1 else next(loops).size for size in w.type.shape[:-2])
        seen, support = self.input_index(index, tap, 0), list[Size]()
        for axis, (before, after) in enumerate(zip(self.before, self.after, strict=True), 1):
            support += [seen[axis] - before] * (before != 0)
            support += [x.type.shape[axis] - after - 1 - seen[axis]] * (after != 0)
        return replace(total, support=tuple(support))

    def reaches(self, axis: int, x: TensorType, w: TensorType) -> list[Reach | None] | None:
        return None if 0 < axis < x.rank - 1 else super().reaches(axis, x, w)


def skip_padding(layer: Layer, target: Target) -> Iterator[Alternative]:
    """Not for weights that are not finite: times 0 they give NaN, which the result has to show."""
    match conv := layer.anchor:
        case Value(
            ops.Conv() as op, (Value(ops.Pad() as pad, (x, fill)), Value(ops.Constant() as w))
        ):
            if number_in(fill) != 0 or not conv.node.macs:
                return
        case _:
            return
    along = zip(
        *(map(upper, sizes[1:-1]) for sizes in (conv.shape, x.shape, pad.before)),
        fixed_all(w.data.shape[:-2]), op.strides, op.dilations, strict=True,
    )  # fmt: skip
    share = math.prod(_live_share(*numbers) for numbers in along)
    if share <= _MAX_LIVE_SHARE and np.isfinite(w.data).all():
        clipped = ClippedConv(**op.attributes, before=pad.before[1:-1], after=pad.after[1:-1])
        (new,) = Node(clipped, conv.args, conv.node.origin).results
        yield Alternative(lambda: layer.with_anchor(new), share * operations_of(conv, target))


def _live_share(count: int, size: int, before: int, taps: int, stride: int, dilation: int) -> float:
    """The share of one axis's taps that fall on data."""
    starts = np.arange(taps) * dilation - before
    first, end = (np.clip(-((starts - edge) // stride), 0, count) for edge in (0, size))
    return float((end - first).mean() / count)
