"""Random float arithmetic between a dequantisation and a quantisation."""

import numpy as np
from backend import harness

from nnkiln.frontends.onnx.rules.quantized import dequantize_linear, quantize_linear
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I8, I16, U8, limits
from nnkiln.ir.values import constant, literal
from nnkiln.nn import activations, windows

SHAPE = (1, 6, 5, 4)


def _numbers(random, shape=()):
    return constant(random.choice([-1, 1], shape) * 2 ** random.uniform(-3, 2, shape), F32)


def _product(x, random):
    w = constant(random.integers(-127, 128, (3, 3, 4, 4)), I8)
    scales = constant(2 ** random.uniform(-11, -7, 4), F32)
    return windows.conv(x, dequantize_linear(w, scales, axis=3), (1, 1), (1, 1), [(1, 1)] * 2)


_WINDOW = ((3, 2), (1, 1), (1, 1), [(1, 1), (0, 1)])
_STEPS = (
    lambda a, b, random: a + b,
    lambda a, b, random: a - b,
    lambda a, b, random: a * b,
    lambda a, b, random: tensor.maximum(a, b),
    lambda a, b, random: tensor.where(a < 0, a * _numbers(random, (4,)), a),
    lambda a, b, random: a * _numbers(random) + _numbers(random),
    lambda a, b, random: a / _numbers(random, (4,)) + _numbers(random, (5, 1)),
    lambda a, b, random: a * 0.5,
    lambda a, b, random: tensor.clip(a, 0, 6),
    lambda a, b, random: activations.hard_swish(a),
    lambda a, b, random: activations.sigmoid(a),
    lambda a, b, random: activations.softmax(a, random.integers(1, 4)),
    lambda a, b, random: activations.log_softmax(a, 3),
    lambda a, b, random: b * tensor.mean(a, [1, 2], keep=True),
    lambda a, b, random: b + tensor.reduce("max", a, [2], keep=True),
    lambda a, b, random: windows.average_pool(a, *_WINDOW),
    lambda a, b, random: windows.max_pool(a, *_WINDOW),
    lambda a, b, random: a.transpose((0, 3, 1, 2)).reshape(SHAPE),
    lambda a, b, random: tensor.concat([tensor.narrow(x, 1, 1, 3) for x in (a, b)], 1),
    lambda a, b, random: tensor.narrow(tensor.pad(a, (0, 2, 0, 0), (0,) * 4, 0.3), 1, 0, 6),
    lambda a, b, random: tensor.take(a, constant([3, 0, 0, 2]), 3),
)


def sketch(seed):
    """A model, its inputs, and the unrounded steps of its output in float arithmetic."""
    random = np.random.default_rng(seed)
    types = [(I8, U8, I8, I8, I16)[at] for at in random.integers(5, size=3)]
    inputs = [random.integers(*limits(dtype), SHAPE, dtype, endpoint=True) for dtype in types[:2]]

    def reals(*integers):
        random, pool = np.random.default_rng([seed, 1]), []
        for x in integers:
            low, high = limits(x.dtype)
            scale = random.choice([8, random.uniform(1, 20)]) / (high - low + 1)
            zero = literal(random.integers(low, high), x.dtype)
            pool.append(dequantize_linear(x, literal(scale, F32), zero))
        if integers[0].dtype != I16 and random.random() < 0.3:
            pool.append(_product(pool[0], random) + _numbers(random, (4,)))
        for _ in range(random.integers(1, 4)):
            other = pool[random.integers(len(pool))]
            pool.append(_STEPS[random.integers(len(_STEPS))](pool[-1], other, random))
        return pool[-1]

    (real,) = harness.model_of(lambda *xs: [reals(*xs)], *inputs).graph.run(inputs, {})
    (low, high), least, most = limits(types[2]), min(real.min(), 0), max(real.max(), 1e-3)
    scale = F32.type((most - least) / (high - low) * random.uniform(0.7, 1.2))
    scale = F32.type(2 ** np.round(np.log2(scale))) if random.random() < 0.3 else scale
    zero = int(np.clip(low - least / scale, low, high))

    def quantized(*integers):
        return [quantize_linear(reals(*integers), literal(scale, F32), literal(zero, types[2]))]

    return harness.model_of(quantized, *inputs), inputs, (real / scale + zero).clip(low, high)
