"""The vocabulary of frontends against NumPy, and the errors of its type rules."""

import itertools

import numpy as np
import pytest
from ir.graphs import argument, counting, evaluated, traced
from numpy.testing import assert_array_equal

from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import BOOL, F32, I8, I32, I64, U8
from nnkiln.ir.values import apply, constant, elementwise
from nnkiln.support.errors import NnkilnError

ENDS = (None, -(2**63), -7, -3, -1, 0, 1, 4, 7, 2**63 - 1)


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
@pytest.mark.parametrize("bounds", [(0, 6), (1, 9), (5, 5), (0, 0)])
def test_slice_axis_is_pythons_slicing(step, bounds):
    low, high = bounds
    n = Symbol("n", low, high)
    pairs = list(itertools.product(ENDS, repeat=2))
    graph = traced(
        lambda x: [tensor.slice_axis(x, -1, *pair, step) for pair in pairs],
        argument(2, low if low == high else n.size),
    )
    for size in range(low, high + 1):
        x = counting(2, size)
        for (start, stop), got in zip(pairs, graph.run([x], {n: size}), strict=True):
            assert got.tolist() == x[:, start:stop:step].tolist(), (size, start, stop)


def test_the_ends_of_a_slice_may_vary_too():
    n, m = Symbol("n", 1, 6), Symbol("m", 1, 8)

    def ends(k):
        return [(k, None, 1), (None, k, 2), (-k, None, 1), (k, None, -1), (k // 2, -k, 1)]

    graph = traced(lambda x: [tensor.slice_axis(x, 0, *e) for e in ends(m.size)], argument(n.size))
    for size, k in itertools.product(range(1, 7), range(1, 9)):
        x = counting(size)
        got = graph.run([x], {n: size, m: k})
        assert [part.tolist() for part in got] == [x[slice(*e)].tolist() for e in ends(k)]


X = np.random.default_rng(0).integers(-3, 4, (3, 4, 2)).astype(F32)
INDICES = np.random.default_rng(1).integers(0, 4, (3, 5, 2))
LIKE_NUMPY = {
    "move_axis": (lambda x: tensor.move_axis(x, 0, -1), np.moveaxis(X, 0, -1)),
    "unsqueeze": (lambda x: tensor.unsqueeze(x, 0, -2), np.expand_dims(X, (0, -2))),
    "select": (lambda x: tensor.select(x, 1, 2), X[:, 2]),
    "flip": (lambda x: tensor.flip(x, 1), X[:, ::-1]),
    "split": (lambda x: tensor.split(x, 1, [1, 2, 1])[1], X[:, 1:3]),
    "stack": (lambda x: tensor.stack([x, -x], -1), np.stack([X, -X], -1)),
    "tile": (lambda x: tensor.tile(x, (2, 1, 3)), np.tile(X, (2, 1, 3))),
    "pad and crop": (
        lambda x: tensor.pad(x, (1, -1, 0), (-2, 2, 0), 9),
        np.pad(X, ((1, 0), (0, 2), (0, 0)), constant_values=9)[:-2, 1:],
    ),
    "reshape": (lambda x: x.reshape((-1, 6)), X.reshape(-1, 6)),
    "take": (lambda x: tensor.take(x, constant(INDICES), 1), X.take(INDICES, 1)),
    "take_along": (
        lambda x: tensor.take_along(x, constant(INDICES), 1),
        np.take_along_axis(X, INDICES, 1),
    ),
    "argsort": (lambda x: tensor.argsort(x, 1), X.argsort(1, kind="stable")),
    "descending": (lambda x: tensor.argsort(x, 1, True), (-X).argsort(1, kind="stable")),
    "argmax": (lambda x: tensor.argreduce("max", x, 1), X.argmax(1)),
    "last argmin": (lambda x: tensor.argreduce("min", x, 1, last=True), 3 - X[:, ::-1].argmin(1)),
    "mean": (lambda x: tensor.mean(x, (1, -1), keep=True), X.mean((1, 2), keepdims=True)),
    "cumulate": (lambda x: tensor.cumulate("add", x, 1), X.cumsum(1)),
    "nonzero": (lambda x: tensor.nonzero(x.reshape((-1,)) > 0, "n"), np.flatnonzero(X > 0)),
    "matmul": (lambda x: x.mT @ tensor.select(x, 0, 0), X.mT @ X[0]),
    "matmul by a vector": (lambda x: x @ constant([1, 2], F32), X @ np.float32([1, 2])),
    "broadcast": (
        lambda x: 1 - x * constant([[2], [3], [4], [5]], F32),
        1 - X * counting(6, 1)[2:],
    ),
}


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_like_numpy(name):
    function, wanted = LIKE_NUMPY[name]
    assert_array_equal(evaluated(function, X), wanted, strict=True)


@pytest.mark.parametrize(
    ("function", "a", "b", "wanted"),
    [
        ("div", [7, -7, 7, 1, -128], [2, 2, -2, 0, -1], [3, -3, -3, 0, -128]),
        ("rem", [7, -7, 7, 1, -128], [2, 2, -2, 0, -1], [1, -1, 1, 0, 0]),
        ("add", [127], [1], [-128]),
        ("shl", [1, 1], [7, 8], [-128, 0]),
        ("shr", [-128, 127], [9, 9], [-1, 0]),
        ("pow", [2, -1, 2, 0], [3, -3, -1, 0], [8, -1, 0, 1]),
    ],
)
def test_integer_functions_are_total(function, a, b, wanted):
    got = evaluated(lambda x, y: elementwise(function, x, y), np.array(a, I8), np.array(b, I8))
    assert got.tolist() == wanted


@pytest.mark.parametrize("dtype", [U8, I32, I64, np.dtype(np.uint64)])
def test_a_cast_saturates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -0.9])
    assert evaluated(lambda x: x.astype(dtype), x).tolist() == [0, high, low, high, low, 2, 0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + argument(3, 2), r"\[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda x: x + argument(3, dtype=I32), r"'add' does not apply to f32\[2,3\] and i32"),
        (lambda x: x & x, "'and' does not apply"),
        (lambda x: tensor.where(x, x, x), "'select' does not apply"),
        (lambda x: x @ x, "size 3 is not 2"),
        (lambda x: x.reshape((4, -1)), r"f32\[2,3\] cannot be reshaped"),
        (lambda x: x.reshape((-1, -1)), "is not a shape"),
        (lambda x: x.reshape((-2, -3)), "would be negative"),
        (lambda x: x.transpose((0, 0)), r"perm \(0, 0\) does not fit"),
        (lambda x: tensor.reduce("add", x, [2]), "axis 2 does not fit"),
        (lambda x: tensor.reduce("add", x.astype(BOOL)), "cannot be reduced with 'add'"),
        (lambda x: tensor.concat([x, x.mT], 0), "size 2 is not 3"),
        (lambda x: tensor.concat([x, x.astype(I32)], 0), "do not join"),
        (lambda x: tensor.squeeze(x, 0), "size 2 is not 1"),
        (lambda x: tensor.unsqueeze(x, 0, -4), "cannot be inserted"),
        (lambda x: tensor.split(x, 1, 2), "size 3 is not 2"),
        (lambda x: tensor.narrow(x, 1, 2, 2), "is outside"),
        (lambda x: tensor.slice_axis(x, 0, 0, 1, 0), "step 0"),
        (lambda x: tensor.slice_axis(x, 0, Symbol("k", -1, 1).size, 1), "either sign"),
        (lambda x: tensor.pad(x, (0, -2), (0, -2)), "would be negative"),
        (lambda x: tensor.broadcast_to(x, (3,)), "cannot be broadcast"),
        (lambda x: tensor.take(x, x, 0), "cannot be indices"),
        (lambda x: tensor.checked_indices(constant([3]), 3), "out of range"),
        (lambda x: apply(ops.Bitcast(I8), x), "cannot be read as"),
        (lambda x: x.astype(np.dtype(np.complex64)), "complex64 is not supported"),
    ],
)
def test_type_errors_quote_the_values(function, expected):
    with pytest.raises(NnkilnError, match=expected):
        traced(function, argument(2, 3))


def test_a_value_has_no_truth():
    with pytest.raises(TypeError):
        bool(argument() < 0)


def test_sizes_that_may_differ_are_compared_at_run_time():
    n, m = Symbol("n", 2, 5), Symbol("m", 2, 5)
    graph = traced(lambda a, b: a + b, argument(n.size), argument(m.size))
    assert graph.run([counting(3), counting(3)], {n: 3, m: 3})[0].tolist() == [0, 2, 4]
    with pytest.raises(NnkilnError, match="size"):
        graph.run([counting(3), counting(4)], {n: 3, m: 4})


def test_indices_from_the_data_are_checked_at_run_time():
    def pick(x, at):
        return tensor.take(x, tensor.checked_indices(at, 3), 0)

    assert evaluated(pick, counting(3), np.array([-3, 2, -1])).tolist() == [0, 2, 2]
    for outside in (3, -4):
        with pytest.raises(NnkilnError, match="out of range"):
            evaluated(pick, counting(3), np.array([outside]))


@pytest.mark.parametrize(("combine", "wanted"), [(None, [0, 30, 20]), ("add", [0, 41, 22])])
def test_scatter_applies_updates_in_turn(combine, wanted):
    arrays = counting(3), np.array([1, 2, 1]), np.float32([10, 20, 30])
    assert evaluated(lambda *x: tensor.scatter(*x, combine), *arrays).tolist() == wanted
