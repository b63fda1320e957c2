"""What is known at compile time has to be what a run computes."""

import random

import numpy as np
import pytest
from ir.graphs import argument, traced

from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.types import F16, F32, I8, I32, I64, U8
from nnkiln.ir.values import constant, elementwise, size_value

N = Symbol("n", 1, 300)
n = N.size


def test_constants_fold_and_inputs_do_not():
    assert known(tensor.reduce("add", tensor.iota(4) * 2)) == 12
    assert known(argument(2) * 0) is None
    assert known_sizes(argument(2, dtype=I64)) is None


def test_shape_arithmetic_gives_formulas():
    shape = tensor.size_vector((2, n, 6))
    assert known(shape) is None
    assert known_sizes(shape) == [2, n, 6]
    assert known_sizes(tensor.take(shape, constant([1, 1]), 0) * 2 + 1) == [2 * n + 1] * 2
    assert known_sizes(tensor.reduce("mul", shape) / 4) == [3 * n]
    assert known_sizes(tensor.where(tensor.equal(shape, -1), 1, shape)) == [2, n, 6]
    assert known_sizes((shape.astype(F32) * 2).astype(I32)) == [4, 2 * n, 12]
    assert known(tensor.select(shape, 0, 2)) == 6
    assert known(size_value(n) > 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda size: size.astype(I8),
        lambda size: (size * 9).astype(F16),
        lambda size: size.astype(F32) / 2,
        lambda size: (size.astype(F32) * 1.3).astype(I64),
        lambda size: elementwise("sqrt", size.astype(F32)).astype(I64),
        lambda size: 100 / (size - 7),
        lambda _: tensor.iota(n),
    ],
)
def test_what_no_formula_gives_is_left_to_run_time(function):
    assert known_sizes(function(size_value(n))) is None


@pytest.mark.parametrize(
    ("function", "numbers", "expected"),
    [
        ("mul", [2.5, 1], [n * 5 // 2]),
        ("add", [0.5, 0.5], [n + 1]),
        ("mul", [2, 3], [6 * n]),
        ("max", [5, 3], [sizes.maximum(sizes.maximum(n, 3), 5)]),
    ],
)
def test_a_size_reduced_with_floats_keeps_their_fractions(function, numbers, expected):
    terms = tensor.concat([constant(numbers, F32), tensor.size_vector([n]).astype(F32)], 0)
    assert known_sizes(tensor.reduce(function, tensor.flip(terms, 0)).astype(I64)) == expected


def test_a_fraction_is_not_a_size():
    assert known_sizes(constant([1.5, np.nan], F32)) is None


def test_arithmetic_that_wraps_is_not_taken_for_a_formula():
    value = (size_value(sizes.minimum(n, 100)).astype(U8) - 50).astype(I32)
    found = known_sizes(value)
    (got,) = traced(lambda: value).run([], {N: 1})
    assert found is None or sizes.substitute(found[0], {N: 1}) == got


def test_formulas_agree_with_the_interpreter():
    rng, decided = random.Random(0), 0
    functions = ("add", "sub", "mul", "div", "rem", "min", "max", "lt", "le", "eq", "ne")

    def expression(depth):
        if not depth:
            return tensor.size_vector([rng.choice((n, n + 2, rng.randint(-3, 9))) for _ in "ab"])
        operands = expression(depth - 1), expression(rng.randrange(depth))
        return elementwise(rng.choice(functions), *operands).astype(I64)

    for _ in range(300):
        value = expression(rng.randint(1, 2))
        if (formulas := known_sizes(value)) is not None:
            decided += 1
            for size in (1, 2, 7, 300):
                (got,) = traced(lambda value=value: value).run([], {N: size})
                assert [sizes.substitute(item, {N: size}) for item in formulas] == got.tolist()
    assert decided > 50
