"""Formulas against plain integer arithmetic, at every value of their symbols."""

import itertools
import operator
import random

import numpy as np
import pytest

from nnkiln.ir import sizes, tabulation
from nnkiln.ir.sizes import Dimension, Symbol, at_most, substitute

A, B, C = Dimension("a", 0, 9), Dimension("b", 1, 4), Symbol("c", -3, 2)
BELOW_B = Dimension("i", 0, B.size - 1)
SYMBOLS = (A, B, C, BELOW_B)
POINTS = [
    dict(zip(SYMBOLS, point, strict=True))
    for point in itertools.product(range(10), range(1, 5), range(-3, 3), range(4))
    if point[3] < point[1]
]
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (sizes.minimum, np.minimum),
    (sizes.maximum, np.maximum),
    (sizes.ceil_div, lambda a, b: -(-a // b)),
]
DIVISIONS = (operator.floordiv, operator.mod, sizes.ceil_div)


def expression(rng, depth):
    """A size, and its value at each of `POINTS`."""
    if not depth or rng.random() < 0.15:
        if rng.random() < 0.35:
            number = rng.randint(-4, 12)
            return number, np.full(len(POINTS), number)
        symbol = rng.choice(SYMBOLS)
        return symbol.size, np.array([point[symbol] for point in POINTS])
    on_sizes, on_numbers = rng.choice(OPERATIONS)
    (a, left), (b, right) = expression(rng, depth - 1), expression(rng, depth - 1)
    if on_sizes in DIVISIONS and (right.min() <= 0 or rng.random() < 0.5):
        b = right = rng.choice((1, 2, 3, 4, 6, 8, *(() if on_sizes is sizes.ceil_div else (-2,))))
    return on_sizes(a, b), on_numbers(left, right)


def expressions(seed, count=150):
    rng = random.Random(seed)
    return [expression(rng, rng.randint(1, 4)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_has_the_value_of_its_expression_and_keeps_its_bounds(seed):
    rng = random.Random(seed)
    for size, values in expressions(seed):
        assert sizes.lower(size) <= values.min() and values.max() <= sizes.upper(size), size
        for at in rng.sample(range(len(POINTS)), 20):
            assert substitute(size, POINTS[at]) == values[at], (size, POINTS[at])


@pytest.mark.parametrize("seed", range(2))
def test_what_at_most_proves_is_true(seed):
    pairs = itertools.product(expressions(seed, 60), repeat=2)
    proved = [(a, b, (left <= right).all()) for (a, left), (b, right) in pairs if at_most(a, b)]
    assert len(proved) > 300
    assert [(a, b) for a, b, holds in proved if not holds] == []


H, W = Dimension("h", 3, 4000).size, Dimension("w", 3, 500).size


@pytest.mark.parametrize(
    ("size", "bounds"),
    [
        ((H - 2) * (W - 2), (1, 3998 * 498)),
        ((H - 2) * (H - 2), (1, 3998**2)),
        (W % 4, (0, 3)),
        ((7 - W) % 4 * (-H % 8), (0, 21)),
        (W % 4 * (W % 4), (0, 9)),
        (H - 2 - (H - 1) // 2 * 2, (-1, 0)),
        (sizes.minimum(W, 9) - sizes.minimum(W, 5), (0, 4)),
        (H // W * W, (0, 4000)),
    ],
)
def test_bounds_see_factors_and_remainders(size, bounds):
    assert sizes.bounds(size) == bounds


def test_tabulation_settles_what_holds_everywhere_unless_it_would_overflow():
    assert tabulation.always(lambda size: size % 2 == 0, W * (W + 1))
    assert not tabulation.always(lambda size: size % 3 == 0, W * (W + 1))
    assert not tabulation.always(lambda size: size != 0, W + 2**64)


def test_rounding_up_has_one_form():
    padded = sizes.ceil_div(W, 4) * 4
    assert W + -W % 4 == W + (4 - W % 4) % 4 == padded
    assert W - W % 4 + 4 * sizes.is_below(0, W % 4) == padded


def test_symbols_can_be_bound_one_after_another():
    rng = random.Random(0)
    for size, values in expressions(5):
        at = rng.randrange(len(POINTS))
        for symbol in rng.sample(SYMBOLS, len(SYMBOLS)):
            size = substitute(size, {symbol: POINTS[at][symbol]})
        assert size == values[at]


def test_the_text_of_a_formula_reads_back_as_its_value():
    for size, values in expressions(6):
        names = {symbol.name: number for symbol, number in POINTS[77].items()}
        assert eval(str(size).replace("/", "//"), names) == values[77], size


def test_stride_and_separate():
    for size, _ in expressions(7):
        moving, rest = sizes.separate(size, [A])
        assert moving + rest == size and A not in sizes.symbols_in(rest)
        if (step := sizes.stride(size, A)) is not None:
            here, there = (substitute(size, POINTS[77] | {A: a}) for a in (2, 7))
            assert there - here == 5 * substitute(step, POINTS[77])


def test_equal_sizes_have_one_form():
    a, b, i = A.size, B.size, BELOW_B.size
    assert a // 4 * 4 + a % 4 == a
    assert (a + 1) * (a - 1) == a * a - 1
    assert a // 2 // 3 == a // 6
    assert (a * b + i) // b == a and (a * b + i) % b == i
    assert (a * 8 + i) // 16 == a // 2
    assert sizes.minimum(a, b) == sizes.minimum(b, a)
    assert hash(a + b) == hash(b + a)
    assert a - a == 0 and isinstance(a - a, int)
    assert Symbol("a", 0, 9).size != a


def test_at_most_sees_through_dependent_bounds_and_minima():
    assert at_most(BELOW_B.size + 1, B.size)
    assert not at_most(BELOW_B.size + 2, B.size)
    assert at_most(sizes.minimum(A.size, 5), A.size)
    assert at_most(A.size, sizes.maximum(A.size, B.size))
    assert not at_most(A.size, B.size) and not at_most(B.size, A.size)


@pytest.mark.parametrize("shape", [(2, 3, 4), (5, 1, 2), (1,), ()])
def test_flatten_and_unflatten_are_row_major(shape):
    for position, index in enumerate(np.ndindex(*shape)):
        assert sizes.flatten(index, shape) == position
        assert sizes.unflatten(position, shape) == index


def test_unflatten_undoes_flatten_of_loop_counters():
    shape = (A.size + 1, B.size, 3)
    index = tuple(Symbol("k", 0, size - 1).size for size in shape)
    assert sizes.unflatten(sizes.flatten(index, shape), shape) == index
