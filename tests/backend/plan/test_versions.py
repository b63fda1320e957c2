"""A kernel with a dynamic size has a second version for small sizes, over the same weights."""

import numpy as np
import pytest
from backend import harness
from backend.plan.planned import product, weights

from nnkiln.ir.types import F32


def test_one_row_gets_a_wide_tile_and_no_second_copy_of_the_weights():
    kernel = product("n", 512, 64, dims={"n": (1, 512)})
    small, main = (nest.tiling for nest in kernel.nests)
    assert small.rows == 1 < main.rows
    assert small.panel == main.vectors < small.vectors
    assert sum(parameter.packing is not None for parameter in kernel.parameters) == 1
    assert small.cycles < 1.15 * product(1, 512, 64).nests[0].tiling.cycles


def test_sizes_that_are_always_large_need_one_version():
    assert len(product("n", 64, 96, dims={"n": (240, 512)}).nests) == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_both_versions_give_the_product(threads):
    model = harness.model_of(
        lambda x: [x @ weights(512, 60)], (F32, ("n", 512)), dims={"n": (0, 99)}
    )
    runs = [[np.random.default_rng(n).normal(size=(n, 512)).astype(F32)] for n in (*range(8), 99)]
    program = harness.compiled(model, "avx2", threads=threads)
    assert len(program.schedules[0].kernels[0].nests) == 2
    found = harness.executed(program, runs, harness.SANITIZED)
    assert harness.differences(found, harness.interpreted(model, runs)) == {}
