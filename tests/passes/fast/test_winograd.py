"""Winograd's two algorithms save multiplications, and may cost next to no accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from backend import harness

from nnkiln import targets
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, F64, I8, I32, U8
from nnkiln.ir.values import apply, constant
from nnkiln.nn import activations, windows

PAIRING = targets.find("avx2").with_machine(spare_adders=True)
"""The passes of `zen4`, on vectors that are quick to build and to run on any x86 machine."""
ROWS, DEPTH, COLUMNS = 61, 256, 150


def paired(model, target=PAIRING, **choices):
    return harness.compiled(model, target, **choices)


def count(program, operation):
    return sum(step.operation == operation for step in program.steps)


def hard_products():
    """Pairs of data and weights."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(ROWS, DEPTH)), rng.normal(size=(DEPTH, COLUMNS))

    def scales(*shape):
        return 10.0 ** rng.uniform(-6, 6, shape)

    terms, bands = scales(DEPTH), abs(np.arange(DEPTH)[:, None] - np.arange(COLUMNS)) < 3
    return {
        "normal": (x, w),
        "all positive": (abs(x), abs(w)),
        "rows and columns of any size": (x * scales(ROWS, 1), w * scales(COLUMNS)),
        "features of any size": (x * terms, w / terms[:, None]),
        "an outlier": (np.where(np.arange(DEPTH) == 7, 1e4, x), w),
        "dead rows and columns": (x * (x[:, :1] > 0), w * (w[:1] > 0) * (w[:, :1] > -1)),
        "filters on a spectrum": (scales(ROWS, DEPTH), abs(w) * bands),
        "running sums": (np.sort(scales(ROWS, DEPTH)), np.triu(np.ones_like(w))),
    }


def test_paired_products_round_like_plain_ones():
    products = {name: [x.astype(F32) for x in pair] for name, pair in hard_products().items()}
    inputs = [x for x, _ in products.values()]

    def multiply(*xs):
        return {name: x @ constant(products[name][1]) for name, x in zip(products, xs, strict=True)}

    program = paired(harness.model_of(multiply, *inputs))
    assert count(program, "paired_product") == len(products)
    (found,) = harness.executed(program, [inputs])
    for name, (x, w) in products.items():
        x, w = x.astype(F64), w.astype(F64)
        size = abs(x) @ abs(w)
        if name == "an outlier":  # a few of its weights are near zero
            size += size.mean()
        assert (abs(found[name] - x @ w) <= 2e-6 * size).all(), name


def test_what_is_not_finite_stays_in_its_row_or_column():
    x, w = (array.astype(F32) for array in hard_products()["normal"])
    x[3, 5], x[9, 0], w[4, 11] = np.nan, np.inf, np.inf
    program = paired(harness.model_of(lambda x: [x @ constant(w)], x))
    assert count(program, "paired_product") == 1
    (found,) = harness.executed(program, [[x]])
    with np.errstate(invalid="ignore"):
        assert (np.isfinite(found["0"]) == np.isfinite(x @ w)).all()


def test_the_code_is_the_same_for_weights_that_cannot_be_paired():
    def code(name):
        w = constant(hard_products()[name][1], F32)
        return paired(harness.model_of(lambda x: [x @ w], (F32, (ROWS, DEPTH)))).code

    assert code("normal") == code("filters on a spectrum")


def test_the_switch_turns_pairing_off():
    w = constant(np.ones((DEPTH, COLUMNS), F32))
    model = harness.model_of(lambda x: [x @ w], (F32, (ROWS, DEPTH)))
    assert count(paired(model, winograd=False), "paired_product") == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_paired_convolutions_in_bands(threads):
    rng = np.random.default_rng(1)

    def conv(x, window, filters, stride, dilation=1):
        w = rng.normal(size=(window, window, x.shape[-1], filters)) / 20
        pads = [(dilation * (window // 2),) * 2] * 2
        return windows.conv(x, constant(w, F32), (stride,) * 2, (dilation,) * 2, pads)

    def block(x):
        return [activations.relu(conv(x, 3, 131, 2, dilation=2) + conv(x, 1, 131, 2))]

    runs = [[rng.normal(size=(2, 27, 22, 97)).astype(F32)]]
    model = harness.model_of(block, *runs[0])
    program = paired(model, PAIRING.with_machine(cache_bytes=2**19), threads=threads)
    assert count(program, "paired_product") == 2
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


def test_paired_products_of_any_number_of_rows():
    rng = np.random.default_rng(2)
    w = constant(rng.normal(size=(DEPTH, COLUMNS)), F32)
    model = harness.model_of(lambda x: [x @ w], (F32, ("n", DEPTH)), dims={"n": (1, 2000)})
    program = paired(model)
    assert count(program, "paired_product") == 1
    runs = [[rng.normal(size=(rows, DEPTH)).astype(F32)] for rows in (1, 19, 700)]
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


@pytest.mark.parametrize("threads", [1, 2])
def test_bands_of_whole_tiles_cover_any_width(threads):
    rng = np.random.default_rng(5)
    w = constant(rng.normal(size=(3, 3, 64, 32)), F32)
    model = harness.model_of(
        lambda x: [windows.conv(x, w, (1, 1), (1, 1), [(1, 1)] * 2)],
        (F32, (1, 8, "n", 64)),
        dims={"n": (1, 300)},
    )
    program = harness.compiled(model, "avx2", threads=threads)
    (output,) = (step for step in program.steps if step.operation == "winograd_output")
    assert output.result.max_size < 4 * 150 * 32
    widths = (1, 5, 33, 47, 64, 65, 67, 130, 300)
    runs = [[rng.normal(size=(1, 8, n, 64)).astype(F32)] for n in widths]
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-4) == {}


def test_bands_of_a_strided_convolution_of_any_height():
    rng = np.random.default_rng(4)
    w = constant(rng.normal(size=(2, 2, 64, 128)), F32)

    def strided(x):
        return [windows.conv(x, w, (2, 2), (1, 1), [(0, 1)] * 2)]

    model = harness.model_of(strided, (F32, (1, "n", 200, 64)), dims={"n": (1, 40)})
    program = paired(model, PAIRING.with_machine(cache_bytes=2**20))
    assert count(program, "paired_product") == 1
    runs = [[rng.normal(size=(1, rows, 200, 64)).astype(F32)] for rows in (1, 6, 39)]
    found = harness.executed(program, runs)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}


@pytest.mark.parametrize(("channels", "points"), [(96, 36), (160, 16)])
def test_integer_tiles_are_exact_at_the_limits(channels, points):
    """With more channels the sums leave too few bits for F(4x4)."""
    rng = np.random.default_rng(3)
    w = rng.choice((-128, 127), (3, 3, channels, 128)).astype(I8)
    w[..., 0], w[..., 1] = -128, 127
    shape = (1, 23, 26, channels)
    runs = [[x.astype(U8)] for x in (rng.choice((0, 255), shape), np.full(shape, 255))]

    def conv(x):
        framed = tensor.pad(x, (0, 1, 1, 0), (0, 1, 1, 0))
        return [apply(ops.Conv((1, 1), (1, 1), 1, I32), framed, constant(w))]

    model = harness.model_of(conv, *runs[0])
    # VNNI's product of bytes is faster than these tiles at this shape, so it is taken away.
    zen4 = targets.find("zen4")
    vectors = [replace(x, dots=[d for d in x.dots if d.depth == 2]) for x in zen4.isa.vectors]
    for target in ("avx2", "avx512", zen4.with_isa("zen4", vectors=tuple(vectors))):
        program = harness.compiled(model, target)
        sizes = {
            x.result.shape[-1] // channels for x in program.steps if x.operation == "winograd_input"
        }
        assert sizes <= {points}
        assert sizes or points == 16
        expected = harness.interpreted(model, runs)
        assert harness.differences(harness.interpreted(program.model, runs), expected) == {}
        assert harness.differences(harness.executed(program, runs), expected) == {}


@pytest.mark.parametrize(
    ("table_rows", "choices", "transforms"),
    [(10, {}, True), (9000, {}, False), (9000, {"optimize": "speed"}, True)],
)
def test_a_large_model_keeps_its_signal_layers_direct(table_rows, choices, transforms):
    table, w = constant(np.zeros((table_rows, 1000), F32)), constant(np.ones((3, 64, 64), F32))

    def layers(x, indices):
        return [apply(ops.Conv((1,), (1,)), x, w), tensor.take(table, indices, 0)]

    model = harness.model_of(layers, (F32, (1, 2000, 64)), (I32, (1,)))
    assert bool(count(harness.compiled(model, "avx2", **choices), "winograd_input")) == transforms


@pytest.mark.parametrize("smallest", [0.5, 1e-44])
def test_a_tied_embedding_is_paired_stored_once_and_gathered_exactly(smallest):
    """A weight that scaling would round, as a denormal one, leaves the matrix as it is."""
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(300, DEPTH)) * rng.uniform(1, 99, (300, 1))).astype(F32)
    table[7, 3] = smallest
    indices = np.r_[7, 299, rng.integers(300, size=ROWS)]

    def tied(indices):
        x = tensor.take(constant(table), indices, 0)
        return [x, x @ constant(table.T.copy())]

    model = harness.model_of(tied, indices)
    program = paired(model)
    assert count(program, "paired_product") == 1
    assert program.weights_bytes < 1.06 * table.nbytes
    found = harness.executed(program, [[indices]])
    np.testing.assert_array_equal(found[0]["0"], table[indices])
    assert harness.differences(found, harness.interpreted(model, [[indices]]), 1e-5) == {}
