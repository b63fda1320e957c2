"""Threads take shares of steps and of loops as they come to them. That may change no bit."""

import re

import numpy as np
import pytest
from backend import harness
from passes import cases

from nnkiln import targets
from nnkiln.backend.emit import emit
from nnkiln.backend.plan.plan import plan
from nnkiln.driver import pipeline
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I64
from nnkiln.ir.values import constant
from nnkiln.nn import activations, windows
from nnkiln.passes.options import CodeOptions
from nnkiln.passes.tiling.tile_and_fuse import in_bands

TARGET = targets.find("avx2").with_machine(cache_bytes=2**17, spare_adders=True)


def network(x):
    """No band divides its 37 by 31 pixels, so the last ones overlap."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return constant(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])), F32)

    def conv(x, w, stride=1, groups=1):
        return windows.conv(x, w, (stride, stride), (1, 1), [(1, 1)] * 2, groups)

    x = x + activations.relu(conv(x, weights(3, 3, 32, 32)))
    x = conv(conv(x, weights(3, 3, 1, 32), groups=32), weights(3, 3, 32, 128), stride=2)
    rows = x.reshape((-1, 128))
    heads = (rows @ weights(128, 128)).reshape((-1, 4, 32)).transpose((1, 0, 2))
    return [activations.softmax(heads @ heads.mT, -1) @ heads]


def test_shares_race_for_nothing_and_give_the_bits_of_one_thread():
    runs = [[x] for x in np.random.default_rng(1).normal(size=(3, 1, 37, 31, 32)).astype(F32)]
    model = harness.model_of(network, *runs[0])
    optimized = pipeline.optimized(model, TARGET)
    alone, shared = (
        emit(plan(lambda _: optimized, TARGET, CodeOptions(threads=threads))) for threads in (1, 3)
    )
    assert "share = nk_next_share" in shared.code
    assert re.search(r"for \(ptrdiff_t t\d+ = share", shared.code), "no loop is shared"

    expected = harness.executed(alone, runs, ("gcc", "-O1"))
    assert harness.differences(expected, harness.interpreted(model, runs), 1e-5) == {}
    assert (
        harness.differences(harness.executed(shared, runs, harness.RACE_CHECKED), expected, 0) == {}
    )


def test_the_passes_do_not_depend_on_the_number_of_threads():
    """Other bands would sum in another order. The tensor in between is 1.5 times the cache."""

    def layers(x):
        for channels in (48, 8):
            w = cases.weights(3, 3, x.shape[-1], channels)
            x = cases.conv(cases.framed(x), w)
        return [x]

    model = harness.model_of(layers, (F32, (1, 64, 64, 8)))
    one, two = (harness.compiled(model, "avx2", threads=count).steps for count in (1, 2))
    assert [(x.operation, x.result) for x in one] == [(x.operation, x.result) for x in two]


@pytest.mark.parametrize(
    ("most", "is_measured", "shares_trips"),
    [(4000, True, True), (400, True, False), (4000, False, False)],
)
def test_trips_over_large_weights_are_shared_if_even_a_short_run_has_several(
    most, is_measured, shares_trips
):
    def bands(x, count):
        x = tensor.narrow(x, 0, 0, tensor.measure(count, "frames", 0, most)) if is_measured else x
        y = x @ cases.weights(256, 256)
        return [in_bands(y, [y], [(0, 24)])]

    rows = (F32, (most if is_measured else "rows", 256))
    model = harness.model_of(
        bands, rows, (I64, ()), dims={} if is_measured else {"rows": (1, most)}
    )
    code = emit(plan(lambda _: model, TARGET, CodeOptions(threads=2))).code
    assert bool(re.search(r"for \(ptrdiff_t t\d+ = share", code)) == shares_trips
