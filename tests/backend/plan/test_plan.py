"""Kernels, their weights and their names, and the digest from which the model hash is made."""

import numpy as np
import pytest
from backend.plan.planned import only_kernel, planned, product, tanh, weights

from nnkiln.backend.plan.schedule import Iteration, launches
from nnkiln.backend.plan.summary import short_layer
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Part, loop
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, I64
from nnkiln.ir.values import apply, constant

X = (F32, (6, 16))


def test_weights_are_packed_in_panels_as_wide_as_the_tile():
    w = np.arange(5 * 20, dtype=F32).reshape(5, 20)
    found = planned(lambda x: [x @ constant(w)], (F32, (60, 5)))
    (kernel,), (block,) = found.schedules[0].kernels, found.blocks
    tiling = kernel.nests[0].tiling
    lanes, width = tiling.vector.lanes, tiling.vectors * tiling.vector.lanes
    padded = np.pad(w, ((0, 0), (0, -20 % lanes)))
    panels = [padded[:, at : at + width].ravel() for at in range(0, 20, width)]
    assert kernel.parameters[1].packing.panel == width
    assert block.data().tolist() == np.concatenate(panels).tolist()


def test_equal_layers_share_a_kernel_and_tied_weights_a_block():
    tied = weights(16, 16)
    found = planned(lambda x: [x @ tied @ weights(16, 16, seed=1) @ tied], X)
    assert (len(found.steps), len(found.schedules[0].kernels), len(found.blocks)) == (3, 1, 2)


def test_equal_layers_on_different_slices_share_a_kernel():
    found = planned(lambda x: [-tensor.narrow(x, 0, start, 2) for start in (1, 4)], X)
    assert (len(found.steps), len(found.schedules[0].kernels)) == (2, 1)


def test_constants_of_one_array_share_a_block():
    data = weights(16, 16).op.data
    found = planned(lambda x: [x @ apply(ops.Constant(data)) @ apply(ops.Constant(data))], X)
    assert len(found.blocks) == 1


def test_axes_that_are_contiguous_together_become_one_loop():
    kernel = only_kernel(lambda x: [x + 1], (F32, (3, 5, 7)))
    assert len(kernel.nests[0].tiling.nest.axes) == 1


def test_an_axis_is_split_where_that_removes_a_division():
    kernel = only_kernel(lambda x: [x.transpose((1, 0)).reshape((-1,)) + 1], X)
    assert "/" not in kernel.signature


def test_threads_run_whole_trips_of_an_independent_loop():
    def rows(x):
        def trip(at, _):
            part = tensor.narrow(x, 0, at * 8, 8) @ weights(64, 64)
            return [], [Part(part, 0, at * 8, 128)]

        return loop(16, [], trip)[1]

    (schedule,) = planned(rows, (F32, (128, 64)), threads=2).schedules
    (iteration,) = (action for action in schedule.actions if isinstance(action, Iteration))
    assert iteration.shares > 2
    assert [kernel.shares for kernel in schedule.kernels] == [1]


def test_of_two_nested_loops_threads_run_the_one_with_more_trips():
    def in_parts(x, count, each):
        length, rows = x.shape[0], x.shape[0] // count

        def trip(at, _):
            return [], [Part(each(tensor.narrow(x, 0, at * rows, rows)), 0, at * rows, length)]

        return loop(count, [], trip)[1][0]

    def layer(x):
        return [in_parts(x, 2, lambda half: in_parts(half, 16, lambda y: y @ weights(64, 64)))]

    (outer,) = planned(layer, (F32, (1024, 64)), threads=2).schedules[0].actions
    assert [outer.shares, *(inner.shares for inner in outer.body)] == [1, 16]


def test_parameters_are_named_for_their_roles():
    def layer(x, skipped):
        return [(x @ weights(16, 8)).astype(F32) * weights(6, 1) + weights(8) + skipped]

    kernel = only_kernel(layer, X, (F32, (6, 8)))
    assert [x.name for x in kernel.parameters] == ["x", "residual", "w", "scale", "bias", "y"]


def test_a_lookup_names_its_table_and_its_indices():
    found = planned(lambda at: [apply(ops.Gather(0), weights(9, 4), at)], (I64, (3,)))
    names = [x.name for x in found.schedules[0].kernels[-1].parameters]
    assert names == ["indices", "table", "y"]


def test_a_kernel_is_described_in_the_users_terms():
    def layer(x):
        with origin("block/depthwise;block/bias"):
            y = apply(ops.Conv((1, 1), (1, 1), 8), x, weights(3, 3, 1, 8))
            return [tensor.maximum(y + weights(8), 0)]

    (call,) = launches(planned(layer, (F32, (1, 7, 6, 8))).schedules[0].actions)
    assert call.layer == "block/depthwise"
    assert call.description == "3x3 depthwise conv + bias + relu, f32[5,4,8]"


def test_a_long_layer_name_keeps_its_end():
    assert short_layer((), ["encoder/" * 20 + "query"]) == "..." + "encoder/" * 4 + "query"


def digest(limit=6.0, seed=0, name="layer", order=(0, 1), **choices):
    def layer(a, b):
        with origin(name):
            first, second = ((a, b)[at] for at in order)
            return [tensor.minimum((first - second) @ weights(16, 24, seed=seed), limit)]

    return planned(layer, X, X, **choices).digest


def test_the_digest_ignores_names_weights_and_instrumentation():
    assert digest() == digest(seed=1) == digest(name="other") == digest(interruptible=True)


@pytest.mark.parametrize("change", [{"limit": 6.000001}, {"order": (1, 0)}, {"target": "generic"}])
def test_the_digest_covers_literals_wiring_and_layouts(change):
    assert digest(**change) != digest()


def test_a_dynamic_size_is_a_parameter_of_the_kernel():
    assert len(product("n", 16, 8, dims={"n": (1, 64)}).sizes) == 1


def test_a_long_program_gets_shorter_kernels():
    def length(layers):
        def chain(x):
            for _ in range(layers):
                x = tanh(x @ weights(48, 48))
            return [x]

        kernel, *_ = planned(chain, (F32, (60, 48))).schedules[0].kernels
        return kernel.nests[0].tiling.instructions

    assert length(120) < length(2)
