"""The estimate of a graph adds the time of its data to that of its kernels."""

from backend import harness
from backend.plan.planned import weights

from nnkiln import targets
from nnkiln.backend.plan.estimate import estimator
from nnkiln.ir import tensor
from nnkiln.ir.control import Part, loop
from nnkiln.ir.types import F32

AVX2 = targets.find("avx2")


def cycles(function, *shape):
    return estimator(AVX2)(harness.model_of(lambda x: [function(x)], (F32, shape)).graph)


def in_rows(function):
    def step(x, trip):
        return [], [Part(function(tensor.narrow(x, 0, trip, 1)), 0, trip, x.shape[0])]

    return lambda x: loop(x.shape[0], [], lambda trip, _: step(x, trip))[1][0]


def centered(x):
    for _ in range(3):
        x = x - tensor.reduce("add", x, [1], keep=True)
    return x


def test_data_beyond_the_cache_comes_at_the_speed_of_memory():
    at_that_speed = (1 + AVX2.machine.write_cost) * 4 * 2**20 / AVX2.machine.memory_bandwidth
    assert at_that_speed < cycles(lambda x: -x, 2**20) < 1.6 * at_that_speed
    assert cycles(lambda x: -x, 2**14) < at_that_speed / 2**6 * 0.6


def test_a_loop_keeps_its_own_data_in_the_cache():
    assert cycles(in_rows(centered), 512, 2048) < cycles(centered, 512, 2048) / 2


def test_a_loop_reads_large_weights_again_in_each_trip():
    w = weights(1024, 1024)
    once = w.type.max_bytes / AVX2.machine.memory_bandwidth
    assert (
        cycles(in_rows(lambda x: x @ w), 8, 1024) > 8 * once > 2 * cycles(lambda x: x @ w, 8, 1024)
    )
