"""For each rewrite rule, graphs where it fires and graphs where it must not.

A graph is a function of inputs, which its parameters' defaults describe.
"""

import numpy as np

from nnkiln import targets
from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import ConvTranspose, Softmax
from nnkiln.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U32, U64
from nnkiln.ir.values import apply, constant, elementwise, literal, matmul
from nnkiln.nn import activations
from nnkiln.passes.fast import phases, sparsity, winograd_inner_product
from nnkiln.passes.options import DEFAULT
from nnkiln.passes.quantized import (
    compression,
    dequantize,
    dot_products,
    rescaling,
    short_rescaling,
    weight_only,
)
from nnkiln.passes.simplify import algebra, folding, layout, legalize, movement, sorting, updates
from nnkiln.passes.simplify import attention as attention_rules
from nnkiln.passes.tiling import tile_and_fuse
from nnkiln.passes.tiling.attention import band_products

AVX2, VNNI, ZEN4 = map(targets.find, ("avx2", "avx512-vnni", "zen4"))
X, CUBE, IMAGE = (F32, (4, 6)), (F32, (2, 3, 4)), (F32, (1, 6, 7, 8))
BYTES, WORDS, PIXELS = (I8, (4, 6)), (I32, (4, 50)), (I8, (1, 6, 7, 8))


def bounded_exp(x):
    return elementwise("exp_nonpositive", -elementwise("abs", x))


def weights(*shape, dtype=F32):
    random = np.random.default_rng(shape)
    return constant(random.uniform(-1, 1, shape) * (1 if dtype.kind == "f" else 127), dtype)


def conv(x, w, strides=(1, 1), dtype=None):
    return apply(ops.Conv(strides, (1, 1), 1, dtype), x, w)


def framed(x, fill=0):
    """An image with a border of one pixel."""
    return tensor.pad(x, (0, 1, 1, 0), (0, 1, 1, 0), fill)


def largest(x):
    return apply(ops.Pool((1, 1), (1, 1), "max", (2, 2)), x)


def shared(x, use):
    return [x, use(x)]


def rows(x, start, count, step=1):
    return tensor.narrow(x, 0, start, count, step)


def indices(*values):
    return constant(values, I64)


def scattered(x, at, combine=None):
    return tensor.scatter(x.reshape((24,)), indices(*at), weights(len(at)), combine)


def attention(x, shows_scores=False):
    scores = elementwise("tanh", x @ x.mT)
    return [scores @ x, *[scores] * shows_scores]


def masked_attention(x):
    is_visible = tensor.positions(x @ x.mT, -1) <= tensor.positions(x @ x.mT, -2)
    return apply(Softmax(1), tensor.where(is_visible, x @ x.mT, -np.inf)) @ x


UNUSUAL_ROWS = constant([[-np.inf] * 6, [np.nan, *[0] * 5], [np.inf, *[0] * 5], [0] * 6], F32)


def without_nan(x, fill):
    return tensor.where(elementwise("ne", x, x), fill, x)


def sampled(x):
    """Weighted sums of the elements of a table that `x` points to."""
    at = tensor.clip((x * 9).astype(I32), 0, 19)
    return tensor.reduce("add", tensor.take(weights(20), at, 0) * x, [1], keep=True)


def centered(x, axis=1):
    return x - tensor.reduce("max", x, [axis], keep=True)


def normalized(x):
    y = centered(x)
    return y / tensor.reduce("add", y * y, [1], keep=True)


def upsampled(x, window, filters, dilation=1):
    op = ConvTranspose((2, 2), (dilation, dilation))
    return apply(op, x, weights(window, window, x.shape[-1], filters))


def halved(x, offset):
    return elementwise("scale_down", x, -1, offset)


def rounded(x, places=3):
    return elementwise("shr_round", x.astype(I32), places)


def real(x, scale=0.25):
    return x.astype(F32) * scale


def quantized(x, zero):
    return (elementwise("rint", x) + zero).astype(I8)


def scaled(x):
    return elementwise("mul_shr", x, 1_518_500_250, 31)


def decoded(*scales):
    """A [4, 6] matrix, with a zero point and a scale of this shape."""
    return weight_only.decode(weights(4, 6, dtype=I8), weights(*scales, dtype=I8), weights(*scales))


def smallest(x, count=None):
    return apply(ops.Smallest(count or x.shape[-1]), x)


def recoded(x):
    return apply(dot_products.Recode(U8, 128), x)


FOLDING = {
    folding.fold_empty: (
        [lambda x=(F32, (0, 3)): -x],
        [lambda x=(F32, (0, 3)): tensor.reduce("mul", x, [0], keep=True)],
    ),
    folding.fold_uniform: (
        [lambda: tensor.pad(tensor.full((2, 3), 1, F32), (1, 0), (0, 1), 1)],
        [lambda: tensor.pad(tensor.full((2, 3), 0.0, F32), (1, 0), (0, 1), -0.0)],
    ),
    folding.sink_broadcast: (
        [lambda x=(F32, (1, 6)): -tensor.broadcast_to(x, (4, 6))],
        [lambda x=(F32, (1, 6)): tensor.reduce("add", tensor.broadcast_to(x, (4, 6)))],
    ),
    folding.fold_constant: (
        [lambda: weights(3, 4) @ weights(4, 2), lambda: tensor.iota(5) * 2],
        [lambda x=X: x * weights(4, 6), lambda: tensor.broadcast_to(weights(1, 6), (9, 6))],
    ),
}

MOVES = {
    movement.drop_identity: (
        [lambda x=X: apply(ops.Slice((0, 0), x.shape, (1, 1)), x)],
        [lambda x=X: tensor.flip(x, 0)],
    ),
    movement.merge_views: (
        [
            lambda x=X: x.reshape((24,)).reshape((3, 8)),
            lambda x=CUBE: x.transpose((1, 2, 0)).transpose((0, 2, 1)),
            lambda x=X: rows(tensor.flip(x, 0), 1, 2, 2),
            lambda x=(F32, (1, 1)): tensor.broadcast_to(tensor.broadcast_to(x, (1, 3)), (2, 3)),
        ],
        [lambda x=X: x.mT.reshape((4, 6)).mT],
    ),
    movement.merge_pads: (
        [lambda x=IMAGE: framed(framed(x))],
        [lambda x=IMAGE: largest(framed(framed(x), -np.inf))],
    ),
    movement.drop_empty_parts: (
        [lambda x=X, y=(F32, (0, 6)): tensor.concat([x, y, x], 0)],
        [lambda y=(F32, (0, 6)): tensor.concat([y, y], 0)],
    ),
    movement.slice_one_part: (
        [
            lambda x=X, y=X: rows(tensor.concat([x, y], 0), 7, 4, -1),
            lambda x=X: rows(tensor.pad(x, (2, 0), (1, 0)), 2, 4),
        ],
        [
            lambda x=X, y=X: rows(tensor.concat([x, y], 0), 7, 5, -1),
            lambda x=X: rows(tensor.pad(x, (2, 0), (1, 0)), 0, 2),
        ],
    ),
    movement.slice_fewer_parts: (
        [lambda x=X, y=X: rows(tensor.concat([x, y, -x], 0), 3, 3)],
        [lambda x=X, y=X: rows(tensor.concat([x, y], 0), 1, 3, 2)],
    ),
    movement.gather_as_slice: (
        [
            lambda x=X: tensor.take(x, indices(5, 3, 1), 1),
            lambda x=X: tensor.take(x, tensor.iota(4), 1),
        ],
        [
            lambda x=X: tensor.take(x, indices(0, 1, 3), 1),
            lambda x=X: tensor.take(x, indices(2, 2), 1),
        ],
    ),
    movement.scatter_as_concat: (
        [lambda x=X: scattered(x, (7, 8, 13, 14)), lambda x=X: scattered(x, (1, 5, 9))],
        [
            lambda x=X: scattered(x, (7, 8, 13)),
            lambda x=X: scattered(x, (5, 6, 11, 12)),
            lambda x=X: scattered(x, (7, 8), "add"),
        ],
    ),
    updates.concat_as_update(read_only=()): (
        [
            lambda x=X: tensor.concat([rows(x, 0, 2), weights(1, 6), rows(x, 3, 1)], 0),
            lambda x=X: tensor.concat([rows(x, 0, 3), rows(x, 0, 1)], 0),
        ],
        [
            lambda x=X: tensor.concat([rows(x, 1, 3), weights(1, 6)], 0),
            lambda x=X: tensor.concat([rows(x, 0, 1), weights(3, 6)], 0),
            lambda x=X: tensor.concat([rows(-x, 0, 3), weights(1, 6)], 0),
        ],
    ),
    movement.transpose_as_reshape: (
        [lambda x=(F32, (3, 1, 4)): x.transpose((1, 0, 2))],
        [lambda x=(F32, (3, 1, 4)): x.transpose((1, 2, 0))],
    ),
}

ALGEBRA = {
    algebra.drop_neutral: (
        [lambda x=X: x + 0, lambda x=X: 1 * x, lambda x=WORDS: x >> 0],
        [lambda x=X: 0 - x, lambda x=X: 1 / x, lambda x=X: x * constant(1, F32)],
    ),
    algebra.decide_select: (
        [lambda x=X, y=(F32, (1, 6)): tensor.where(literal(False, BOOL), x, y)],
        [lambda x=X, y=X: tensor.where(x < 0, x, y)],
    ),
    algebra.expand_power: (
        [lambda x=X, n=n: elementwise("pow", x, n) for n in (2, 3, 0.5, -0.5, -1)],
        [lambda x=X: elementwise("pow", x, 1.5), lambda x=BYTES: elementwise("pow", x, -1)],
    ),
    algebra.multiply_by_reciprocal: (
        [lambda x=X: x / 8],
        [lambda x=X: x / 3, lambda x=X: x / 2.0**-140, lambda x=WORDS: x / 8],
    ),
    algebra.shorten_mish: (
        [lambda x=X: elementwise("tanh", activations.softplus(x * 50))],
        [lambda x=X: elementwise("tanh", activations.relu(x) + elementwise("log1p", x * x))],
    ),
    algebra.scale_argument: (
        [lambda x=X: elementwise("erf", x / 1.4142135)],
        [
            lambda x=X: elementwise("erf", x / 1e-40),
            lambda x=(F64, (4, 6)): elementwise("erf", x / 3),
            lambda x=X: shared(x / 3, lambda y: elementwise("erf", y)),
        ],
    ),
    algebra.merge_casts: (
        [lambda x=BYTES: x.astype(I32).astype(U8), lambda x=X: x.astype(F64).astype(F32)],
        [lambda x=BYTES: x.astype(F32).astype(U8), lambda x=WORDS: x.astype(I8).astype(I32)],
    ),
    algebra.scale_after_product: (
        [lambda x=X, r=(F32, (4, 1)): (bounded_exp(x) * r) @ weights(6, 3)],
        [
            lambda x=X, r=(F32, (1, 6)): (bounded_exp(x) * r) @ weights(6, 3),
            lambda x=X, r=(F32, (4, 1)): (elementwise("exp", x) * r) @ weights(6, 3),
        ],
    ),
    algebra.conv_as_product: (
        [lambda x=(F32, (1, 4, 5, 1)): conv(x, weights(1, 1, 1, 3))],
        [
            lambda x=(F32, (1, 4, 5, 1)): conv(x, weights(1, 1, 1, 3), (2, 1)),
            lambda x=(F32, (1, 4, 5, 1)): conv(x, weights(1, 2, 1, 3)),
        ],
    ),
    algebra.bound_exponent: (
        [lambda x=X: elementwise("exp", x - tensor.reduce("max", x, [1], keep=True))],
        [
            lambda x=X: elementwise("exp", x - tensor.reduce("min", x, [1], keep=True)),
            lambda x=X, y=X: elementwise("exp", x - tensor.reduce("max", y, [1], keep=True)),
        ],
    ),
    algebra.fold_into_weights: (
        [
            lambda x=X: (x @ weights(6, 3) + weights(1, 3)) * weights(1, 3) - weights(1, 1),
            lambda x=IMAGE: conv(x, weights(2, 2, 8, 3)) / weights(1, 1, 1, 3),
            lambda x=IMAGE: apply(ConvTranspose((2, 2), (1, 1)), x, weights(2, 2, 8, 3)) * 3,
            lambda x=X: tensor.maximum(x @ weights(6, 3), 0.5) / 3,
        ],
        [
            lambda x=X: (x @ weights(6, 3)) * weights(4, 1),
            lambda x=X: weights(1, 3) / (x @ weights(6, 3)),
            lambda x=X: shared(x @ weights(6, 3), lambda y: y * 3),
            lambda x=X: tensor.flip(x @ weights(6, 3), 1) * weights(1, 3),
            lambda x=X: tensor.maximum(x @ weights(6, 3), 0.5) / -3,
            lambda x=BYTES: matmul(x, weights(6, 3, dtype=I8), I32) * 3,
        ],
    ),
}

LAYOUT = {
    layout.sink_past_many: (
        [
            lambda x=CUBE, y=(F32, (3, 1, 2)): x.transpose((1, 2, 0)) - y,
            lambda x=CUBE, y=(F32, (3, 5, 2)): tensor.concat([y, x.transpose((1, 2, 0))], 1),
        ],
        [lambda x=(F32, (3, 1)), y=(F32, (4, 3)): x.mT - y],
    ),
    layout.sink_past_one: (
        [
            lambda x=CUBE, use=use: use(x.transpose((1, 2, 0)))
            for use in (
                lambda y: tensor.pad(y, (0, 1, 2), (3, 0, 0)),
                lambda y: rows(y, 2, 2, -1),
                lambda y: tensor.reduce("add", y, [0, 2], keep=True),
                lambda y: apply(Softmax(1), y),
                lambda y: tensor.take(y, indices(3, 0, 0), 1),
            )
        ],
        [lambda x=X: tensor.take(x.mT, indices((1, 0), (2, 2)), 1), lambda x=X: x.mT @ x],
    ),
    layout.sink_past_lookup: (
        [lambda x=BYTES: tensor.take(weights(256), (x.astype(I32) + 128).mT, 0)],
        [lambda x=BYTES: tensor.take(weights(256, 2), (x.astype(I32) + 128).mT, 0)],
    ),
    layout.sink_past_reshape: (
        [lambda x=CUBE: x.transpose((2, 0, 1)).reshape((2, 2, 6))],
        [lambda x=CUBE: x.transpose((2, 0, 1)).reshape((8, 3))],
    ),
    layout.pad_last: (
        [lambda x=IMAGE: conv(framed(x).transpose((0, 2, 3, 1)), weights(3, 3, 8, 2))],
        [
            lambda x=(F32, (1, 1, 6, 7)): conv(
                framed(x).transpose((0, 2, 3, 1)), weights(3, 3, 3, 2)
            )
        ],
    ),
}

LOWERING = {
    legalize.decompose: (
        [
            lambda x=X: apply(Softmax(0), x * 100),
            lambda x=IMAGE: apply(ConvTranspose((2, 3), (2, 1), 2), x, weights(3, 2, 4, 6)),
        ],
        [lambda x=X: -x],
    ),
    sorting.sort_keys: (
        [
            lambda x=(dtype, (3, 40)), descending=descending: tensor.argsort(x, 1, descending)
            for dtype in (F32, F64, I8, I64, U32, U64)
            for descending in (False, True)
        ],
        [lambda x=WORDS: smallest(x)],
    ),
    sorting.select_only_the_first: (
        [lambda x=WORDS: tensor.narrow(smallest(x), 1, 0, 40)],
        [
            lambda x=WORDS: tensor.narrow(smallest(x), 1, 1, 40),
            lambda x=WORDS: shared(smallest(x), lambda y: tensor.narrow(y, 1, 0, 40)),
        ],
    ),
    sorting.sort_by_counting: (
        [lambda x=(I32, (5, 2, 32)): smallest(x & 7), lambda x=(I32, (9,)): smallest(x, 2)],
        [lambda x=WORDS: smallest(x)],
    ),
    legalize.widen_halves: (
        [lambda x=(F16, (4, 6)): tensor.maximum(x, -x).mT],
        [lambda x=(F16, (4, 6)): x.astype(I8)],
    ),
    weight_only.keep_encoded(AVX2, DEFAULT): (
        [
            lambda x=X: x @ (weights(6, 200, dtype=I8).astype(F32) * weights(1, 200)),
            lambda x=X: x @ (weights(200, 6, dtype=I8).astype(F32) + weights(200, 1)).mT,
            lambda x=X: x @ real(weights(6, 200, dtype=I8)).astype(F16).astype(F32),
        ],
        [
            lambda x=X: x @ real(weights(6, 20, dtype=I8)),
            lambda x=X: x @ real(weights(6, 200, dtype=I32)),
            lambda x=X: x @ real(weights(6, 200, dtype=I8) - 100),
            lambda x=X: x @ (weights(6, 200, dtype=I8).astype(F32) * weights(6, 200)),
        ],
    ),
    weight_only.move_codes: (
        [
            lambda: decoded(4, 1).mT,
            lambda: decoded(4, 1).reshape((2, 2, 6)),
            lambda: rows(decoded(4, 1), 3, 2, -2),
            lambda: tensor.take(decoded(4, 1), indices(5, 0, 1), 1),
        ],
        [lambda: decoded(4, 1).reshape((24,)), lambda: tensor.broadcast_to(decoded(), (4, 6))],
    ),
    weight_only.scale_in_epilogue: (
        [lambda x=X: x.mT @ decoded(1, 6), lambda x=X: decoded(4, 1) @ x.mT],
        [lambda x=X: x.mT @ decoded(4, 1), lambda x=X: decoded(1, 6) @ x.mT],
    ),
    attention_rules.scale_queries: (
        [lambda q=X, k=X: q @ (k * 0.5).mT],
        [lambda q=X, k=X: q @ (-k * 0.5).mT, lambda q=X, k=X: q @ (k * weights(4, 1)).mT],
    ),
    attention_rules.fill_nan_rows: (
        [lambda x=X: without_nan(apply(Softmax(1), x + UNUSUAL_ROWS), 0.25)],
        [lambda x=X: without_nan(apply(Softmax(1), x), x), lambda x=X: without_nan(-x, 0)],
    ),
    compression.narrow_weights("float16"): (
        [lambda x=X: x @ constant(np.arange(12).reshape(6, 2), F32)],
        [lambda x=X: x @ constant(np.full((6, 2), 1e5), F32), lambda x=X: x + weights(4, 6)],
    ),
    phases.merge_phases(AVX2): (
        [lambda x=IMAGE: upsampled(x, 3, 2)],
        [
            lambda x=IMAGE: upsampled(x, 4, 2),
            lambda x=IMAGE: upsampled(x, 3, 8),
            lambda x=IMAGE: upsampled(x, 3, 2, dilation=2),
        ],
    ),
    winograd_inner_product.pair_terms(ZEN4): (
        [
            lambda x=(F32, (2, 40, 100)): x @ weights(1, 100, 200),
            lambda x=(F32, (1, 19, 20, 32)): conv(x, weights(3, 2, 32, 128), strides=(2, 1)),
        ],
        [
            lambda x=(F32, (1, 400)): x @ weights(400, 2000),
            lambda x=(F32, (4000, 8)): x @ weights(8, 16),
            lambda x=(F32, (2, 40, 100)): x @ weights(2, 100, 200),
            lambda x=(F32, (80, 100)), w=(F32, (100, 200)): x @ w,
        ],
    ),
    sparsity.skip_zeros(VNNI): (
        [lambda x=(F32, (1, 2, 50)): tensor.maximum(x, 0).reshape((1, 100)) @ weights(100, 130)],
        [
            lambda x=(F32, (1, 100)): tensor.maximum(x, -1) @ weights(100, 130),
            lambda x=(F32, (2, 100)): tensor.maximum(x, 0) @ weights(100, 130),
            lambda x=(F32, (1, 1000)): tensor.maximum(x, 0) @ weights(1000, 13),
        ],
    ),
    band_products(AVX2): (
        [lambda x=(F32, (2, 301, 4)): attention(x)],
        [lambda x=(F32, (2, 30, 4)): attention(x), lambda x=(F32, (2, 301, 4)): attention(x, True)],
    ),
    tile_and_fuse.band_norms(AVX2): (
        [lambda x=(F32, (601, 256)): normalized(x)],
        [lambda x=(F32, (6, 256)): normalized(x)],
    ),
}

INTEGERS = {
    dequantize.multiply_integers: (
        [
            lambda x=PIXELS: conv(framed(real(x)), real(weights(3, 3, 8, 2, dtype=I8))),
            lambda x=BYTES: real(x) @ real(weights(6, 3, dtype=I8), weights(1, 3)),
            lambda x=PIXELS: apply(
                ConvTranspose((2, 2), (1, 1)), real(x), real(weights(3, 3, 8, 2, dtype=I8))
            ),
        ],
        [
            lambda x=PIXELS: conv(framed(real(x), 1), real(weights(3, 3, 8, 2, dtype=I8))),
            lambda x=BYTES: real(x) @ real(weights(6, 3, dtype=I8), weights(6, 1)),
            lambda x=(I16, (4, 6)): real(x) @ real(constant(np.full((6, 3), 30000), I16)),
        ],
    ),
    dequantize.pool_integers: (
        [lambda x=PIXELS: largest(framed(real(x.astype(I32) - 3), -np.inf))],
        [lambda x=PIXELS: largest(real(x, -0.25))],
    ),
    dequantize.compare_integers: (
        [lambda x=BYTES: tensor.argreduce("max", real(x), 1)],
        [lambda x=BYTES: tensor.argreduce("max", real(x, -0.25), 1)],
    ),
    dot_products.fit_products(VNNI): (
        [
            lambda x=BYTES: matmul(x, weights(6, 3, dtype=I8), I32),
            lambda x=BYTES: x.astype(I32) @ weights(6, 3, dtype=I32),
            lambda x=PIXELS: conv(
                framed(x.astype(I16) - 5), weights(3, 3, 8, 2, dtype=I8), dtype=I32
            ),
            lambda x=(I16, (1, 6, 7, 8)): conv(
                framed(tensor.clip(x, 0, 255), -7), weights(3, 3, 8, 2, dtype=I8), dtype=I32
            ),
        ],
        [lambda x=WORDS: x @ weights(50, 3, dtype=I32), lambda x=BYTES: matmul(x, x.mT, I32)],
    ),
    dot_products.share_recoded: (
        [lambda x=BYTES: shared(-x, recoded)],
        [lambda x=BYTES: recoded(-x)],
    ),
    rescaling.merge_offsets: (
        [lambda x=BYTES: x + 100 + weights(1, 6, dtype=I8)],
        [lambda x=X: x + 1e8 + -1e8],
    ),
    rescaling.skip_saturation: (
        [lambda x=WORDS: elementwise("mul_high", x, 1 - 2**31)],
        [lambda x=WORDS: elementwise("mul_high", x, -(2**31))],
    ),
    rescaling.ignore_negative_ties: (
        [lambda x=BYTES: tensor.maximum(rounded(x, 1) + 5, 5)],
        [lambda x=BYTES: tensor.maximum(rounded(x, 1) + 5, 4)],
    ),
    rescaling.expand_rounding_shift: (
        [lambda x=BYTES: rounded(x, constant([[0, 1, 2, 3, 7, 31]], I32))],
        [lambda x=WORDS: rounded(x), lambda x=BYTES: rounded(x, x.astype(I32))],
    ),
    short_rescaling.multiply_mantissas: (
        [
            lambda x=WORDS: elementwise("mul_shr", x, 2**30, 31),
            lambda x=WORDS: elementwise(
                "mul_shr", x, 2**31 - 1, constant([[34, 40, 62, 70, 35] * 10], I32)
            ),
        ],
        [
            lambda x=WORDS: elementwise("mul_shr", x, 2**30 - 1, 31),
            lambda x=WORDS: elementwise("mul_shr", x, 12345, 32),
        ],
    ),
    short_rescaling.round_upward: (
        [lambda x=BYTES: rounded(x, constant([[1, 1, 2, 3, 7, 31]], I32))],
        [
            lambda x=WORDS: rounded(x),
            lambda x=BYTES: rounded(x, constant([[0, 1, 2, 3, 7, 9]], I32)),
        ],
    ),
    short_rescaling.add_while_rounding: (
        [lambda x=BYTES: halved(x.astype(I32), 3) + 5],
        [lambda x=BYTES: halved(x.astype(I32), 3) + (2**30 - 5)],
    ),
    short_rescaling.ignore_negative_ties: (
        [lambda x=BYTES: tensor.maximum(halved((y := x.astype(I32)) + (y >> 31), 5), 5)],
        [lambda x=BYTES: tensor.maximum(halved((y := x.astype(I32)) + (y >> 31), 5), 4)],
    ),
    short_rescaling.narrow_constants: (
        [lambda x=BYTES: x.astype(I32) + constant([[0, 1, 2, 3, -128, 300]], I32)],
        [lambda x=BYTES: x.astype(I32) + constant([[0, 1, 2, 3, 4, 2**15]], I32)],
    ),
    rescaling.clamp_before_rounding: (
        [
            lambda x=WORDS: quantized(real(x, 1e-7), -3),
            lambda x=BYTES: quantized(tensor.clip(real(x, 1.5), 0.5, 150), 100),
            lambda x=X: quantized(x / 0, 3),
            lambda x=X: quantized(elementwise("sqrt", x) * 200, 3),
        ],
        [lambda x=BYTES: quantized(real(x), 0.5)],
    ),
    rescaling.rescale_in_one: (
        [lambda x=BYTES: (scaled(x.astype(I32) + weights(1, 6, dtype=I32)) + 4) >> 3],
        [lambda x=BYTES: scaled(x.astype(I32)) >> constant([[0, 1, 2, 3, 4, 5]], I32)],
    ),
    rescaling.recode_as_offset: (
        [lambda x=WORDS: recoded(tensor.clip(x, -128, 127).astype(I8))],
        [lambda x=WORDS: recoded(tensor.clip(x, -128, 128).astype(I8))],
    ),
    rescaling.raise_offset: (
        [lambda x=BYTES: tensor.maximum(x.astype(I32), 3) + 128],
        [lambda x=WORDS: tensor.minimum(x, 3) + 128],
    ),
}

CASES = FOLDING | MOVES | ALGEBRA | LAYOUT | LOWERING | INTEGERS
