"""A program written by hand, which uses every part of the interface with no compiler involved.

It adds the sum of `x` to a state that starts at 10, counts its runs in a second state, and gives:
`q` plus a weight, the positive elements of `x`, and the two states.
"""

import numpy as np

from nnkiln.backend.emit import Argument, Program
from nnkiln.backend.plan.plan import Region
from nnkiln.backend.plan.schedule import Step
from nnkiln.backend.plan.weights import Block
from nnkiln.frontends.builder import Declared, Result, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I8, I32, TensorType
from nnkiln.passes.options import CodeOptions
from nnkiln.targets import find

HOSTILE = 'x */ "quoted"\n??/ \u00e9 $hole net_run\\'

CODE = """
#include <math.h>
#include <string.h>

/* %s */
static int run_steps(const unsigned char *weights, unsigned char *arena, const float *in_x,
                     const int8_t *in_q, int8_t *out_q, float *out_kept, float *out_total,
                     size_t size_n, size_t *size_kept)
{
    float *total = (float *)arena;
    int32_t *runs = (int32_t *)(arena + 64);
    *size_kept = 0;
    for (size_t i = 0; i < size_n; i++) {
        if (in_x[i] > 1000) return NK_BAD_INDEX;
        if (in_x[i] > 0) out_kept[(*size_kept)++] = in_x[i];
        *total += in_x[i];
    }
    for (int i = 0; i < 2; i++) out_q[i] = (int8_t)(in_q[i] + weights[64 + i]);
    out_total[0] = *total;
    out_total[1] = (float)++*runs;
    return 0;
}
"""


def model(scale=0.5, longest=5):
    def compute(inputs, variables):
        x, q = inputs
        variables.declare("total", np.array([10], F32))
        variables.declare("runs", np.zeros((), I32))
        kept = tensor.narrow(x, 0, 0, tensor.nonzero(x > 0, "kept").shape[0])
        total = tensor.full((2,), 0, F32)
        return [Result("q", q, 0.25, 3), Result("kept", kept), Result("total", total)]

    declared = [Declared(HOSTILE, F32, ["n"]), Declared("q", I8, [2], scale, -1)]
    return build_model(declared, ModelOptions(dims={"n": (1, longest)}), compute)


def program(weights=bytes(range(1, 256)), layer="layer", **model_options):
    initial = Block(0, 4, lambda: np.array([10], F32))
    block = Block(64, len(weights), lambda: np.frombuffer(weights, np.uint8))
    vector = TensorType(I8, (2,))
    arguments = {
        "in_x": "const float *",
        "in_q": "const int8_t *",
        "out_q": "int8_t *",
        "out_kept": "float *",
        "out_total": "float *",
        "size_n": "size_t",
        "size_kept": "size_t *",
    }
    return Program(
        model=model(**model_options),
        target=find("generic"),
        code=CODE % layer,
        arguments=tuple(Argument(c_type, name) for name, c_type in arguments.items()),
        steps=(
            Step(
                "add", "add_i8", (layer,), (vector,), vector, (1, 2), (0, 1, 2, 3), (block,), 7, 68
            ),
        ),
        blocks=(initial, block),
        weights_bytes=64 + len(weights),
        arena_bytes=68,
        states=(Region(0, 4, initial), Region(64, 4, None)),
    )


THREADED_CODE = """
#include <string.h>

typedef struct { const float *x; float *y; } squares;

static void square(void *frame, int part)
{
    const squares *job = (const squares *)frame;
    job->y[part] = job->x[part] * job->x[part];
}

static int run_steps(const unsigned char *weights, unsigned char *arena, nk_threads *threads,
                     const float *in_x, float *out_y, size_t size_n)
{
    squares job = {in_x, out_y};
    (void)weights, (void)arena;
    nk_parallel_for(threads, square, &job, (int)size_n);
    return 0;
}
"""


def threaded_program():
    """Squares up to three numbers, each on a thread of its own."""
    squaring = build_model(
        [Declared("x", F32, ["n"])],
        ModelOptions(dims={"n": (1, 3)}),
        lambda inputs, _: [Result("y", inputs[0] * inputs[0])],
    )
    arguments = (
        Argument("const float *", "in_x"),
        Argument("float *", "out_y"),
        Argument("size_t", "size_n"),
    )
    return Program(
        model=squaring,
        target=find("generic"),
        options=CodeOptions(threads=3),
        code=THREADED_CODE,
        arguments=arguments,
    )
