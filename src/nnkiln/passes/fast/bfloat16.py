"""`--precision bfloat16`: a large product rounds its operands to bfloat16, and sums in float32."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from nnkiln.ir import ops, tensor
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.sizes import fixed, round_up, upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, U16, Array, TensorType
from nnkiln.ir.values import Value, apply, elementwise, literal, types_of
from nnkiln.passes.rewriting import Uses
from nnkiln.passes.selection import Algorithm, Alternative, Layer
from nnkiln.passes.simplify.folding import number_in
from nnkiln.passes.simplify.movement import merge_pads
from nnkiln.targets import Target

_MIN_TERMS = 32
"""A shorter sum gains little, and is often a first layer on data that needs all its bits."""
_MIN_ROWS = 16
"""With fewer, it does not pay to convert a second operand that is data."""


def in_bfloat16() -> Algorithm:
    rounded = cache(_rounded_weights)  # so that weights with several readers are stored once

    def in_bfloat16(layer: Layer, target: Target) -> Iterator[Alternative]:
        product, dot = layer.anchor, target.bfloat16_dot
        if not (
            dot and isinstance(op := product.op, ops.MatMul | ops.Conv) and product.dtype == F32
        ):
            return
        w = product.args[1]
        if isinstance(op, ops.Conv):
            suits = op.groups == 1 and isinstance(w.op, ops.Constant)
        else:
            is_data = not w.node.is_static and upper(product.shape[-2]) >= _MIN_ROWS
            suits = isinstance(w.shape[-2], int) and (is_data or isinstance(w.op, ops.Constant))
        if suits and upper(op.terms(*types_of(product.args))) >= _MIN_TERMS:
            build = partial(_built, layer, dot.depth, rounded)
            yield Alternative(build, product.node.macs * dot.cost / dot.depth)

    return in_bfloat16


def _built(layer: Layer, depth: int, rounded: Callable[[ops.Constant, int], Value]) -> Value:
    """Both operands get zeros up to a whole number of the terms that one instruction takes."""
    product = layer.anchor
    (x, w), terms = product.args, round_up(fixed(product.args[1].shape[-2]), depth)
    assert isinstance(product.op, ops.MatMul | ops.Conv)
    with origin(*product.node.origin):
        if isinstance(w.op, ops.Constant):
            w = rounded(w.op, terms)
        else:
            w = apply(ops.Packed(depth), _with_zeros(_rounded(w), -2, terms))
        x = _with_zeros(_rounded(x), -1, terms)
        return layer.with_anchor(apply(replace(product.op, dtype=F32), x, w))


def _rounded(x: Value) -> Value:
    """It goes before views and pads, where it joins the kernel that computes the data."""
    if isinstance(x.op, ops.Transpose | ops.Reshape):
        return x.with_args(_rounded(x.args[0]))
    if isinstance(x.op, ops.Pad):
        return x.with_args(*map(_rounded, x.args))
    return literal(0, U16) if number_in(x) == 0 else elementwise("round_bf16", x)


def _with_zeros(x: Value, axis: int, length: int) -> Value:
    padded = x if x.shape[axis] == length else tensor.pad_to(x, axis, length)
    return padded if (merged := merge_pads(padded, Uses())) is None else merged


def _rounded_weights(w: ops.Constant, terms: int) -> Value:
    shape = (*w.data.shape[:-2], terms, w.data.shape[-1])

    def make() -> Array:
        rounded = np.zeros(shape, U16)
        rounded[..., : w.data.shape[-2], :] = FUNCTIONS["round_bf16"].evaluate(w.data)
        return rounded

    return apply(ops.Derived(TensorType(U16, shape), make))
