"""Loops as converters write them, and the lists that they fill and read."""

import numpy as np
import pytest
from frontends.onnx.cases import Data
from frontends.onnx.models import ENGINES, check_model, parsed

import nnkiln
from nnkiln import NnkilnError

data = Data()
DIMS = {"n": (1, 9)}
CONSTANTS = """
    int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 three = {3}, float none = {0},
    int64[1] first = {0}, int64[1] second = {1}, int64[1] last = {-1}, int64[1] far = {99},
    bool yes = {1}, bool no = {0}"""


def model_of(nodes):
    """`n` is the number of rows of `x`, and `top` its first row, as a matrix."""
    return parsed(f"""g (float[n, 2] x) => (float[] y) <{CONSTANTS}> {{
        shape = Shape(x)
        n = Gather(shape, zero)
        top = Slice(x, first, second)
        {nodes} }}""")


def check(engine, nodes, **options):
    samples = [{"x": data(n, 2)} for n in (1, 2, 3, 5, 8, 9)]
    check_model(engine, model_of(nodes), samples, dims=DIMS, **options)
    return nnkiln.interpret(model_of(nodes), dims=DIMS, **options).outputs[0]


def counting(start, step, test):
    """It scans row `k` for each value of the counter. `test` compares `next` with `limit`."""
    return f"""
        begin = {start}
        a, b, y = Loop("", yes, begin, n) <body = b (int64 i, bool c, int64 k, int64 limit)
          => (bool more, int64 next, int64 same, float[] row) {{
            next = {step}
            same = Identity(limit)
            more = {test}
            row = Gather(x, k)
        }}>"""


@pytest.mark.parametrize(
    ("start", "step", "test", "length"),
    [
        ("Identity(zero)", "Add(k, one)", "Less(next, limit)", "n"),
        ("Identity(zero)", "Add(two, k)", "Greater(limit, next)", "((n + 1) / 2)"),
        ("Sub(n, one)", "Sub(k, one)", "GreaterOrEqual(next, zero)", "n"),
    ],
)
def test_a_counter_gives_the_trip_count(engine, start, step, test, length):
    assert check(engine, counting(start, step, test)).shape == (length, 2)


@pytest.mark.parametrize(
    "test",
    [
        "Less(p, q) p = Cast<to=1>(next) q = Cast<to=1>(limit)",
        "Not(done) done = Equal(next, limit)",
        "And(yes, within) within = Less(next, limit)",
    ],
)
def test_other_spellings_of_the_test(test):
    model = model_of(counting("Identity(zero)", "Add(k, one)", test))
    assert nnkiln.interpret(model, dims=DIMS).outputs[0].shape == ("n", 2)


def test_counters_of_rank_1(engine):
    nodes = """
        total, y = Loop(n, yes, zero) <body = b (int64[1] i, bool c, int64[] k)
          => (bool d, int64[] next, float[] row) {
            d = Identity(c)
            next = Add(k, second)
            end = Add(i, second)
            part = Slice(x, i, end)
            scale = Cast<to=1>(next)
            row = Mul(part, scale)
        }>"""
    assert check(engine, nodes).shape == ("n", 1, 2)


def growing(trips, new, goes_on="Identity(c)"):
    return f"""
        y = Loop({trips}, yes, top) <body = b (int64 i, bool c, float[] rows)
          => (bool d, float[] more) {{
            mean = ReduceMean(rows, first)
            row = Sin(mean)
            peak = ReduceMax<keepdims=0>(row)
            is_high = Greater(peak, none)
            {new}
            d = {goes_on}
        }}>"""


APPEND = "more = Concat<axis=0>(rows, row)"
SOMETIMES = """more = If(is_high) <
    then_branch = t () => (float[] a) { a = Concat<axis=0>(rows, row) },
    else_branch = e () => (float[] b) { b = Neg(rows) }>"""
UNTIL = """If(within) <then_branch = t () => (bool[] a) { a = Unsqueeze(is_high, first) },
    else_branch = e () => (bool b) { b = Identity(no) }>"""


@pytest.mark.parametrize(
    ("nodes", "most"),
    [
        (growing("n", APPEND), 10),
        (growing("n", "more = Concat<axis=0>(row, row, rows)"), 19),
        (growing("n", SOMETIMES), 10),
        (growing('""', f"{APPEND} within = Less(i, three)", UNTIL), 5),
        (growing("n", "more = Add(x, row)"), 9),
        (growing("three", "more = Concat<axis=0>(rows, rows)"), 8),
    ],
    ids=["append", "prepend", "sometimes", "until", "replace", "double"],
)
def test_a_value_grows_up_to_a_bound(engine, nodes, most):
    assert check(engine, nodes).max_shape == (most, 2)


SHORT = "size = Shape<end=1>(more) six = Add(three, three)"


@pytest.mark.parametrize("trips", ['""', "n", "far"])
def test_a_condition_on_the_size_of_a_growing_value(engine, trips):
    found = check(engine, growing(trips, f"{APPEND} {SHORT}", "Less(size, six)"))
    assert found.max_shape == (6, 2) and (trips == "n" or found.shape == (6, 2))


SHRINKING = "half = Constant<value_float=0.5>() last_row = Slice(rows, last, far)"
SHRINKING += " row2 = Mul(last_row, half) top2 = ReduceMax<keepdims=0>(row2)"
ENDED_BY_DATA = {
    "carried": growing(
        '""', f"{SHRINKING} more = Concat<axis=0>(rows, row2)", "Greater(top2, half)"
    ),
    "scanned": """
        z, y = Loop("", yes, top) <body = b (int64 i, bool c, float[] v)
          => (bool d, float[] w, float[] s) {
            half = Constant<value_float=0.5>()
            w = Mul(v, half)
            s = Squeeze(w, first)
            peak = ReduceMax<keepdims=0>(w)
            d = Greater(peak, half)
        }>""",
}


@pytest.mark.parametrize(("form", "longest"), [("carried", 4), ("scanned", 8)])
def test_a_loop_that_only_the_data_ends_takes_max_length(engine, form, longest):
    model = model_of(ENDED_BY_DATA[form])
    with pytest.raises(NnkilnError, match="--max-length"):
        nnkiln.interpret(model, dims=DIMS)
    samples = [{"x": np.full((1, 2), x, np.float32)} for x in (0, 3, longest)]
    check_model(engine, model, samples, dims=DIMS, max_length=4)
    with pytest.raises(NnkilnError, match="above max_length"):
        ENGINES[engine](model, dims=DIMS, max_length=4).run({"x": samples[-1]["x"] * 2})


def test_a_scan_output_whose_length_the_body_measures(engine):
    nodes = """
        y = Loop(two, yes) <body = b (int64 i, bool c) => (bool d, float[] rows) {
            d = Identity(c)
            column = Gather<axis=1>(x, zero)
            keep = Greater(column, none)
            rows = Compress<axis=0>(x, keep)
        }>"""
    assert check(engine, nodes).max_shape == (2, 9, 2)


def mapping(parts, item, joined, place="", before=""):
    return f"""
        parts = {parts}
        count = SequenceLength(parts)
        empty = SequenceEmpty()
        filled = Loop(count, yes, empty) <body = b (int64 i, bool c, seq(float[]) before)
          => (bool d, seq(float[]) after) {{
            d = Identity(c)
            part = SequenceAt(parts, i)
            {before}
            item = {item}
            after = SequenceInsert(before, item{place})
        }}>
        y = ConcatFromSequence<{joined}>(filled)"""


TIMES = """sum = ReduceSum(part, second) whole = Cast<to=7>(sum)
    clipped = Clip(whole, zero, three) k = Squeeze(clipped, first)
    times = Concat<axis=0>(k, second)"""
LISTS = {
    "stack": mapping("SplitToSequence<keepdims=0>(x)", "Exp(part)", "axis=1, new_axis=1"),
    "unbind": mapping("SplitToSequence<keepdims=0>(x, one)", "Exp(part)", "axis=0", ", zero"),
    "chunks": mapping("SplitToSequence(x, three)", "Softmax<axis=0>(part)", "axis=0"),
    "repeat": mapping("SplitToSequence(x)", "Tile(part, times)", "axis=0", before=TIMES),
    "unlike": mapping("SequenceConstruct(x, top, x)", "Softmax<axis=0>(part)", "axis=-2"),
    "by data": mapping(
        """SplitToSequence(x, counts) best = ArgMax<keepdims=0>(x) p = Slice(best, first, second)
           rest = Sub(n, p) counts = Concat<axis=0>(p, rest)""",
        "CumSum(part, zero)",
        "axis=0",
    ),
    "erase": """
        rows = SplitToSequence(x)
        longer = SequenceInsert(rows, x, n)
        shorter = SequenceErase(longer, zero)
        y = ConcatFromSequence<axis=0>(shorter)""",
    "map": """
        rows = SplitToSequence(x, two)
        mapped = SequenceMap(rows) <body = b (float[] a) => (float[] b) { b = Softmax<axis=0>(a) }>
        y = ConcatFromSequence<axis=0>(mapped)""",
    "branch": """
        peak = ReduceMax<keepdims=0>(top)
        is_high = Greater(peak, none)
        some = If(is_high) <
            then_branch = t () => (seq(float[]) a) { a = SequenceConstruct(top, x) },
            else_branch = e () => (seq(float[]) b) { b = SequenceConstruct(x) }>
        y = ConcatFromSequence<axis=0>(some)""",
}


@pytest.mark.parametrize("name", LISTS)
def test_lists(engine, name):
    check(engine, LISTS[name])


def test_a_condition_on_the_length_of_a_list(engine):
    nodes = """
        empty = SequenceEmpty()
        filled = Loop(far, yes, empty) <body = b (int64 i, bool c, seq(float[]) before)
          => (bool d, seq(float[]) after) {
            after = SequenceInsert(before, top)
            count = SequenceLength(after)
            d = Less(count, three)
        }>
        y = ConcatFromSequence<axis=0>(filled)"""
    assert check(engine, nodes).shape == (3, 2)


def test_a_position_outside_a_list_stops_the_run(engine):
    model = model_of("rows = SplitToSequence(x) y = SequenceAt(rows, three)")
    runner = ENGINES[engine](model, dims=DIMS)
    assert runner.run({"x": np.arange(8, dtype=np.float32).reshape(4, 2)})["y"].tolist() == [[6, 7]]
    with pytest.raises(NnkilnError, match="index is out of range"):
        runner.run({"x": data(3, 2)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("rows = SplitToSequence(x) y = Relu(rows)", "is a sequence, not a tensor"),
        ("y = SequenceAt(x, zero)", "is a tensor, not a sequence"),
        ("rows = SequenceEmpty() y = ConcatFromSequence<axis=0>(rows)", "the list is empty"),
        ("rows = SequenceConstruct(x, shape) y = SequenceAt(rows, zero)", "cannot hold i64"),
    ],
)
def test_misused_lists_are_refused(nodes, message):
    with pytest.raises(NnkilnError, match=message):
        nnkiln.interpret(model_of(nodes), dims=DIMS)
