"""Integer products and their rescaling are exact on every target, whatever the operands' types."""

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import I8, I16, I32, U8, U16, limits
from nnkiln.ir.values import apply, constant, elementwise, matmul

CASES = 8


class Case:
    """A random convolution or matrix product. Many operands are at their limits."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        channels = self.pick(1, 2, 3, 4, 7, 8, 12, 33)
        space = (self.pick(3, 5, 9), self.pick(3, 4, 14))
        self.input = self.data((self.pick(1, 2), *space, channels), self.pick(I8, I8, U8, I16, U16))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def data(self, shape, dtype):
        low, high = limits(dtype)
        spread = (high - low) // 2
        return (
            self.random.integers(low - spread, high + spread, shape).clip(low, high).astype(dtype)
        )

    def __call__(self, x):
        if self.pick(False, False, True):
            x = tensor.clip(x, self.pick(0, 3), self.pick(100, 127))
        if self.pick(False, True):
            x = x.astype(self.pick(I16, I32)) - self.pick(-128, 0, 3, 127)
        products = (self.pick(self.conv, self.conv, self.matmul)(x) for _ in range(self.pick(1, 2)))
        return [self.rescaled(sums) for sums in products]

    def weights(self, *shape):
        return constant(self.data(shape, self.pick(I8, I8, U8, I16)))

    def matmul(self, x):
        x = x.reshape(self.pick((1, -1), (-1, x.shape[-1]), (x.shape[1], -1)))
        w = self.weights(x.shape[-1], self.pick(1, 5, 16, 35))
        return self.pick(matmul(x, w, I32), x.astype(I32) @ w.astype(I32), matmul(x, x.mT, I32))

    def conv(self, x):
        channels, pads = x.shape[-1], [(0, self.pick(0, 1), self.pick(0, 1), 0) for _ in range(2)]
        groups = self.pick(1, 1, 1, channels, 2 - channels % 2)
        filters = self.pick(1, 5, 16, 35) if groups == 1 else groups * self.pick(1, 2, 8)
        w = self.weights(self.pick(1, 3), self.pick(1, 2, 3), channels // groups, filters)
        op = ops.Conv((self.pick(1, 2), self.pick(1, 1, 2)), (1, 1), groups, I32)
        return apply(op, tensor.pad(x, *pads, self.pick(0, 0, 5, -7)), w)

    def rescaled(self, sums):
        if self.pick(False, True):
            return sums
        each = self.pick((), sums.shape[-1:])
        multiplier = constant(self.random.integers(2**30, 2**31, each), I32)
        places = constant(self.random.integers(0, 14, each), I32)
        sums += constant(self.data(sums.shape[-1:], I16), I32)
        y = elementwise("shr_round", elementwise("mul_high", sums, multiplier), places)
        zero = self.pick(-128, 0, 9)
        return tensor.clip(y + zero, self.pick(-128, zero), 127).astype(I8)


def faults(seeds, target):
    cases = {seed: Case(seed) for seed in seeds}

    def outputs(*inputs):
        pairs = zip(cases.items(), inputs, strict=True)
        return {f"{seed}.{at}": y for (seed, case), x in pairs for at, y in enumerate(case(x))}

    runs = [[case.input for case in cases.values()]]
    model = harness.model_of(outputs, *runs[0])
    found = harness.executed(harness.compiled(model, target), runs)
    return harness.differences(found, harness.interpreted(model, runs))


@pytest.mark.parametrize("target", harness.TARGETS)
def test_products_are_exact(target):
    first = CASES * harness.TARGETS.index(target)
    assert faults(range(first, first + CASES), target) == {}


@pytest.mark.parametrize("target", ["avx2", "avx512-vnni"])
def test_short_batched_weights_are_no_sliding_window(target):
    """Their rows follow each other like the taps of a filter, but a dot takes several at once."""
    x, w = Case(0).data((40, 1, 4), U8), Case(1).data((40, 4, 3), U8)
    assert_exact(lambda x: [matmul(x, constant(w), I32)], target, x)


def assert_exact(function, target, *inputs):
    model = harness.model_of(function, *inputs)
    program = harness.compiled(model, target)
    found = harness.executed(program, [inputs])
    assert harness.differences(found, harness.interpreted(model, [inputs])) == {}
    return program


def dots_of(program):
    nests = (nest for kernel in program.schedules[0].kernels for nest in kernel.nests)
    return [nest.tiling.dot.helper for nest in nests if nest.tiling.dot]


@pytest.mark.parametrize("target", ["avx2", "avx512", harness.SSE2])
def test_only_small_weights_are_summed_in_sixteen_bits(target):
    """Two products of 255 and 65 would saturate. The layers are alike in all else."""
    x, signs = np.full((20, 64), 255, U8), np.resize(np.array([1, -1, 1], I8), (1, 48))
    x[1:] = Case(0).data((19, 64), U8)
    tables = [constant(np.tile(signs * most, (64, 1)), I8) for most in (64, 65)]
    program = assert_exact(lambda x: [matmul(x, w, I32) for w in tables], target, x)
    assert dots_of(program) == ["dot4_small", "dot2"]


@pytest.mark.parametrize(("target", "dots"), [("avx512-vnni", ["dot4"] * 2), ("avx2", ["dot2"])])
def test_products_of_two_activations_with_zero_points(target, dots):
    """Without a fast dot product, the shallow one is multiplied in floats, which is exact."""
    shapes = ((2, 17, 30), (2, 30, 37), (18, 601), (601, 21))
    inputs = [Case(0).data(*pair) for pair in zip(shapes, (I8, U8, U8, I8), strict=True)]

    def products(*values):
        a, b, c, d = (x.astype(I32) - at for at, x in enumerate(values, 1))
        return [a @ b, c @ d]

    assert dots_of(assert_exact(products, target, *inputs)) == dots
