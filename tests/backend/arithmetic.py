"""Random layers that compute. They keep values near 1, and decide nothing by rounded ones."""

import math

from backend.sketch import count, each, is_fixed, least, most, need

from nnkiln.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, replaced

_NUMBERS = (F32, F64, I32, I64)


def activation(g, x):
    need(x.dtype == F32)
    op = g.pick("Relu", "Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "LeakyRelu", "Elu", "Sin")
    return g.node(op, x, rounds=op not in ("Relu", "Neg", "Abs"))


def compound(g, x):
    """Activations of several nodes, which read their operand more than once."""
    need(x.dtype == F32)
    above_one = g.node("Add", g.node("Abs", x), g.literal(1, F32), rounds=True)
    match g.between(0, 5):
        case 0:
            return g.node("Mul", x, g.node("Sigmoid", x), rounds=True)
        case 1:
            return g.node("Div", x, above_one)
        case 2:
            return g.node(g.pick("Log", "Sqrt", "Reciprocal"), above_one)
        case 3:
            return g.node("Pow", g.node("Sqrt", above_one), g.literal(g.pick(2, -1, 0.5, 1.5), F32))
        case 4:
            return g.node("PRelu", x, g.broadcast_partner(x), rounds=True)
    return g.node("Clip", x, g.literal(-0.5, F32), g.literal(1.25, F32))


def binary(g, x):
    y = g.broadcast_partner(x)
    if x.dtype == BOOL:
        op = g.pick("And", "Or", "Xor")
    elif x.dtype.kind in "iu":
        op = g.pick("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseXor", "BitwiseOr")
    else:
        need(x.dtype != F16)
        op = g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min")
        y = g.node("Tanh", y) if op == "Mul" and y.is_rounded else y
    operands = g.random.sample([x, y], 2)
    return g.node(op, *operands, shape=x.shape, rounds=op not in ("Max", "Min"))


def divide(g, x):
    need(x.dtype in _NUMBERS)
    op = "Div" if x.dtype.kind == "f" else g.pick("Div", "Mod")
    return g.node(op, x, g.literal(g.pick(1, 2, 3, 8), x.dtype), rounds=True)


def compare(g, x):
    y = g.broadcast_partner(x)
    need(x.dtype in _NUMBERS and not (x.is_rounded or y.is_rounded))
    return g.node(g.pick("Less", "GreaterOrEqual", "Equal"), x, y, dtype=BOOL)


def where(g, x):
    need(x.dtype in (*_NUMBERS, U8))
    arms = g.random.sample([x, g.broadcast_partner(x)], 2)
    return g.node("Where", g.broadcast_partner(x, BOOL), *arms, shape=x.shape, dtype=x.dtype)


def convert(g, x):
    dtype = g.pick(F32, F32, F32, F32, F64, F16, BOOL, I8, U8, I16, U16, I32, I32, U32, I64)
    y = g.cast(x, dtype)
    return divide(g, y) if dtype == F32 and x.dtype.kind in "iu" else y


def reduce(g, x):
    need(x.dtype in _NUMBERS and x.rank and least(count(x.shape)))
    axes, keeps = g.random.sample(range(x.rank), g.pick(1, g.between(1, x.rank))), g.between(0, 1)
    shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keeps or at not in axes]
    if x.dtype.kind == "f":
        op = g.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin")
    else:  # onnxruntime does not wrap a sum that overflows
        op, x = g.pick("ReduceSum", "ReduceMax", "ReduceMin"), g.cast(g.cast(x, I16), x.dtype)
    return g.node(op, x, g.ints(axes), shape=shape, rounds=op == "ReduceMean", keepdims=keeps)


def arg_extreme(g, x):
    need(x.dtype in (F32, I32, I8, U8) and not x.is_rounded and least(count(x.shape)))
    axis, last = g.axis(x), g.between(0, 1)
    shape = replaced(x.shape, axis, 1)
    op = g.pick("ArgMax", "ArgMin")
    return g.node(op, x, shape=shape, dtype=I64, axis=axis, select_last_index=last)


def top(g, x):
    need(x.dtype in _NUMBERS and least(count(x.shape)))
    axis = g.axis(x)
    shape = replaced(x.shape, axis, g.between(1, least(x.shape[axis])))
    values, places = g.like(x, shape=shape), g.like(x, shape=shape, dtype=I64)
    g.emit("TopK", [x, g.ints([shape[axis]])], [values, places], axis=axis, largest=g.between(0, 1))
    return values


def running_sum(g, x):
    need(x.dtype in _NUMBERS)
    axis = g.axis(x)
    need(most(x.shape[axis]) <= 50)
    flags = {"exclusive": g.between(0, 1), "reverse": g.between(0, 1)}
    return g.node("CumSum", x, g.literal(axis, I64), rounds=True, **flags)


def softmax(g, x):
    need(x.dtype == F32)
    return g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), x, rounds=True, axis=g.axis(x))


def layer_norm(g, x):
    need(x.dtype == F32 and x.rank and is_fixed(x.shape[-1]) and least(count(x.shape)))
    weights = (g.trained(x.shape[-1:]) for _ in range(2))
    return g.node("LayerNormalization", x, *weights, rounds=True, epsilon=0.1)


def batch_norm(g, x):
    need(x.dtype == F32 and x.rank > 1 and is_fixed(x.shape[1]) and least(count(x.shape)))
    weights = [g.trained(x.shape[1:2]) for _ in range(3)]
    variance = g.constant(g.numbers.uniform(1, 2, x.shape[1]), F32)
    return g.node("BatchNormalization", x, *weights, variance, rounds=True)


def dense(g, x, columns=None):
    need(x.dtype in (F32, F64) and x.rank and is_fixed(x.shape[-1]))
    columns = columns or g.shape(1)[0]
    w = g.trained((x.shape[-1], columns), x.shape[-1], x.dtype)
    y = g.node("MatMul", x, w, shape=(*x.shape[:-1], columns), rounds=True)
    return g.node("Add", y, g.trained([columns], 1, x.dtype)) if g.chance(0.6) else y


def product(g, x):
    """With a second operand that need not be weights, on either side."""
    need(x.dtype in (*_NUMBERS, U8) and x.rank > 1 and least(count(x.shape)))
    *batch, rows, columns = x.shape
    batch, size = [g.pick(1, n, n) for n in batch], g.pick(rows, g.shape(1)[0])
    if g.chance(0.3):
        operands, shape = (g.partner((*batch, size, rows), x.dtype), x), (size, columns)
    elif g.chance(0.5):
        operands, shape = (x, g.partner((*batch, columns, size), x.dtype)), (rows, size)
    else:
        other = g.partner((*batch, size, columns), x.dtype)
        swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
        operands, shape = (x, g.transpose(other, swap)), (rows, size)
    if x.dtype == U8:
        return g.node("MatMulInteger", *operands, shape=(*x.shape[:-2], *shape), dtype=I32)
    y = g.node("MatMul", *operands, shape=(*x.shape[:-2], *shape), rounds=True)
    terms = most(operands[0].shape[-1])
    return g.node("Mul", y, g.literal(0.5 * terms**-0.5, y.dtype)) if y.is_rounded else y


def window_for(g, x):
    """Attributes for a window that fits, and the spatial sizes of the result."""
    need(3 <= x.rank <= 5 and least(count(x.shape)))
    axes = []
    for size in x.shape[2:]:
        taps = g.pick(1, 2, 3, 3, 3, 4, 5)
        before, after = (g.pick(0, taps // 2, g.between(0, taps - 1)) for _ in range(2))
        taps = min(taps, least(size) + before + after)
        dilation = g.pick(1, 1, 1, 2) if 2 * taps - 1 <= least(size) else 1
        axes.append((taps, g.pick(1, 1, 1, 2, 3), dilation, before, after))
    taps, strides, dilations, before, after = zip(*axes, strict=True)
    space = [
        each(lambda n, k, s, d, a, b: (n + a + b - (k - 1) * d - 1) // s + 1, size, *axis)
        for size, axis in zip(x.shape[2:], axes, strict=True)
    ]
    pads = before + after
    return {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}, space


def filters_for(g, x):
    """Groups, channels in each, and filters."""
    channels = x.shape[1]
    need(is_fixed(channels))
    groups = g.pick(1, 1, channels, g.pick(*(n for n in range(1, 9) if channels % n == 0)))
    filters = g.shape(1)[0] if groups == 1 else groups * g.pick(1, 1, 2, 3, 8)
    return groups, channels // groups, filters


def conv(g, x):
    need(x.dtype in (F32, U8))
    (window, space), (groups, depth, filters) = window_for(g, x), filters_for(g, x)
    form, shape = (filters, depth, *window["kernel_shape"]), (x.shape[0], filters, *space)
    if x.dtype == U8:
        operands = (x, g.constant(g.data(form, U8)), g.literal(g.pick(0, 128, 7), U8))
        return g.node("ConvInteger", *operands, shape=shape, dtype=I32, group=groups, **window)
    w, bias = g.trained(form, math.prod(form[1:])), g.pick(None, g.trained([filters]))
    if g.chance(0.1):
        w = g.node("Mul", w, g.input(form))
    y = g.node("Conv", x, w, bias, shape=shape, rounds=True, group=groups, **window)
    return batch_norm(g, y) if g.chance(0.3) else y


def conv_transpose(g, x):
    need(x.dtype == F32 and x.rank < 5)
    (window, _), (groups, depth, filters) = window_for(g, x), filters_for(g, x)
    taps, pads = window["kernel_shape"], window["pads"]
    axes = (x.shape[2:], taps, window["strides"], window["dilations"], pads, pads[len(taps) :])
    space = [
        each(lambda n, k, s, d, a, b: (n - 1) * s + (k - 1) * d + 1 - a - b, *axis)
        for axis in zip(*axes, strict=False)
    ]
    need(min(map(least, space)) > 0)
    w = g.trained((x.shape[1], filters // groups, *taps), depth * math.prod(taps))
    operands, shape = (x, w, g.pick(None, g.trained([filters]))), (x.shape[0], filters, *space)
    y = g.node("ConvTranspose", *operands, shape=shape, rounds=True, group=groups, **window)
    return batch_norm(g, y) if g.chance(0.3) else y


def pool(g, x):
    need(x.dtype == F32)
    window, space = window_for(g, x)
    need(all(a < k for a, k in zip(window["pads"], window["kernel_shape"] * 2, strict=True)))
    shape = (*x.shape[:2], *space)
    if g.chance(0.5):
        return g.node("MaxPool", x, shape=shape, **window)
    counts = g.between(0, 1)
    return g.node("AveragePool", x, shape=shape, rounds=True, count_include_pad=counts, **window)


ARITHMETIC = {
    activation: 8,
    compound: 3,
    binary: 12,
    divide: 1,
    compare: 2,
    where: 2,
    convert: 4,
    reduce: 5,
    arg_extreme: 1,
    top: 1,
    running_sum: 1,
    softmax: 2,
    layer_norm: 1,
    batch_norm: 1,
    dense: 4,
    product: 4,
    conv: 14,
    conv_transpose: 4,
    pool: 5,
}
"""With how often each is tried."""
