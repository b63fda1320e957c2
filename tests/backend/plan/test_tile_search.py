"""The register tiles that the search picks, and what the cost model expects of them."""

import numpy as np
import pytest
from backend.plan.planned import convolution, only_kernel, planned, product, tanh, weights

from nnkiln.ir import tensor
from nnkiln.ir.elements import extent
from nnkiln.ir.types import F32, I8, I16, U8


def tiling(kernel):
    (nest,) = kernel.nests
    return nest.tiling


@pytest.mark.parametrize(
    ("target", "lanes", "registers"), [("avx2", 8, 16), ("avx512", 16, 32), ("neon", 4, 32)]
)
def test_a_matrix_product_fills_the_registers_with_an_outer_product(target, lanes, registers):
    found = tiling(product(120, 256, 192, target=target))
    assert (found.vector.lanes, extent(found.along), extent(found.across)) == (lanes, 192, 120)
    assert min(found.rows, found.vectors) > 1
    assert registers // 2 < found.rows * found.vectors < registers - found.vectors


def test_a_large_product_is_expected_to_run_near_the_peak():
    at_peak = 120 * 256 * 192 / 8 / 2
    assert at_peak < tiling(product(120, 256, 192)).cycles < 1.25 * at_peak


def test_a_matrix_vector_product_takes_a_long_row_of_accumulators():
    found = tiling(product(1, 256, 192))
    assert (found.rows, found.vector.lanes) == (1, 8)
    assert found.vectors >= 6


def test_a_small_tile_splits_its_sums_unless_instructions_run_one_by_one():
    assert tiling(product(1, 256, 16)).ways > 1
    assert tiling(product(1, 256, 2, target="cortex-m4")).ways == 1


def test_four_columns_take_the_narrow_vector():
    assert tiling(product(96, 3, 4)).vector.lanes == 4


def test_the_sum_of_a_row_has_its_lanes_along_the_reduction():
    found = tiling(only_kernel(lambda x: [tensor.reduce("add", x, [1])], (F32, (3, 1000))))
    assert found.is_horizontal
    assert found.vector.lanes == 8


def test_a_depthwise_filter_slides_its_window():
    found = tiling(convolution(34, 32, 32, groups=32))
    assert (found.slides, extent(found.along)) == (1, 32)
    assert found.rows > 3


def test_a_tile_runs_on_from_one_short_row_of_an_image_to_the_next():
    assert extent(tiling(convolution(9, 64, 64)).across) == 7 * 7


def test_rows_that_would_share_cache_sets_keep_the_tile_low():
    heights = [tiling(product(112, depth, 16, target="avx512")).rows for depth in (500, 512)]
    assert heights[1] <= 7 < heights[0]


@pytest.mark.parametrize(
    ("target", "types", "depth"),
    [
        ("avx2", (I16, I8), 2),
        ("avx512-vnni", (U8, I8), 4),
        ("neon-dot", (I8, I8), 4),
    ],
)
def test_integers_use_the_dot_product_instruction_if_the_depth_allows(target, types, depth):
    assert tiling(product(8, 64, 32, types=types, target=target)).dot.depth == depth
    assert tiling(product(8, 63, 32, types=types, target=target)).dot is None


def test_an_elementwise_kernel_is_vectorised_along_its_contiguous_axis():
    found = tiling(only_kernel(lambda x: [x * weights(40, 1)], (F32, (40, 24))))
    assert (extent(found.along), found.vector.lanes) == (24, 8)


def test_no_tile_needs_more_registers_than_there_are():
    for rows, depth, columns in np.random.default_rng(0).integers(2, 70, (12, 3)).tolist():
        found = tiling(product(rows, depth, columns))
        assert found.rows * found.vectors * found.ways < found.vector.registers


def test_a_long_epilogue_is_written_once_for_all_rows_of_a_long_reduction():
    def loops(rows, depth, then):
        found = tiling(product(rows, depth, 48, then))
        return (found.rows, found.vectors) in found.looped_epilogues

    assert loops(120, 1024, tanh)
    assert not loops(12000, 8, tanh)
    assert not loops(120, 1024, lambda y: y + 1)


def test_a_kernel_that_runs_briefly_gets_a_smaller_tile():
    brief, long = (tiling(product(rows, 4, 64, tanh, target="avx512")) for rows in (30, 30000))
    assert brief.rows * brief.vectors < long.rows * long.vectors


@pytest.mark.parametrize(("target", "keeps_loops"), [("cortex-m4", True), ("generic", False)])
def test_only_small_code_keeps_its_elementwise_loops(target, keeps_loops):
    (nest,) = only_kernel(lambda x: [-x], (F32, (9,)), target=target).nests
    assert nest.keeps_loops == keeps_loops


def test_winograds_inner_product_has_tiles_of_one_vector():
    found = planned(
        lambda x: [x @ weights(384, 384)], (F32, (128, 384)), target="zen4", passes=True
    )
    kernel = next(x for x in found.schedules[0].kernels if x.name.startswith("paired_product"))
    assert tiling(kernel).vectors == 1


@pytest.mark.parametrize(("shape", "rows"), [((64, 100), 4), ((3, 100), 3), ((2, 100), 2)])
def test_a_transpose_has_a_tile_of_the_rows_that_are_neighbours_in_memory(shape, rows):
    found = tiling(only_kernel(lambda x: [x.mT], (F32, shape)))
    assert (found.rows, found.vector.lanes) == (rows, 8)
