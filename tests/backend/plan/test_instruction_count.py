"""The tiles of microcontrollers, which are chosen by counts of instructions."""

import numpy as np
import pytest
from backend.plan.planned import only_kernel, product

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.lower_tile import lower_kernel
from nnkiln.ir import ops
from nnkiln.ir.types import I8, I16, I32
from nnkiln.ir.values import apply, constant


def tiling(kernel):
    (nest,) = kernel.nests
    return nest.tiling


def convolution(target, image, filters, groups=1, data=I8):
    w = np.random.default_rng(0).integers(-127, 128, filters)
    conv = ops.Conv((1, 1), (1, 1), groups, I32)
    bias = constant(np.arange(filters[-1]), I32)
    layer = lambda x: [apply(conv, x, constant(w, I8)) + bias]  # noqa: E731
    return tiling(only_kernel(layer, (data, (1, *image)), target=target))


@pytest.mark.parametrize(("data", "rows", "tile"), [(I16, 96, (4, 2)), (I8, 96, (2, 2))])
def test_a_product_fills_the_core_registers(data, rows, tile):
    found = tiling(product(rows, 64, 32, types=(data, I8), target="cortex-m4"))
    assert (found.rows, found.vectors, found.dot.data) == (*tile, data)


def test_one_row_shares_its_data_among_many_columns():
    assert tiling(product(1, 640, 126, types=(I8, I8), target="cortex-m4")).vectors >= 6


def test_rows_that_one_pointer_cannot_reach_keep_the_tile_low():
    near, far = (
        product(96, depth, 32, types=(I16, I8), target="cortex-m4") for depth in (64, 4096)
    )
    assert tiling(far).rows < tiling(near).rows


@pytest.mark.parametrize(("target", "depth"), [("cortex-m4", 4), ("cortex-m55", 16)])
def test_any_depth_takes_the_dot_product(target, depth):
    assert tiling(product(8, 63, 32, types=(I8, I8), target=target)).dot.depth == depth


def test_only_a_kernel_that_runs_long_is_unrolled():
    def steps(rows):
        found = tiling(product(rows, 256, 2, types=(I16, I8), target="cortex-m4"))
        return found.unrollings[found.rows, found.vectors].steps

    assert steps(4) <= 2
    assert steps(40_000) >= 8


def test_a_depthwise_filter_takes_its_taps_in_pairs_from_its_bias_on():
    found = convolution("cortex-m4", (26, 26, 32), (3, 3, 1, 32), groups=32)
    assert found.gathered in found.nest.reduction_axes
    assert found.slides
    assert found.starts_at_bias


@pytest.mark.parametrize(("channels", "is_gathered"), [(1, True), (16, False)])
def test_helium_takes_short_rows_of_a_window_together(channels, is_gathered):
    found = convolution("cortex-m55", (26, 26, channels), (10, 4, channels, 32))
    assert found.dot.scalar_sums
    assert (found.gathered is not None) == is_gathered


def lowered(*arguments, **choices):
    return list(nodes.walk(lower_kernel(product(*arguments, target="cortex-m4", **choices))))


@pytest.mark.parametrize(("depth", "is_hidden"), [(8, True), (512, False)])
def test_a_tile_with_no_loop_loads_its_weights_itself(depth, is_hidden):
    helpers = [
        x for x in lowered(4000, depth, 8, types=(I16, I8)) if isinstance(x, nodes.Intrinsic)
    ]
    assert any(x.name == "nk_anchor" for x in helpers) == is_hidden


@pytest.mark.parametrize(("window", "reloads"), [(3, True), (1, False)])
def test_overlapping_windows_keep_no_data_for_later_steps(window, reloads):
    found = convolution("cortex-m4", (130, 130, 4), (window, window, 4, 8), data=I16)
    assert found.unrollings[found.rows, found.vectors].reloads_data == reloads


def test_overlapping_windows_load_at_constant_offsets_from_one_pointer():
    conv, w = ops.Conv((1,), (1,), 1, I32), constant(np.ones((15, 6, 32), I8))
    kernel = only_kernel(lambda x: [apply(conv, x, w)], (I16, (1, 68, 6)), target="cortex-m4")
    named = (x for x in nodes.walk(lower_kernel(kernel)) if isinstance(x, nodes.Let))
    assert any(x.var.name.startswith("step") for x in named)


@pytest.mark.parametrize(("channels", "helper"), [(8, "max_of_i8"), (6, None)])
def test_a_max_pool_compares_four_bytes_at_once(channels, helper):
    pool, image = ops.Pool((2, 2), (1, 1), "max", (2, 2)), (I8, (1, 8, 8, channels))
    kernel = only_kernel(lambda x: [apply(pool, x)], image, target="cortex-m4")
    assert tiling(kernel).bytewise == helper


def test_a_loop_of_two_trips_gets_no_pragma_that_makes_gcc_peel_it():
    loops = [x for x in lowered(8, 512, 64, types=(I16, I8)) if isinstance(x, nodes.For)]
    assert [x.unroll for x in loops[:2]] == [nodes.Unroll.NEVER, nodes.Unroll.NEVER_OF_TWO]


@pytest.mark.parametrize("side", [7, 34])
def test_the_cortex_m0_has_tiles_of_one_row_whose_addresses_need_no_division(side):
    found = convolution("cortex-m0", (side, side, 16), (3, 3, 16, 16))
    assert (found.rows, found.vectors, len(found.nest.axes)) == (1, 4, 3)


def test_helium_multiplies_floats_by_a_core_register_and_so_has_room_for_six_sums():
    kernel = product(96, 64, 32, target="cortex-m55")
    assert (tiling(kernel).rows, tiling(kernel).vectors) == (3, 2)
    assert any(getattr(x, "name", "") == "fma_n" for x in nodes.walk(lower_kernel(kernel)))
