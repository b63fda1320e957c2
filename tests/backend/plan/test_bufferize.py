"""Producers write straight to where their results are needed."""

import pytest
from backend.plan import buffered
from ir.graphs import argument

from nnkiln.backend.plan.statements import Repeat, RoutineCall
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Part, branch, loop
from nnkiln.ir.sizes import stride
from nnkiln.ir.types import BOOL, I32
from nnkiln.ir.values import apply

BYTES = 4 * 16 * 32


def planned(function, *more):
    return buffered.of_function(function, argument(16, 32), *more)


def scan(x):
    def step(trip, carried):
        return [], [Part(-tensor.narrow(x, 0, trip, 1), 0, trip, 16)]

    return loop(16, [], step)[1][0]


def test_a_kernel_writes_its_output_directly():
    plan = planned(lambda x: -x)
    assert plan.written == set(plan.outputs)


def test_a_kernel_writes_an_output_through_a_reshape():
    plan = planned(lambda x: tensor.concat([-x, x * x], 1).reshape((1024,)))
    assert plan.written == set(plan.outputs)


def test_producers_write_into_a_concatenation():
    plan = planned(lambda x: tensor.reduce("add", tensor.concat([-x, x * x], 1), [1]))
    assert buffered.stored_bytes(plan.calls) == 2 * BYTES + 4 * 16


def test_a_concatenation_that_its_producers_fill_has_no_kernel():
    assert len(planned(lambda x: tensor.concat([-x, x * x], 1)).calls) == 2


def test_producers_write_through_a_reshaped_concatenation_into_another():
    def nested(x):
        return tensor.concat([tensor.concat([-x, x * x], 1).reshape((32, 32)), x + 1], 0)

    plan = planned(nested)
    assert plan.written == set(plan.outputs)


def test_only_the_border_of_a_pad_is_filled_apart():
    plan = planned(lambda x: tensor.pad(-x, (1, 1), (1, 1)))
    assert buffered.stored_bytes(plan.calls) == 4 * 18 * 34


def test_a_kernel_writes_to_two_destinations_and_a_third_is_copied():
    plan = planned(lambda x: [-x] * 3)
    assert [len(call.stored) for call in plan.calls] == [2, 1]


def test_both_sides_of_a_branch_write_its_output():
    plan = planned(
        lambda x, flag: branch(flag, lambda: [-x], lambda: [x * x]), argument(dtype=BOOL)
    )
    assert plan.written == set(plan.outputs)


def test_a_branch_writes_into_a_concatenation():
    def joined(x, flag):
        return tensor.concat([*branch(flag, lambda: [-x], lambda: [x * x]), x + 1], 1)

    plan = planned(joined, argument(dtype=BOOL))
    assert plan.written == set(plan.outputs)


@pytest.mark.parametrize("finish", [lambda y: tensor.concat([y, y], 1), lambda y: y])
def test_a_loop_writes_each_part_into_the_output(finish):
    plan = planned(lambda x: finish(scan(x)))
    assert plan.written == set(plan.outputs)


def test_a_loop_writes_its_result_transposed_for_the_next_loop():
    plan = planned(lambda x: scan(scan(x).mT))
    assert [type(statement) for statement in plan.statements] == [Repeat, Repeat]


def test_a_loop_reads_a_slice_where_it_is():
    plan = buffered.of_function(lambda x: scan(tensor.narrow(x, 1, 8, 32)), argument(16, 64))
    assert plan.written == set(plan.outputs)


def test_a_carried_value_that_does_not_change_is_not_copied_in_the_loop():
    def repeated(x):
        return loop(3, [x, -x], lambda trip, pair: ([pair[0], pair[0] + pair[1]], []))[0]

    (repeat,) = (step for step in planned(repeated).statements if isinstance(step, Repeat))
    assert len(repeat.body) == 1


def test_a_carried_value_that_does_not_change_shares_the_buffer_of_its_initial_value():
    def repeated(x):
        y = -x
        return y * loop(3, [x, y], lambda trip, pair: ([pair[0] + pair[1], pair[1]], []))[0][0]

    assert buffered.stored_bytes(planned(repeated).calls) == 4 * BYTES


@pytest.mark.parametrize(("axis", "copies"), [(0, 0), (1, 1)])
def test_a_routine_reads_a_contiguous_slice_where_it_is(axis, copies):
    def smallest(x):
        return apply(ops.Smallest(3), tensor.narrow(x, axis, 2, 8))

    statements = buffered.of_function(smallest, argument(16, 64, dtype=I32)).statements
    assert [type(statement) for statement in statements].index(RoutineCall) == copies


@pytest.mark.parametrize(
    ("width", "use", "row_stride"),
    [(250, lambda y: y, 256), (50, lambda y: y, 50), (250, lambda y: y.reshape((8, 500)), 250)],
    ids=["long", "short", "reshaped"],
)
def test_long_rows_start_on_cache_lines(width, use, row_stride):
    def read_twice(x):
        y = -x
        return [tensor.reduce("add", use(y), [0]), tensor.reduce("max", y, [0])]

    (nest,) = buffered.of_function(read_twice, argument(16, width)).calls[0].nests()
    assert stride(nest.stores[0].address, nest.axes[0]) == row_stride


def test_a_slice_that_is_an_output_is_copied_before_other_work():
    plan = planned(lambda x: [tensor.reduce("add", x, [0]), tensor.flip(x, 0)])
    assert plan.calls[0].stored == [plan.outputs[1]]
