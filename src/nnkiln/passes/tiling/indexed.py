"""Bands for ops that follow indices or an order: sampling, and running sums along rows."""

from __future__ import annotations

from nnkiln.ir import ops
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import F32
from nnkiln.ir.values import Node, Value, apply, in_order
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.tiling.tile_and_fuse import cuts_within, in_bands
from nnkiln.targets import Target

_MAX_MEMBERS = 128


def band_sampling(target: Target) -> Rule:
    cache_bytes = target.machine.cache_bytes

    def is_outside(node: Node) -> bool:
        return node.is_static or not isinstance(node.op, ops.Elementwise | ops.View | ops.Gather)

    def band_sampling(value: Value, uses: Uses) -> Value | None:
        """A sum of gathered terms, with all the arithmetic on their positions and weights."""
        if not (isinstance(value.op, ops.Reduce) and value.args[0].type.max_bytes > cache_bytes):
            return None
        (terms,) = value.args
        nodes = in_order([terms.node], is_outside)
        gathers = [node for node in nodes if isinstance(node.op, ops.Gather)]
        is_computed = any(isinstance(node.args[1].op, ops.Map) for node in gathers)
        is_own = all(uses.once(x) for node in gathers for x in node.results) and uses.once(terms)
        if not (is_computed and is_own and len(nodes) < _MAX_MEMBERS):
            return None
        cuts = cuts_within(terms.type, cache_bytes // 16, (*value.op.axes, terms.rank - 1))
        return in_bands(value, [value, *(node.results[0] for node in nodes)], cuts)

    return band_sampling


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
