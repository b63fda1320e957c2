"""Bands for ops that follow indices or an order: sampling, and running sums along rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from nnkiln.ir import ops
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import F32
from nnkiln.ir.values import Node, Value, apply, in_order
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.selection import Alternative, Layer
from nnkiln.passes.tiling.tile_and_fuse import cuts_within, in_bands
from nnkiln.targets import Target

_MAX_MEMBERS = 128


def band_sampling(layer: Layer, target: Target) -> Iterator[Alternative]:
    """A sum of gathered terms, with all the arithmetic on their positions and weights."""
    total, cache_bytes = layer.anchor, target.machine.cache_bytes
    if not (isinstance(total.op, ops.Reduce) and total.args[0].type.max_bytes > cache_bytes):
        return

    def is_outside(node: Node) -> bool:
        is_light = isinstance(node.op, ops.Elementwise | ops.View | ops.Gather)
        return not is_light or node.is_static

    nodes, terms = in_order([total.args[0].node], is_outside), total.args[0]
    if any(isinstance(node.op, ops.Gather) for node in nodes) and len(nodes) < _MAX_MEMBERS:
        members = [*layer.members, *(node.results[0] for node in nodes)]
        cuts = cuts_within(terms.type, cache_bytes // 16, (*total.op.axes, terms.rank - 1))
        yield Alternative(partial(in_bands, layer.root, members, cuts))


def scan_across_rows(target: Target) -> Rule:
    def scan_across_rows(value: Value, uses: Uses) -> Value | None:
        """Each step of a running sum waits for the last. Transposed, many rows take it at once."""
        op, lanes = value.op, target.lanes
        if not (isinstance(op, ops.Cumulate) and op.axis == value.rank - 1 > 0 and lanes > 1):
            return None
        if value.dtype != F32 or min(map(upper, value.shape[-2:])) < lanes:
            return None
        columns = value.args[0].mT
        sums = apply(ops.Cumulate(op.function, op.axis - 1), columns)
        cuts = [*((axis, 1) for axis in range(value.rank - 2)), (value.rank - 2, lanes)]
        return in_bands(root := sums.mT, [root, sums, columns], cuts)

    return scan_across_rows
