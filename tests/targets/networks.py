"""Small models of the kinds that go on devices."""

import numpy as np
from backend import harness

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I32
from nnkiln.ir.values import apply, constant, elementwise, matmul


def residual_layers(x, widths):
    """An int8 image classifier with a block of two convolutions for each width."""
    random = np.random.default_rng(0)

    def layer(x, filters, window=3, stride=1):
        w = random.integers(-127, 128, (window, window, x.shape[-1], filters)).astype(I8)
        pad = (0, window // 2, window // 2, 0)
        padded = tensor.pad(x, pad, pad, -5)
        sums = apply(ops.Conv((stride, stride), (1, 1), 1, I32), padded, constant(w))
        sums += constant(random.integers(-9999, 9999, filters), I32)
        scaled = elementwise(
            "mul_high", sums, constant(random.integers(2**30, 2**31, filters), I32)
        )
        y = elementwise("shr_round", scaled, constant(random.integers(8, 11, filters), I32))
        return tensor.clip(y - 5, -128, 127).astype(I8)

    x = layer(x, widths[0])
    for width in widths:
        stride = 1 if width == x.shape[-1] else 2
        y = layer(layer(x, width, stride=stride), width)
        x = layer(x, width, 1, stride) if stride > 1 else x
        x = tensor.clip(x.astype(I32) + y.astype(I32), -128, 127).astype(I8)
    return x


def residual_int8(side=32, widths=(16, 32, 64)):
    """`residual_layers` as a model, and an image for it."""
    image = np.random.default_rng(1).integers(-128, 128, (1, side, side, 3)).astype(I8)
    return harness.model_of(lambda x: [residual_layers(x, widths)], image), [[image]]


def mixed():
    """Float and integer products over a number of rows that varies, and two runs of it."""
    random = np.random.default_rng(0)
    w, table = (constant(random.normal(size=size).astype(F32)) for size in [(24, 37), (37,)])
    narrow = constant(random.integers(-128, 128, (24, 19)).astype(I8))

    def network(x, q):
        return [elementwise("tanh", x @ w) + table, matmul(q, narrow, I32)]

    model = harness.model_of(network, (F32, ("n", 24)), (I8, ("n", 24)), dims={"n": (1, 20)})
    rows = [random.normal(size=(n, 24)).astype(F32) for n in (20, 7)]
    return model, [[x, (x * 30).astype(I8)] for x in rows]
