"""Lengths that a model computes, from its sizes or from its data."""

import numpy as np
import pytest
from frontends.tflite.control_cases import choose, less, repeat
from frontends.tflite.nets import F32, I32, Net, litert, options

import nnkiln


def vector(net, *items):
    return net.op("PACK", items, options("Pack", valuesCount=len(items)), shown=False, dtype=I32)


def inner(net, name, *inputs, table=None, **encoding):
    return net.op(name, inputs, table, shown=False, **encoding)


def arithmetic(net, x, n):
    extra = inner(net, "FLOOR_MOD", inner(net, "SUB", 3, n, dtype=I32), 4)
    fewer = inner(net, "FLOOR_DIV", inner(net, "SUB", n, 5), 2)
    amounts = vector(net, extra, inner(net, "ADD", fewer, 2), 0, 0)
    net.op("PAD", [x, inner(net, "RESHAPE", amounts, [2, 2])])
    scaled = inner(net, "MUL", inner(net, "CAST", n, dtype=F32), 1.3)
    net.op("RANGE", [net.constant(0), inner(net, "CAST", scaled, dtype=I32), 2])
    net.op("RANGE", [net.constant(0.5), scaled, 1.5])
    net.op("ONE_HOT", [net.constant([0, 2]), n, 1.0, 0.0], options("OneHot", axis=-1), dtype=F32)


def merged_axes(net, x, n):
    """As the converter writes an einsum."""
    shape = inner(net, "UNSORTED_SEGMENT_PROD", vector(net, 1, n, 2), [0, 1, 1], 2)
    net.op("RESHAPE", [x, shape])


def by_data(net, x, n):
    table = options("ArgMax", outputType=2)
    best = inner(net, "GATHER", inner(net, "ARG_MAX", x, 0, table=table, dtype=I32), 0)
    start, end = vector(net, best, 0), vector(net, inner(net, "ADD", best, 3), 2)
    net.op("STRIDED_SLICE", [x, start, end, [1, 1]], options("StridedSlice"))
    net.op("SLICE", [x, start, [-1, 1]])
    net.op("FILL", [vector(net, inner(net, "ADD", best, 1), 2), 7.0], dtype=F32)


def growing(net, x, n):
    def step(body, count, limit, rows, row):
        joined = inner(body, "CONCATENATION", rows, row, table=options("Concatenation"))
        return inner(body, "ADD", count, 2), limit, joined, inner(body, "SIN", row)

    row = inner(net, "SLICE", x, [0, 0], [1, 2], shape=(1, 2))
    repeat(net, [net.constant(0), n, row, row], lambda net, a, b, *_: less(net, a, b), step)

    def is_short(net, count, limit, rows, row):
        shape = inner(net, "SHAPE", rows, table=options("Shape", outType=2), dtype=I32)
        return less(net, inner(net, "GATHER", shape, 0), 4)

    def doubled(net, y):
        return inner(net, "TILE", y, [2, 1])

    repeat(net, [net.constant(0), n, row, row], is_short, step)
    choose(net, less(net, n, 3), [x], doubled, lambda net, y: inner(net, "NEG", y), (1, 2))


@pytest.mark.parametrize("engine", ["interpret", "compile"])
@pytest.mark.parametrize("fill", [arithmetic, merged_axes, by_data, growing])
def test_one_build_agrees_with_litert_at_each_length(fill, engine, tmp_path):
    def built(length):
        net = Net()
        x = net.input((length, 2), name="x")
        shape = inner(net, "SHAPE", x, table=options("Shape", outType=2), dtype=I32)
        fill(net, x, inner(net, "GATHER", shape, 0))
        return net

    sizes = {"input_shapes": {"x": ("n", 2)}, "dims": {"n": (1, 90)}}
    runner = getattr(nnkiln, engine)(built(1).save(tmp_path), **sizes)
    for net in map(built, (1, 2, 3, 4, 7, 90)):
        for got, wanted in zip(net.run(runner), litert(net), strict=True):
            for a, b in zip(got, wanted, strict=True):
                np.testing.assert_allclose(a, b, atol=1e-6, strict=True)
