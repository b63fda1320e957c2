"""Updates run in place where nothing reads the old value, and give the same results where not."""

import random

import numpy as np
import pytest
from backend import harness
from backend.plan import buffered
from frontends.onnx.models import assert_close, parsed, reference
from frontends.tflite import control_cases
from frontends.tflite.nets import Net
from ir.graphs import argument
from quantization.support import imported

import nnkiln
from nnkiln.frontends.builder import Declared, Result, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor
from nnkiln.ir.control import branch, loop
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.types import F32, I64

ROWS, WIDTH = 1024, 256
ROW_BYTES, CACHE_BYTES = 4 * WIDTH, 4 * ROWS * WIDTH
FEW_ROWS = 8 * ROW_BYTES


def put(cache, row, at):
    return tensor.update_slice(cache, row, (at, 0))


def total(x):
    return tensor.reduce("add", x, [0], keep=True)


def with_state(function):
    """`function(row, at, cache)` gives any outputs, and then the next cache."""
    arguments = argument(1, WIDTH), argument(dtype=I64), argument(ROWS, WIDTH)
    return buffered.of_function(function, *arguments, states=1)


def read_afterwards(row, at, cache):
    new = put(cache, row, at)
    return [total(new), new]


def old_value_read_by_a_later_node(row, at, cache):
    new = put(cache, row, at)
    return [total(new), total(-cache), new]


def old_row_read_by_a_later_kernel(row, at, cache):
    new = put(cache, row, at)
    return [total(new) + tensor.take(cache, at, 0), new]


def in_a_loop(row, at, cache):
    return loop(5, [cache], lambda trip, carried: ([put(carried[0], row, trip)], []))[0]


def in_nested_loops(row, at, cache):
    return loop(3, [cache], lambda trip, carried: (in_a_loop(row, at, carried[0]), []))[0]


def old_value_read_after_a_loop(row, at, cache):
    (new,) = in_a_loop(row, at, cache)
    return [total(new), total(-cache), new]


IN_PLACE = {
    "slice": lambda row, at, cache: put(cache, row, at),
    "scatter": lambda row, at, cache: tensor.scatter(cache, at.reshape((1,)), row, "add"),
    "chain": lambda row, at, cache: put(put(put(cache, row, at), -row, 7), row, 9),
    "row to row": lambda row, at, cache: put(cache, tensor.narrow(cache, 0, 3, 1), at),
    "branch": lambda row, at, cache: branch(at > 0, lambda: [put(cache, row, at)], lambda: [cache]),
    "read afterwards": read_afterwards,
    "old value read later": old_value_read_by_a_later_node,
    "old row read later": old_row_read_by_a_later_kernel,
    "loop": in_a_loop,
    "old value read after a loop": old_value_read_after_a_loop,
    "nested loops": in_nested_loops,
}


def assert_in_place(plan, caches=1):
    assert buffered.stored_bytes(plan.calls) <= FEW_ROWS
    assert plan.memory().size <= caches * CACHE_BYTES + FEW_ROWS


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_row_is_written_into_a_state_without_a_copy(name):
    assert_in_place(with_state(IN_PLACE[name]))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.reshape((-1,))], ids=["whole", "flat"])
def test_a_state_that_is_also_an_output_is_copied_once(view):
    def shown(row, at, cache):
        new = put(cache, row, at)
        return [view(new), new]

    plan = with_state(shown)
    assert buffered.stored_bytes(plan.calls) == CACHE_BYTES + ROW_BYTES
    assert plan.memory().size == CACHE_BYTES


def test_a_state_that_another_takes_over_stays_where_it_is():
    """Merging the copies in the order in which they run would leave three, and a spare buffer."""
    plan = buffered.of_function(
        lambda old, new: [total(new), new, new], *[argument(ROWS, WIDTH) for _ in "ab"], states=2
    )
    assert buffered.stored_bytes(plan.calls) == CACHE_BYTES + ROW_BYTES
    assert plan.memory().size == 2 * CACHE_BYTES


def test_a_state_is_copied_if_one_kernel_reads_it_old_and_new():
    def difference(row, at, cache):
        new = put(cache, row, at)
        return [total(new - cache), new]

    assert with_state(difference).memory().size >= 2 * CACHE_BYTES


def test_a_state_is_replaced_in_place_by_an_elementwise_kernel():
    plan = with_state(lambda row, at, cache: cache + row)
    assert (len(plan.calls), plan.memory().size) == (1, CACHE_BYTES)


def test_an_intermediate_is_updated_in_the_output_that_it_becomes():
    plan = buffered.of_function(
        lambda x, row: put(-x, row, 3), argument(ROWS, 250), argument(1, 250)
    )
    assert buffered.stored_bytes(plan.calls) == 4 * 250 * (ROWS + 1)
    assert plan.memory().size == 0


def test_an_input_of_the_caller_is_never_written():
    plan = buffered.of_function(
        lambda x, row: total(put(x, row, 3)), argument(ROWS, WIDTH), argument(1, WIDTH)
    )
    assert plan.written.isdisjoint(plan.inputs)


def test_a_carried_value_of_dynamic_shape_is_updated_in_place():
    def filled(x, row):
        return total(in_a_loop(row, None, -x)[0])

    rows = Symbol("rows", 5, ROWS).size
    plan = buffered.of_function(filled, argument(rows, WIDTH), argument(1, WIDTH))
    assert buffered.stored_bytes(plan.calls) == CACHE_BYTES + 2 * ROW_BYTES


# What exporters write

SHAPE = f"1, 4, {ROWS}, {WIDTH // 4}"
WRITES = {
    "ScatterND": """
        heads = Constant <value = int64[1, 4, 1, 3] {0,0,0, 0,1,0, 0,2,0, 0,3,0}> ()
        last = Constant <value = int64[3] {0, 0, 1}> ()
        step = Mul(at, last)
        indices = Add(heads, step)
        present = ScatterND(past, indices, row)""",
    "ScatterND at constants": """
        indices = Constant <value = int64[1, 4, 1, 3] {0,0,1, 0,1,1, 0,2,1, 0,3,1}> ()
        present = ScatterND(past, indices, row)""",
    "ScatterElements": """
        shape = Shape(row)
        indices = Expand(at, shape)
        present = ScatterElements <axis = 2> (past, indices, row)""",
    "TensorScatter": "present = TensorScatter(past, row, at)",
    "Concat": """
        end = Constant <value_ints = [9999]> ()
        head = Slice(past, zero, one, two)
        tail = Slice(past, two, end, two)
        present = Concat <axis = 2> (head, row, tail)""",
}


def attending(write):
    """Writes a row into a cache, and attends to the part of the cache that is filled so far."""
    text = f"""g (float[1, 4, 1, {WIDTH // 4}] row, int64[1] at, float[{SHAPE}] past)
        => (float[1, 4, 1, {WIDTH // 4}] y, float[{SHAPE}] present)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        {write}
        length = Add(at, one)
        filled = Slice(present, zero, length, two)
        keys = Transpose <perm = [0, 1, 3, 2]> (filled)
        scores = MatMul(row, keys)
        weights = Softmax(scores)
        y = MatMul(weights, filled)
    }}"""
    return parsed(text, 24)


@pytest.mark.parametrize("name", WRITES)
def test_attention_reads_an_onnx_cache_where_it_is_updated(name):
    plan = buffered.of_model(imported(attending(WRITES[name]), state={"past": "present"}))
    scores_bytes = 4 * 4 * ROWS
    assert buffered.stored_bytes(plan.calls) <= 3 * scores_bytes + FEW_ROWS
    assert plan.memory().size <= CACHE_BYTES + 2 * scores_bytes + FEW_ROWS


@pytest.mark.parametrize("name", ["ScatterND", "Concat"])
def test_an_onnx_cache_agrees_with_onnxruntime(name):
    model, rng = attending(WRITES[name]), np.random.default_rng(0)
    runner = nnkiln.compile(model, state={"past": "present"})
    past = np.zeros((1, 4, ROWS, WIDTH // 4), F32)
    for at in (0, 1, 2, ROWS - 1, 1):
        feeds = {"row": rng.normal(0, 0.3, past[:, :, :1].shape).astype(F32), "at": np.array([at])}
        wanted = reference(model, feeds | {"past": past})
        assert_close(runner.run(feeds)["y"], wanted["y"])
        past = wanted["present"]


@pytest.mark.parametrize("append", [control_cases.append_by_slices, control_cases.append_by_update])
def test_a_tflite_loop_appends_to_its_list_in_place(append, tmp_path):
    def fill(net):
        control_cases.over_a_sequence(net, append, net.constant(control_cases.STEPS))

    plan = buffered.of_model(imported(Net.of(fill, "list").save(tmp_path)))
    (repeat,) = (step for step in plan.statements if hasattr(step, "body"))
    sizes = [buffered.stored_bytes([call]) for call in plan._replace(statements=[repeat]).calls]
    assert max(sizes) == 4 * control_cases.WIDTH


# Random programs, in which every value may be read again, updated again or returned


def random_step(rng, pool, row, at, depth):
    """A new tensor, made from those in the pool."""
    a, b = (rng.choice(pool[-3:] if rng.random() < 0.7 else pool) for _ in range(2))

    def nested(*more):
        inner = [*pool, *more]
        for _ in range(rng.randrange(3)):
            inner.append(random_step(rng, inner, row, at, depth + 1))
        return [inner[-1], rng.choice(inner[-3:])]

    match rng.randrange(10 if depth < 2 else 8):
        case 0 | 1:
            return put(a, row + len(pool), rng.choice([at, 0, 7]))
        case 2:
            return put(a, tensor.narrow(b, 0, rng.randrange(4), rng.choice([1, 4])), 2)
        case 3:
            return tensor.scatter(a, at.reshape((1,)), total(b) / 8, "add")
        case 4:
            return a - b / 2
        case 5:
            return a + tensor.take(b, at, 0)
        case 6:
            return rng.choice([tensor.flip(a, 0), a.mT, tensor.cumulate("max", a, 1)])
        case 7:
            return tensor.concat([tensor.narrow(a, 0, 0, 3), row, tensor.narrow(b, 0, 4, 4)], 0)
        case 8:
            results = branch(at > rng.randrange(8), nested, nested)
        case _:
            results = loop(3, [a, b], lambda trip, carried: (nested(*carried), []))[0]
    pool.append(results[0])
    return results[1]


def random_programs(seeds):
    def compute(inputs, variables):
        (x, row, at), results = inputs, []
        for seed in seeds:
            rng = random.Random(seed)
            states = [variables.declare(f"{seed}{n}", np.eye(8, dtype=F32)) for n in "ab"]
            pool = [x, *states]
            for _ in range(rng.randrange(2, 7)):
                pool.append(random_step(rng, pool, row, at, 0))
            for state in states:
                variables.assign(state, rng.choice(pool[-4:]))
            shown = [rng.choice(pool), *(total(rng.choice(pool)) for _ in range(rng.randrange(2)))]
            results += (Result(f"seed {seed}, {n}", value) for n, value in enumerate(shown))
        return results

    inputs = Declared("x", F32, (8, 8)), Declared("row", F32, (1, 8)), Declared("at", I64, ())
    return build_model(inputs, ModelOptions(), compute)


def faults_of_random_programs(seeds, target="generic"):
    model, rng = random_programs(seeds), np.random.default_rng(0)
    runs = [
        [*(rng.normal(size=(rows, 8)).astype(F32) for rows in (8, 1)), np.array(at)]
        for at in (5, 0, 7, 2)
    ]
    found = harness.executed(harness.compiled(model, target), runs, ("gcc", "-O0", *harness.C99))
    return harness.differences(found, harness.interpreted(model, runs))


def test_random_updates_agree_with_the_interpreter():
    assert faults_of_random_programs(range(60)) == {}
