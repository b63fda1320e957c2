"""Cache blocking for matrix products that the tile search alone cannot keep in the cache.

A product reads its second operand down the columns. If that is data with long rows, each step is
on another page and in the same few sets of the cache, so it is first packed as weights are. If it
is so deep that a few columns overflow the cache, the sum is taken in parts.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial, reduce
from operator import add

from nnkiln.analysis.axis_dependence import is_row_wise
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.values import Value, apply, constant, in_order
from nnkiln.passes.selection import Alternative, Layer, operations_of
from nnkiln.passes.tiling.tile_and_fuse import even_band
from nnkiln.targets import Target

_MIN_ROWS = 16
"""With fewer, the second operand is read about once."""
_LONG_ROW_BYTES, _PANEL_BYTES, _MAX_PARTS = 512, 256, 8


def block_product(layer: Layer, target: Target) -> Iterator[Alternative]:
    product = layer.anchor
    if not (isinstance(product.op, ops.MatMul) and product.type.is_float):
        return
    b, (rows, columns) = product.args[1], map(upper, product.shape[-2:])
    depth, fitting = b.shape[-2], target.machine.cache_bytes // 4 // _PANEL_BYTES
    packings = [False] + [True] * (
        not (b.node.is_static or _is_laid_out(b)) and columns * 4 >= _LONG_ROW_BYTES
    )
    parts: list[int | None] = [None]
    if isinstance(depth, int) and depth > 2 * fitting and not _is_attention(product):
        parts.append(even_band(depth, max(fitting, depth // _MAX_PARTS), target.lanes))
    for packs, part in itertools.product(packings, parts) if rows >= _MIN_ROWS else ():
        if packs or part:
            yield Alternative(partial(_blocked, layer, packs, part), operations_of(product, target))


def _is_laid_out(b: Value) -> bool:
    """Whether an earlier pass has chosen its layout, or it repeats the same memory."""
    while isinstance(b.op, ops.Reshape):
        (b,) = b.args
    return isinstance(b.op, ops.Packed | ops.Strided | ops.Broadcast)


def _is_attention(product: Value) -> bool:
    """Whether its rows come from a product of data. `attention.py` has a better cut for those."""
    rows = product.args[0]
    nodes = in_order(
        [rows.node], lambda x: len(x.results) != 1 or not is_row_wise(x.results[0], rows)
    )
    return any(isinstance(x.op, ops.MatMul) and not x.args[1].node.is_static for x in nodes)


def _blocked(layer: Layer, packs: bool, part: int | None) -> Value:
    product = layer.anchor
    (a, b), depth = product.args, upper(product.args[0].shape[-1])
    with origin(*product.node.origin):
        pairs = [(a, b)]
        if part:
            spans = [(start, min(part, depth - start)) for start in range(0, depth, part)]
            pairs = [(tensor.narrow(a, -1, *span), _rows(b, *span)) for span in spans]
        sums = (product.with_args(x, apply(ops.Packed(), y) if packs else y) for x, y in pairs)
        return layer.with_anchor(reduce(add, sums))


def _rows(b: Value, start: int, count: int) -> Value:
    """Weights stay a constant, which later passes look for."""
    if isinstance(b.op, ops.Constant):
        return constant(b.op.data[..., start : start + count, :])
    return tensor.narrow(b, -2, start, count)
