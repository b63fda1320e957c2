"""In a loop over bands, the busiest kernel prefetches the next band."""

from backend.plan.planned import planned

from nnkiln.ir.types import F32
from nnkiln.nn import activations


def distances(rows, target="avx2"):
    plan = planned(
        lambda x: [activations.softmax(x, -1)], (F32, (rows, 4096)), target=target, passes=True
    )
    nests = (nest for kernel in plan.schedules[0].kernels for nest in kernel.nests)
    return [distance for nest in nests for distance in nest.lookahead.values()]


def test_one_kernel_looks_a_band_ahead():
    assert distances(512) == [4096 * 4]


def test_not_where_the_data_is_cached_or_nothing_runs_side_by_side():
    assert distances(8) == distances(512, "cortex-m4") == []
