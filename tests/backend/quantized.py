"""Random graphs that dequantise, compute in float and quantise.

Every scale is a power of two, so no float is ever rounded, and all engines agree to the bit.
"""

import math
from contextlib import suppress

from backend.arithmetic import filters_for, window_for
from backend.moves import concat, cut, pad, regroup, transpose
from backend.sketch import MAX_ELEMENTS, UnfitError, count, is_fixed, least, most, need

from nnkiln.ir.types import F32, I8, U8, replaced


def _grid(g, dtype):
    middle = 128 * (dtype == U8)
    zero = g.pick(middle, middle - 128, middle + g.between(-50, 50))
    return g.constant(2.0 ** g.between(-6, -4), F32), g.constant(zero, dtype)


def _requantized(g, x):
    grid = _grid(g, g.pick(U8, I8))
    whole = g.node("QuantizeLinear", x, *grid, dtype=grid[1].dtype)
    if g.chance(0.2):
        g.outputs.append(whole)
    return g.node("DequantizeLinear", whole, *grid, dtype=F32)


def _weights(g, shape, terms, axis):
    dtype, each = g.pick(I8, I8, U8), g.pick((), (shape[axis],))
    scale = 2.0 ** (g.numbers.integers(-7, -5, each) - terms.bit_length() // 2)
    zero = 128 * (dtype == U8) + g.numbers.integers(-3, 4, each) * g.chance(0.3)
    operands = g.constant(g.data(shape, dtype)), g.constant(scale, F32), g.constant(zero, dtype)
    return g.node("DequantizeLinear", *operands, dtype=F32, axis=axis)


def _conv(g, x):
    (window, space), (groups, depth, filters) = window_for(g, x), filters_for(g, x)
    form = (filters, depth, *window["kernel_shape"])
    w = _weights(g, form, math.prod(form[1:]), 0)
    bias = g.pick(None, g.constant(g.data([filters], F32)))
    return g.node("Conv", x, w, bias, shape=(x.shape[0], filters, *space), group=groups, **window)


def _dense(g, x):
    need(x.rank and is_fixed(x.shape[-1]))
    columns = g.shape(1)[0]
    w = _weights(g, (x.shape[-1], columns), x.shape[-1], 1)
    return g.node("MatMul", x, w, shape=(*x.shape[:-1], columns))


def _pool(g, x):
    window, space = window_for(g, x)
    need(all(a < k for a, k in zip(window["pads"], window["kernel_shape"] * 2, strict=True)))
    return g.node("MaxPool", x, shape=(*x.shape[:2], *space), **window)


def _add(g, x):
    return g.node("Add", x, g.partner(x.shape, F32))


def quantized_net(g):
    shape = (g.pick(1, 1, 2), g.pick(1, 3, 4, 6, 8, 16, 17), g.between(1, 12), g.between(1, 12))
    if g.chance(0.2):
        shape = replaced(shape, g.pick(0, 2, 3), g.varying(2, 9))
    whole = g.input(shape, g.pick(U8, I8))
    g.pool.append(g.node("DequantizeLinear", whole, *_grid(g, whole.dtype), dtype=F32))
    layers = (
        *[_conv] * 6,
        _dense,
        _dense,
        _pool,
        _pool,
        _add,
        transpose,
        regroup,
        cut,
        pad,
        concat,
    )
    for _ in range(g.between(2, 6)):
        with suppress(UnfitError):
            layer = g.pick(*layers)
            y = layer(g, g.pick(g.pool[-1], g.pick(*g.pool)))
            need(least(count(y.shape)) and most(count(y.shape)) <= MAX_ELEMENTS and y.rank <= 6)
            if layer in (_conv, _dense, _add) and g.chance(0.5):
                y = g.node("Relu", y)
            stays_float = layer not in (_conv, _dense) and g.chance(0.5)
            g.pool.append(y if stays_float else _requantized(g, y))
