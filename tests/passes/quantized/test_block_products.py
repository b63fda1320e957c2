"""Block-quantised weights stay packed, and their kernels give what the interpreter does."""

import numpy as np
import pytest
from backend import harness
from targets import emulated

from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F16, F32, I64, U8
from nnkiln.ir.values import constant, literal
from nnkiln.nn import blocks

FORMS = [  # bits, block, blocks in a row, columns, zero point, whether the data is rounded
    (4, 32, 3, 37, "shared", True),
    (4, 16, 2, 70, "own", True),
    (8, 32, 2, 33, "shared", True),
    (2, 64, 1, 19, "own", True),
    (4, 32, 3, 37, "shared", False),
    (8, 8, 5, 9, "own", False),
    (2, 16, 3, 5, "float", True),
    (4, 16, 2, 21, "table", False),
]


def matrix(bits, block, count, columns, zero_point="shared", seed=0):
    random = np.random.default_rng(seed)
    codes = random.integers(1 << bits, size=(columns, count * block), dtype=U8)
    scales = constant(random.normal(size=(columns, count)), F16 if bits == 4 else F32)
    zero_points = {
        "shared": [literal(1 << bits - 1, U8)],
        "own": [constant(random.integers(1 << bits, size=scales.shape), U8)],
        "float": [constant(random.random(scales.shape), F32)],
        "table": [literal(0, U8), constant(random.normal(size=16), F32)],
    }
    first, *table = zero_points[zero_point]
    return blocks.decoded(ops.Blocks(bits, block), codes, first, scales, *table)


def products(x):
    for *form, rounds_data in FORMS:
        w = matrix(*form)
        yield blocks.linear(tensor.narrow(x, 1, 0, w.shape[1] - 3), w, rounds_data)


def operations(program):
    return [step.operation for step in program.steps if step.operation.startswith("block")]


@pytest.mark.parametrize(
    ("target", "in_integers"), [("zen4", 4), ("avx2", 3), ("neon-dot", 4), ("generic", 0)]
)
def test_every_form_in_few_rows_and_in_many(target, in_integers):
    model = harness.model_of(lambda x: list(products(x)), (F32, ("n", 96)), dims={"n": (1, 13)})
    runs = [[np.random.default_rng(n).normal(size=(n, 96)).astype(F32)] for n in (1, 13)]
    runs[1][0][2, 5], runs[1][0][7, :32] = np.nan, 0
    program = harness.compiled(model, target)
    assert sorted(operations(program)) == (
        ["block_dot"] * in_integers + ["block_product"] * (len(FORMS) - in_integers)
    )
    execute = emulated.executed if target == "neon-dot" else harness.executed
    wanted = harness.interpreted(model, runs)
    assert harness.differences(execute(program, runs), wanted, 1e-5) == {}
    assert harness.differences(harness.interpreted(program.model, runs), wanted, 1e-5) == {}


def test_a_block_with_an_infinity_gives_nan():
    x = np.ones((2, 64), F32)
    x[1, 3] = np.inf
    model = harness.model_of(lambda x: [blocks.linear(x, matrix(4, 32, 2, 8), True)], x)
    ((y,),) = (found.values() for found in harness.executed(harness.compiled(model, "avx2"), [[x]]))
    assert np.isnan(y).all(1).tolist() == [False, True]


@pytest.mark.parametrize("target", ["zen4", "generic"])
def test_a_gather_reads_the_blocks_of_the_product_that_it_is_tied_to(target):
    def tied(indices):
        x = tensor.take(matrix(4, 32, 4, 300), indices, 0)
        return [x, blocks.linear(x, matrix(4, 32, 4, 300))]

    runs = [[np.array([0, 299, 31, 32, 288], I64)]]
    model = harness.model_of(tied, *runs[0])
    program = harness.compiled(model, target)
    assert program.weights_bytes < 1.1 * 300 * 4 * (16 + 2)
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs), 1e-5) == {}
