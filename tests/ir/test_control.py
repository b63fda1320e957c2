import numpy as np
import pytest
from ir.graphs import argument, counting, evaluated, traced

from nnkiln.ir import control, tensor
from nnkiln.ir.control import Part
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import BOOL, F32, I64
from nnkiln.ir.values import constant, literal
from nnkiln.support.errors import NnkilnError


@pytest.mark.parametrize(("flag", "wanted"), [(True, [1, 3, 5]), (False, [0, 1, 2])])
def test_a_branch_reads_outer_values(flag, wanted):
    def choose(flag, x):
        doubled = x * 2
        return control.branch(flag, lambda: [doubled + 1], lambda: [x])

    assert evaluated(choose, np.array(flag), counting(3)).tolist() == wanted


def test_a_known_condition_builds_one_branch():
    x = argument(2)
    assert control.branch(constant(False), pytest.fail, lambda: [x]) == [x]


def test_a_check_stops_a_run_only_in_the_branch_that_is_taken():
    def choose(flag, at):
        return control.branch(flag, lambda: [tensor.checked_indices(at, 3)], lambda: [at])

    assert evaluated(choose, np.array(False), np.array(7)) == 7
    with pytest.raises(NnkilnError, match="out of range"):
        evaluated(choose, np.array(True), np.array(7))


def running_sums(x):
    steps = x.shape[0]

    def step(t, carried):
        total = carried[0] + tensor.narrow(x, 0, t, 1)
        return [total], [Part(total, 0, t, steps)]

    last, parts = control.loop(steps, [tensor.full((1, 2), 0, F32)], step)
    return [*last, *parts]


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("varies", [False, True])
def test_a_loop_carries_values_and_gathers_parts(steps, varies):
    n, x = Symbol("n", 0, 5), counting(steps, 2)
    graph = traced(running_sums, argument(n.size if varies else steps, 2))
    last, sums = graph.run([x], {n: steps})
    assert last.tolist() == x.sum(0, keepdims=True).tolist()
    assert sums.tolist() == x.cumsum(0).tolist()


def test_a_loop_is_not_unrolled():
    short, long = (traced(running_sums, argument(steps, 2)) for steps in (2, 2000))
    assert len(short.nodes) == len(long.nodes)


@pytest.mark.parametrize(("start", "wanted"), [(3, 192), (100, 100)])
def test_a_conditional_loop_ends_when_its_flag_falls(start, wanted):
    def doubled_to_100(x):
        def step(_, carried):
            return [carried[1] * 2 < 100, carried[1] * 2], []

        return control.loop(control.UNBOUNDED, [x < 100, x], step, conditional=True)[0][1]

    assert evaluated(doubled_to_100, np.array(start)) == wanted


def test_nested_bodies_see_outer_values_and_counters():
    def positive_lower_triangle(x):
        def row(i, totals):
            def column(j, totals):
                item = tensor.select(tensor.select(x, 0, i), 0, j)
                return control.branch(item > 0, lambda: [totals[0] + item], lambda: totals), []

            return control.loop(i + 1, totals, column)

        return control.loop(4, [literal(0, F32)], row)[0]

    x = counting(4, 4) - 5
    assert evaluated(positive_lower_triangle, x) == np.tril(x).clip(0).sum()


def measured(x):
    return [tensor.nonzero(x > 0, "found")]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda f, x: control.branch(f, lambda: [x], lambda: [x.astype(I64)]), "one branch gives"),
        (lambda f, x: control.branch(x, lambda: [x], lambda: [x]), "is not a condition"),
        (
            lambda f, x: control.loop(3, [x], lambda _, c: ([tensor.concat(c * 2, 0)], []))[0],
            r"changes from f32\[3\] to f32\[6\]",
        ),
        (lambda f, x: control.loop(3, [x], lambda _, c: (c * 2, []))[0], "1 values into 2"),
        (
            lambda f, x: control.loop(3, [x], lambda _, c: ([c[0].astype(I64)], []))[0],
            r"turns f32\[3\] into i64\[3\]",
        ),
        (lambda f, x: control.loop(3, [x], lambda _, c: (c, []), True)[0], "no condition"),
        (
            lambda f, x: control.loop(
                3, [], lambda t, _: ([], [Part(tensor.unsqueeze(measured(x)[0], 0), 0, t, 3)])
            )[1],
            "cannot leave it",
        ),
    ],
)
def test_refusals(function, expected):
    with pytest.raises(NnkilnError, match=expected):
        traced(function, argument(dtype=BOOL), argument(3))
