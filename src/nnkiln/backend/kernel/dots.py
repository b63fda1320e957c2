"""One step of a sum by a dot-product instruction: its operands, loaded as its `Dot` describes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from nnkiln.backend.kernel.nodes import Const, Expr, Intrinsic, Op
from nnkiln.backend.kernel.types import Builtin, VectorType
from nnkiln.backend.kernel.vectorize import Cell
from nnkiln.backend.plan.loop_nest import Buffer
from nnkiln.backend.plan.tiling import WORD_BYTES, dot_operands, products
from nnkiln.ir import sizes
from nnkiln.ir.elements import Load, Reduction
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import I16, I32
from nnkiln.targets import Dot

_FAR = 8
"""A scalar load reaches at least so many times as far as one of a vector."""


def added(dot: Dot, reduction: Reduction, cell: Cell, total: Expr, lane: int = 0) -> Expr:
    """`total` plus the cell's terms. Where the instruction sums into scalars, those of one lane."""
    operands = dot_operands(reduction)
    assert operands is not None
    lanes = dot.depth * (1 if dot.scalar_sums else cell.context.tiling.vector.lanes)
    w = _weights(dot, operands[1], cell, lanes, lane)
    return Intrinsic(total.type, dot.helper, (_data(dot, operands[0], cell, lanes), w, total))


def _weights(dot: Dot, load: Load[Buffer], cell: Cell, lanes: int, lane: int) -> Expr:
    """Those that are narrower than the data are widened as they are loaded."""
    code, column = cell.context.code, cell.vector % dot.interleaved
    unit = WORD_BYTES if dot.load == "load_aligned" else 0
    address = cell.address(load, (lane - column) * dot.depth, unit)
    cell.look_ahead(load)
    wide = VectorType(max(dot.weights, dot.data, key=lambda dtype: dtype.itemsize), lanes)
    if dot.interleaved == 1:
        return code.let("v", Intrinsic(wide, dot.load, (address,)))
    columns = Intrinsic(VectorType(dot.weights, lanes * dot.interleaved), dot.load, (address,))
    if dot.needs_headroom and column:
        return code.let("v", columns)
    which = Const(Builtin.INT, column)
    return code.let("v", Intrinsic(wide, "widen_pair", (code.let("v", columns), which)))


def _data(dot: Dot, load: Load[Buffer], cell: Cell, lanes: int) -> Expr:
    """A last step that has fewer terms reads no further than they go."""
    type, tiling = VectorType(dot.data, lanes), cell.context.tiling
    if tiling.gathered:
        words = tuple(_words_of_rows(load, cell, tiling.gathered))
        return cell.context.code.let("v", Intrinsic(type, "from_lanes", words))
    name = "load_words" if dot.scalar_sums else "splat_word"
    terms = _first(type, name, cell.address(load, unit=1), sizes.fixed(cell.terms), dot.depth)
    return cell.context.code.let("v", terms)


def _first(type: VectorType, helper: str, address: Expr, count: int, whole: int) -> Expr:
    if count >= whole:
        return Intrinsic(type, helper, (address,))
    size = Const(Builtin.INT, count * type.element.itemsize)
    return Intrinsic(type, f"{helper}_first", (address, size))


def _words_of_rows(load: Load[Buffer], cell: Cell, rows: Symbol) -> Iterator[Expr]:
    """A few short rows of a window, each filled up with zeros to whole words."""
    tiling, word = cell.context.tiling, VectorType(load.dtype, WORD_BYTES)
    length, step = tiling.length(tiling.nest.reduction_axes[-1]), sizes.stride(load.address, rows)
    assert step is not None
    for row, at in itertools.product(range(tiling.terms_along(rows)), range(0, length, WORD_BYTES)):
        if row < sizes.fixed(cell.terms):
            address = cell.address(load, row * step + at, _FAR)
            yield _first(word, "splat_word", address, length - at, WORD_BYTES)
        else:
            yield Const(I32, 0)


def second_column(both: Expr, first: Expr) -> Expr:
    """Its sum, from that of `256 * second + first` and that of the first."""
    return Op(I32, "shr", (Op(I32, "sub", (both, first)), Const(I32, 8)))


def added_pair(axis: Symbol, reduction: Reduction, cell: Cell, total: Expr) -> Expr:
    """`total` plus the cell's term and the next along `axis`, whose factors are packed in pairs."""
    (factors,), code = products(reduction), cell.context.code
    if cell.terms == 1:
        return Intrinsic(total.type, "fma16", (*map(cell.value, factors), total))
    following = replace(cell, bindings={**cell.bindings, axis: cell.bindings[axis] + 1})
    pairs = (
        code.let("v", Intrinsic(VectorType(I16, 2), "pair", (cell.value(x), following.value(x))))
        for x in factors
    )
    return Intrinsic(total.type, "fma_pairs", (*pairs, total))
