"""Buffers share the arena where their live ranges allow, and only there."""

from functools import reduce
from itertools import pairwise

from backend.plan import buffered
from ir.graphs import argument
from passes.cases import weights

from nnkiln.backend.plan.statements import Repeat
from nnkiln.ir import tensor
from nnkiln.ir.control import Part, loop

BYTES = 4 * 16 * 16


def planned(function):
    return buffered.of_function(function, argument(16, 16))


def layers(x, *widths):
    return reduce(lambda y, width: y @ weights(y.shape[1], width), widths, x)


def test_a_chain_needs_two_buffers_however_long_it_is():
    assert planned(lambda x: layers(x, *[16] * 9)).memory().size == 2 * BYTES


def test_the_largest_buffers_are_placed_first():
    """In the order of the layers, the third buffer would not fit where the first one was."""
    assert planned(lambda x: layers(x, 16, 16, 64, 1)).memory().size == 5 * BYTES


def test_a_result_overwrites_the_operand_that_it_is_the_last_to_read():
    def centered(x):
        y = layers(x, 16)
        return layers(y - tensor.reduce("max", y), 2)

    assert planned(centered).memory().size == BYTES + buffered.ALIGNMENT


def test_a_result_does_not_overwrite_an_operand_that_it_reads_elsewhere():
    def symmetric(x):
        y = layers(x, 16)
        return layers(y + y.mT, 2)

    assert planned(symmetric).memory().size == 2 * BYTES


def test_offsets_are_aligned_and_live_buffers_are_disjoint():
    memory = planned(lambda x: layers(layers(x, 3, 5).mT, 7, 9).mT @ layers(x, 5).mT).memory()
    assert all(offset % buffered.ALIGNMENT == 0 for offset in memory.offsets.values())
    for spans in memory.occupied.values():
        assert all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))


def test_states_come_first_and_are_never_reused():
    plan = buffered.of_function(
        lambda x, state: [layers(x + state, 16, 16), -x],
        *[argument(16, 16) for _ in "xs"],
        states=1,
    )
    memory = plan.memory()
    assert memory.offsets[plan.states[0]] == 0
    assert min(start for spans in memory.occupied.values() for start, _ in spans) == BYTES


def test_an_input_gives_up_its_place_after_its_last_reader():
    plan = planned(lambda x: layers(x, 16, 16, 1))
    assert plan.memory(inputs=dict.fromkeys(plan.inputs)).size == plan.memory().size == 2 * BYTES


def test_an_input_keeps_the_place_that_another_variant_gave_it():
    plan = planned(lambda x: layers(x, 16, 1))
    memory = plan.memory(inputs={plan.inputs[0]: BYTES // 2})
    assert (memory.offsets[plan.inputs[0]], memory.size) == (BYTES // 2, 2.5 * BYTES)


def test_no_result_is_written_through_an_input():
    plan = planned(lambda x: layers(x - tensor.reduce("max", x), 16) + layers(-x, 16).mT)
    plan.memory(inputs=dict.fromkeys(plan.inputs))
    assert plan.inputs[0] not in plan.written


def banded(x):
    """A loop whose first kernel reads a buffer from outside, and whose later ones need two more."""
    y = layers(x, 16)
    return loop(4, [], lambda trip, _: ([], [Part(layers(y, 16, 16, 16), 0, 16 * trip, 64)]))[1]


def test_what_a_loop_reads_stays_live_through_all_of_it():
    assert planned(banded).memory().size == 3 * BYTES


def test_each_thread_has_its_own_buffers_in_a_parallel_loop():
    plan = planned(banded)
    (repeat,) = (step for step in plan.statements if isinstance(step, Repeat))
    memory = plan.memory({repeat: 3})
    assert list(memory.private.values()) == [BYTES, BYTES]
    assert memory.size == (1 + 2 * 3) * BYTES
