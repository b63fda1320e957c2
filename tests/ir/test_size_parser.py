"""Formulas of sizes, as exporters write them and as we do."""

import itertools
import math
from fractions import Fraction

import pytest

from nnkiln.ir.size_parser import evaluate, names_in
from nnkiln.ir.sizes import Symbol, substitute

A, B = Symbol("a", 1, 9), Symbol("b", 1, 5)
SIZES = {"a": A.size, "b": B.size}
MEANINGS = {
    "a + b": lambda a, b: a + b,
    "2*a - 1": lambda a, b: 2 * a - 1,
    "((a - 1)//2) + 1": lambda a, b: (a - 1) // 2 + 1,
    "floor(a/2 - 3/2) + b": lambda a, b: math.floor(Fraction(a - 3, 2)) + b,
    "ceiling(a/b)": lambda a, b: math.ceil(Fraction(a, b)),
    "a / 2 * 2": lambda a, b: a,
    "a / 2": lambda a, b: a // 2,
    "a**2*b": lambda a, b: a * a * b,
    "Mod(-a, 4) + a % b": lambda a, b: -a % 4 + a % b,
    "Max(1, Min(a, b, 3))": lambda a, b: min(a, b, 3),
    "CeilToInt(IntTrueDiv(a, 4))": lambda a, b: -(-a // 4),
    " 64 ": lambda a, b: 64,
}


@pytest.mark.parametrize("text", MEANINGS)
def test_meaning(text):
    size = evaluate(text, SIZES)
    assert evaluate(str(size).replace("/", "//"), SIZES) == size
    for a, b in itertools.product(range(1, 10), range(1, 6)):
        assert substitute(size, {A: a, B: b}) == MEANINGS[text](a, b)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "c + 1",
        "a b",
        "a / 0",
        "a // (b - 1)",
        "a**99",
        "1.5*a",
        "True",
        "exit(a)",
        "-" * 9999 + "a",
    ],
    ids=lambda text: text[:12],
)
def test_what_is_no_formula(text):
    assert evaluate(text, SIZES) is None


def test_functions_are_not_names():
    assert sorted(names_in("floor(a/2) + a*b")) == ["a", "b"]
