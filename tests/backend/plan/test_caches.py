"""What a decoder's step costs: nothing is copied, repeated, or stored twice."""

import numpy as np
import pytest
from onnx import TensorProto
from runtime import decoders, models
from runtime.decoders import DEPTH, GROUPS, STATE, VOCABULARY, WIDTH, dims

from nnkiln.backend.plan.schedule import Conditional, Iteration, Launch
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program

PAST = 4095


def program_of(model, **options):
    options = Options.of(model, {"state": STATE, "target": "avx2"} | options)
    return compile_program(options.open(), options)


def for_one_token(actions):
    """The launches of a step with a cache. Its version of attention is the second of two."""
    for action in actions:
        if isinstance(action, Conditional):
            is_nested = any(isinstance(x, Conditional) for x in action.then)
            yield from for_one_token(action.then if is_nested else action.otherwise)
        elif isinstance(action, Iteration):
            yield from for_one_token(action.body)
        elif isinstance(action, Launch):
            yield action


def longest_write(program):
    """How many elements the largest store of any kernel of a one-token step can cover."""
    kernels = (x.function for x in for_one_token(program.schedules[0].actions))
    nests = (plan.tiling.nest for kernel in kernels for plan in kernel.nests)
    return max(np.prod([axis.bounds[1] + 1 for axis in nest.axes]) for nest in nests)


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (decoders.decoder, {}),
        (decoders.merged_decoder, {"frames": PAST}),
        (decoders.merged_decoder, {"frames": (1, PAST)}),
    ],
)
def test_a_step_writes_nothing_as_large_as_a_cache(model, more):
    program = program_of(model(), dims=dims(past=PAST) | more)
    assert longest_write(program) < GROUPS * PAST * DEPTH // 2


def test_a_float16_cache_grows_in_place():
    text = """(float16[n,8] x, float16[past,8] old) => (float16[1,8] y, float16[?,8] new) {
        new = Concat<axis=0>(old, x)  y = ReduceMax<axes=[0]>(new)
    }"""
    model = models.from_text(text)
    assert model.graph.input[1].type.tensor_type.elem_type == TensorProto.FLOAT16
    program = program_of(model, state={"old": "new"}, dims={"n": (1, 4), "past": (0, PAST)})
    assert longest_write(program) <= 4 * 8


@pytest.mark.parametrize("model", [decoders.decoder, decoders.merged_decoder])
@pytest.mark.parametrize("target", ["zen4", "avx2", "generic"])
def test_tied_embeddings_and_both_branches_are_stored_once(model, target):
    more = {"frames": 40} if model is decoders.merged_decoder else {}
    program = program_of(model(), dims=dims(64) | more, target=target)
    table = -(-VOCABULARY // 32) * 32 * WIDTH
    assert program.weights_bytes < 4 * (table + 3 * WIDTH * WIDTH) + 2000


@pytest.mark.parametrize("model", [decoders.decoder, decoders.merged_decoder])
def test_the_last_position_pays_for_no_others(model):
    more = {"frames": 5} if model is decoders.merged_decoder else {}
    program = program_of(model(), dims=dims() | more, last_position="logits")
    heads = [step.macs for step in program.steps if step.result.shape[-1:] == (VOCABULARY,)]
    assert set(heads) == {WIDTH * VOCABULARY}


def test_the_last_position_takes_no_more_memory():
    whole, last = (
        program_of(decoders.decoder(), dims=dims(512, PAST), last_position=names)
        for names in ((), "logits")
    )
    assert last.arena_bytes <= whole.arena_bytes


def test_threads_are_left_out_of_work_that_is_small_at_run_time():
    text = "(float[n,512] x) => (float[n,512] y, float[n,512] z) { y = Tanh(x)  z = MatMul(x, w) }"
    model = models.from_text(text, w=np.ones((512, 512), np.float32))
    program = program_of(model, state={}, dims={"n": (1, 512)}, threads=2)
    tanh, product = program.schedules[0].actions
    assert min(tanh.function.shares, product.function.shares) > 1
    assert (tanh.parallel_guard.bounds[0] < 0, product.parallel_guard) == (True, 0)
