"""Every scalar function and conversion, in C on each target, on the values at the edges."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
from backend import harness

from nnkiln.ir import ops, tensor
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import BOOL, DTYPES, F16, F32, F64, limits, short_name
from nnkiln.ir.values import apply, elementwise, literal

CHECKED = ("gcc", "-O1", "-fsanitize=undefined,float-cast-overflow", *harness.C99)
EXACT = {"add", "sub", "mul", "div", "rem", "neg", "abs", "sqrt", "min", "max", "greatest"}
EXACT |= {"select", "floor", "ceil", "trunc", "rint"}


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        about = np.finfo(dtype)
        sizes = [0, about.smallest_subnormal, about.tiny, 1e-4, 0.5, 0.49999997, 1, 1.5, 2, 2.5, 3]
        sizes += [9.5, 87.2, 88.7, 89, 2**23 + 1, 2**31, about.max, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    (low, high), bits = limits(dtype), dtype.itemsize * 8
    sizes = [0, 1, 2, 3, 5, 7, 30, 31, 32, 62, 63, 64, bits - 1, bits, 100, high // 2 + 1, high - 1]
    found = {*sizes, *(-size for size in sizes), low, low + 1, high}
    return np.array(sorted(n for n in found if low <= n <= high), dtype)


def around_limits(dtype):
    """What is hard to convert: the limits of every type and their neighbours, and ties."""
    ends = [
        sign * 2**bits for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for sign in (1, -1)
    ]
    numbers = [end + step for end in (*ends, 65520) for step in (-2, -1, 0, 1, 3)]
    if dtype.kind != "f":
        low, high = limits(dtype)
        return np.array([*edges(dtype), *(n for n in numbers if low <= n <= high)], dtype)
    ties = [127.5, -128.5, 255.5, -0.9, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24, 2**-25, 3 * 2**-25]
    with np.errstate(all="ignore"):
        x = np.array([*edges(dtype), *map(float, numbers), *ties], dtype)
        return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def operands(dtype):
    """Every pair of edges, with a third operand and a flag; an odd count, for a partial vector."""
    values, random = edges(dtype), np.random.default_rng(0)
    pairs = np.array(list(itertools.product(values, values)), dtype)
    a, b = np.resize(pairs, (max(len(pairs), 64) | 1, 2)).T.copy()
    return [a, b, random.choice(values, len(a)), random.random(len(a)) < 0.5]


def every_function(*inputs):
    results = {}
    for at in range(0, len(inputs), 4):
        a, b, c, flag = inputs[at : at + 4]
        for name, function in FUNCTIONS.items():
            if a.dtype in function.dtypes:
                args = (flag, a, b) if name == "select" else (a, b, c, a)[: function.arity]
                if name == "nearest":  # its callers prove this bound
                    args = (tensor.where(elementwise("abs", a) < 2**22, a, 0),)
                if name == "mul_nearest":
                    args = tuple(tensor.where(elementwise("abs", x) < 2**11, x, 0) for x in (a, b))
                if name == "mul_mantissa":
                    args = (a, (b & 2**31 - 1) | 2**30)
                if name == "scale_down":
                    args = (a >> 2, tensor.maximum(-1 - (b & 31), -31), c >> 3)
                if name == "exp_nonpositive":
                    args = (-elementwise("abs", a),)
                results[f"{name} {short_name(a.dtype)}"] = elementwise(name, *args)
    return results


def wrong_elements(name, got, want, is_exact):
    if want.dtype.kind != "f":
        return got.view(f"u{got.itemsize}") != want.view(f"u{want.itemsize}")
    about = np.finfo(want.dtype)
    with np.errstate(all="ignore"):
        if not is_exact:  # below twice the smallest normal number, `sigmoid` gives 0
            return ~np.isclose(got, want, 8 * about.eps, 2 * about.tiny, equal_nan=True)
    either_zero = name.split()[0] in ("min", "max", "greatest")
    same = (got == want) & (either_zero | (np.signbit(got) == np.signbit(want)))
    return ~(same | (np.isnan(got) & np.isnan(want)))


def faults(model, inputs, target, excused=lambda name: False, is_exact=lambda name: True):
    runs = [inputs]
    (found,) = harness.executed(harness.compiled(model, target), runs, CHECKED)
    (expected,) = harness.interpreted(model, runs)
    listed = []
    for name, want in expected.items():
        wrong = wrong_elements(name, found[name], want, is_exact(name))
        wrong &= ~np.asarray(excused(name))
        for at in np.flatnonzero(wrong)[:2]:
            listed.append(f"{name}: {found[name][at]!r} at {at} is not {want[at]!r}")
    return listed


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_functions(target):
    by_type = {short_name(dtype): operands(dtype) for dtype in DTYPES}
    inputs = list(itertools.chain(*by_type.values()))

    def excused(name):
        """Where the table of functions allows more than one answer."""
        function, kind = name.split()
        a, b, c, _ = by_type[kind]
        if function == "fma":
            with np.errstate(all="ignore"):
                return ~(np.abs(a * b + c) > np.abs(a * b) / 4)
        return function == "greatest" and np.isnan(a) | np.isnan(b)

    model = harness.model_of(every_function, *inputs)
    assert faults(model, inputs, target, excused, lambda name: name.split()[0] in EXACT) == []


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_conversions(target):
    def every_conversion(*inputs):
        results = {}
        for x, dtype in itertools.product(inputs, DTYPES):
            pair = f"{short_name(x.dtype)} {short_name(dtype)}"
            results[f"cast {pair}"] = x.astype(dtype)
            if x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype):
                results[f"bitcast {pair}"] = apply(ops.Bitcast(dtype), x)
        return results

    inputs = [np.resize(x, len(x) + 32 | 1) for x in map(around_limits, DTYPES)]
    assert faults(harness.model_of(every_conversion, *inputs), inputs, target) == []


@pytest.mark.parametrize("target", ["avx2"])
def test_narrow_results_wrap_before_they_are_used(target):
    """A lane is wider than a narrow type, and a store would hide a wrap that was left out."""

    def widened(*inputs):
        narrow = every_function(*inputs)
        for x, dtype in itertools.product(inputs[::4], dtypes):
            narrow[f"cast {short_name(x.dtype)} {short_name(dtype)}"] = x.astype(dtype)
        return {name: y.astype(F32) for name, y in narrow.items()}

    dtypes = [dtype for dtype in DTYPES if dtype.kind != "f" and dtype.itemsize < 4]
    inputs = [x for dtype in dtypes for x in operands(dtype)]
    assert faults(harness.model_of(widened, *inputs), inputs, target) == []


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_literals(target):
    """Each is spelled exactly, and the cheaper helpers that it allows mean the same."""

    def with_literals(*inputs):
        results = {}
        for x in inputs:
            low, high = limits(x.dtype)
            numbers = (np.nan, low, -0.0, 1.2e-38, 0.1) if x.type.is_float else (low, high)
            for number, name in itertools.product(numbers, ("min", "max", "mul", "lt")):
                if x.dtype in FUNCTIONS[name].dtypes:
                    y = elementwise(name, x, literal(number, x.dtype))
                    results[f"{name} {short_name(x.dtype)} {number}"] = y
        return results

    inputs = [np.resize(edges(dtype), 43) for dtype in DTYPES]
    assert faults(harness.model_of(with_literals, *inputs), inputs, target) == []


# For each function: its exact value, where it is measured, and its stated error.
ULP = None
ACCURACY = {
    "exp": (np.exp, (-3e38, 88.72), 3, ULP),
    "exp_nonpositive": (np.exp, (-3e38, 0), 3, ULP),
    "log": (np.log, (1.2e-38, 3.4e38), 3, ULP),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), (-86.98, 3e38), 4, ULP),
    "tanh": (np.tanh, (-3e38, 3e38), 1, 4e-7),
    "erf": (np.vectorize(math.erf), (-3e38, 3e38), 1, 4e-7),
    "expm1": (np.expm1, (-3e38, 88.72), 3, ULP),
    "log1p": (np.log1p, (-0.99999994, 3.4e38), 3, ULP),
    "sinh": (np.sinh, (-89.41, 89.41), 3, ULP),
    "cosh": (np.cosh, (-89.41, 89.41), 3, ULP),
    "asinh": (np.arcsinh, (-3.4e38, 3.4e38), 4, ULP),
    "acosh": (np.arccosh, (1, 3.4e38), 4, ULP),
    "atanh": (np.arctanh, (-0.99999994, 0.99999994), 4, ULP),
    "sin": (np.sin, (-3.4e38, 3.4e38), 4, ULP),
    "cos": (np.cos, (-3.4e38, 3.4e38), 4, ULP),
    "tan": (np.tan, (-3.4e38, 3.4e38), 5, ULP),
    "asin": (np.arcsin, (-1, 1), 4, ULP),
    "acos": (np.arccos, (-1, 1), 4, ULP),
    "atan": (np.arctan, (-3.4e38, 3.4e38), 4, ULP),
}


@cache
def samples():
    """Floats of every magnitude, and many more of those that networks see."""
    random = np.random.default_rng(0)
    patterns = random.integers(0, 2**32, 100_000, np.uint32).view(F32)
    usual = [random.uniform(-reach, reach, 100_000) for reach in (2, 10, 105)]
    is_normal = np.isfinite(patterns) & (np.abs(patterns) > 2 * np.finfo(F32).tiny)
    quarter_turns = np.arange(1, 25_000) * np.pi / 2  # where reducing an angle loses the most bits
    return np.concatenate([patterns[is_normal], *usual, quarter_turns]).astype(F32)


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512", harness.SSE2])
def test_stated_accuracy(target):
    x = samples()
    model = harness.model_of(lambda x: {name: elementwise(name, x) for name in ACCURACY}, x)
    (found,) = harness.executed(harness.compiled(model, target), [[x]])
    for name, (function, (low, high), most, relative) in ACCURACY.items():
        inside = (low <= x) & (x <= high)
        want = function(x[inside].astype(F64))
        unit = np.spacing(np.abs(want).astype(F32)).astype(F64)
        unit = np.maximum(unit, relative * np.abs(want)) if relative else unit
        assert (np.abs(found[name][inside] - want) / unit).max() <= most, name
    assert max(np.abs(found[name]).max() for name in ("sigmoid", "tanh", "sin", "cos")) <= 1
    # Far out they are exact, or a GELU's error would grow with its operand.
    far = np.abs(x) > 100
    for name, low in (("sigmoid", 0), ("tanh", -1), ("erf", -1)):
        assert (found[name][far] == np.where(x[far] > 0, 1, low)).all(), name


@pytest.mark.parametrize("target", ["avx2", "avx512", harness.SSE2])
def test_stated_accuracy_with_two_operands(target):
    x = samples()
    y = np.random.default_rng(1).permutation(x) / np.resize(F32.type([1, 3, 30]), len(x))

    def functions(x, y):
        return [elementwise("pow", elementwise("abs", x), y), elementwise("atan2", y, x)]

    program = harness.compiled(harness.model_of(functions, x, y), target)
    (found,) = harness.executed(program, [[x, y]])
    with np.errstate(all="ignore"):
        exact = np.abs(x).astype(F64) ** y, np.arctan2(y, x, dtype=F64)
        for got, want, most in zip(found.values(), exact, (8, 4), strict=True):
            is_finite = np.isfinite(want.astype(F32))
            assert (np.abs(got - want) / np.spacing(np.abs(want), dtype=F32))[
                is_finite
            ].max() <= most
            assert np.isinf(got[~is_finite]).all()


@pytest.mark.parametrize("target", ["generic", "avx2"])
def test_every_half_converts_both_ways(target):
    halves = np.arange(2**16, dtype=np.uint16).view(F16)
    finite = np.sort(halves[np.isfinite(halves)].astype(F32))
    inputs = [halves, (finite[1:] + finite[:-1]) / 2]
    model = harness.model_of(lambda h, ties: [h.astype(F32), ties.astype(F16)], *inputs)
    assert faults(model, inputs, target) == []
