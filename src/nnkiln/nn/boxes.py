"""Decoding and choosing boxes. A box is four corners on the last axis: (low, low, high, high)."""

from __future__ import annotations

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import BOOL, I64
from nnkiln.ir.values import Liftable, Value, apply, elementwise, lift


def decoded(offsets: Value, centres: Value, sides: Value) -> Value:
    """The corners of anchors that `offsets` move and scale.

    Two offsets shift the centre, in sides of the anchor. Two more are logarithms of its growth.
    """
    shift, growth = tensor.split(offsets, -1, 2)
    centre, half = centres + shift * sides, elementwise("exp", growth) * sides / 2
    return tensor.concat([centre - half, centre + half], -1)


def best_first(scores: Value, eligible: Value) -> Value:
    """The positions of the eligible scores of a vector, from the highest. Ties keep their order.

    A threshold usually leaves few, so only those are sorted.
    """
    places = tensor.nonzero(eligible, "candidates", is_length=False)
    return tensor.take(places, tensor.argsort(tensor.take(scores, places, 0), descending=True), 0)


def survivors(boxes: Value, order: Value, overlap: Liftable, most: int) -> tuple[Value, Value]:
    """Greedy non-maximum suppression of `boxes[n, 4]`, of which `order` lists the candidates.

    A box is dropped if its intersection over union with a kept one exceeds `overlap`. The results
    have `most` entries: the kept boxes' positions followed by zeros, and which entries are filled.
    """
    lists = tensor.unsqueeze(tensor.take(boxes, order, 0), 0)
    candidates = tensor.full(lists.shape[:2], True, BOOL)
    kept = tensor.squeeze(
        apply(ops.Suppress(most), lists, candidates, lift(overlap, boxes.dtype)), 0
    )
    slots = tensor.where(kept, tensor.cumulate("add", kept.astype(I64), 0) - 1, most)
    packed = tensor.scatter(tensor.full((most + 1,), 0, I64), slots, order)
    filled = tensor.iota(most) < tensor.reduce("add", kept.astype(I64))
    return tensor.narrow(packed, 0, 0, most), filled


def rows_or_zeros(x: Value, positions: Value, filled: Value) -> Value:
    """The rows of `x` at the positions that `survivors` gives, and zeros where it gives none."""
    filled = filled.reshape(filled.shape + (1,) * (x.rank - 1))
    return tensor.where(filled, tensor.take(x, positions, 0), 0)
