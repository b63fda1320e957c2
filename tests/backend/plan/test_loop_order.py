"""Cache blocking, prefetching, and the loop that threads split."""

from backend.plan.planned import convolution, only_kernel, planned, product, weights

from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import substitute, symbols_in
from nnkiln.ir.types import F32

CACHE_BYTES = 512 * 1024


def extents(kernel):
    return [extent(loop.axis) for loop in kernel.nests[0].order.loops]


def split_axis(kernel):
    (loop,) = (loop for loop in kernel.nests[0].order.loops if loop.shares > 1)
    assert loop.shares == kernel.shares
    return extent(loop.axis)


def test_small_weights_need_no_blocking_and_no_prefetch():
    kernel = product(60, 32, 48)
    assert extents(kernel) == [60, 48]
    assert kernel.nests[0].order.prefetch is None
    assert not kernel.nests[0].order.warmed


def test_all_rows_pass_over_one_group_of_large_weights_before_the_next():
    kernel = product(1200, 512, 768)
    assert extents(kernel) == [768, 1200, 768]
    assert CACHE_BYTES // 16 < kernel.nests[0].order.loops[0].width * 512 * 4 <= CACHE_BYTES // 4
    assert kernel.nests[0].order.prefetch is None, "these weights are reused too often"


def test_the_next_group_is_prefetched_during_the_passes_over_this_one():
    (nest,) = product(24, 512, 768).nests
    prefetch, tiling = nest.order.prefetch, nest.tiling
    assert prefetch.distance == nest.order.loops[0].width * 512 * 4
    passes, bytes_a_step = -(-24 // tiling.rows), tiling.vectors * 8 * 4
    assert bytes_a_step <= prefetch.step * passes < bytes_a_step + passes


def test_a_result_too_large_for_the_cache_is_prefetched_before_each_tile():
    (nest,) = product(4000, 32, 48).nests
    assert nest.order.warmed == list(nest.tiling.nest.stores)


def test_a_transpose_uses_up_each_cache_line_before_it_moves_on():
    (nest,) = only_kernel(lambda x: [x.transpose((1, 0))], (F32, (64, 96))).nests
    assert [loop.width for loop in nest.order.loops] == [8, 1]


def test_a_transposed_result_is_written_a_few_planes_at_a_time():
    (nest,) = product(400, 16, 96, lambda y: y.mT).nests
    assert nest.order.loops[0].width == nest.tiling.vectors * 8 < 96


def test_little_work_stays_on_one_thread():
    assert product(4, 16, 16, threads=2).shares == 1


def test_threads_split_the_data_if_the_weights_are_small():
    assert split_axis(product(1200, 512, 768, threads=2)) == 1200
    assert convolution(42, 32, 32, threads=2).shares > 2, "there have to be shares to steal"


def test_threads_split_large_weights_and_each_prefetches_its_own():
    kernel = product(24, 512, 768, threads=2)
    order = kernel.nests[0].order
    assert split_axis(kernel) == 768
    assert order.prefetch.trip_bytes == order.loops[0].width * 512 * 4


def test_a_short_kernel_is_split_only_if_its_operand_is_spread_over_the_cores():
    def last_shares(function):
        return planned(function, (F32, (96, 64)), threads=2).schedules[0].kernels[-1].shares

    assert last_shares(lambda x: [x @ weights(64, 8)]) == 1
    assert last_shares(lambda x: [x @ weights(64, 64) @ weights(64, 8)]) == 2


def test_with_fewer_rows_at_run_time_the_prefetching_moves_faster():
    nest = product("n", 512, 768, dims={"n": (1, 96)}).nests[-1]
    bytes_a_step = nest.tiling.vectors * nest.tiling.vector.lanes * 4
    step = nest.order.prefetch.step
    few, many = (substitute(step, dict.fromkeys(symbols_in(step), n)) for n in (1, 96))
    assert many < few == bytes_a_step
