"""What lowering makes of a plan's decisions."""

from collections import Counter

import pytest
from backend.plan.planned import convolution, only_kernel, planned, product, tanh, weights

from nnkiln import targets
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.lower_tile import lower_kernel
from nnkiln.backend.kernel.nodes import Assign, For, Op, Store
from nnkiln.backend.kernel.types import VectorType
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F32, I8, I16, I32
from nnkiln.ir.values import apply


def count_of(kind, root):
    return sum(isinstance(part, kind) for part in nodes.walk(root))


def inner_loops(kernel):
    return [x for x in nodes.walk(lower_kernel(kernel)) if isinstance(x, For) and x.is_innermost]


def operations(kernel):
    parts = list(nodes.walk(lower_kernel(kernel)))
    names = [x.name for x in parts if isinstance(x, nodes.Intrinsic)]
    return Counter(names + [x.function for x in parts if isinstance(x, Op)])


def after_passes(prefix, *arguments, **choices):
    kernels = planned(*arguments, passes=True, **choices).schedules[0].kernels
    return next(kernel for kernel in kernels if kernel.name.startswith(prefix))


def test_each_cell_has_an_accumulator_and_each_vector_of_weights_one_load():
    kernel = product(120, 32, 48)
    tiling, (inner,) = kernel.nests[0].tiling, inner_loops(kernel)
    loads = [x for x in nodes.walk(inner) if isinstance(x, nodes.Load)]
    assert count_of(Assign, inner) == tiling.rows * tiling.vectors
    assert sum(isinstance(x.type, VectorType) for x in loads) == tiling.vectors
    assert {x.address.base.name for x in loads} == {"x_0", "w_0"}, "pointers have to be named"
    assert {x.value.function for x in inner.body if isinstance(x, Assign)} == {"fma"}


def test_a_sliding_window_loads_each_vector_of_the_image_once():
    kernel = convolution(34, 32, 32, groups=32)
    tiling = kernel.nests[0].tiling
    inner = inner_loops(kernel)[0]
    assert count_of(nodes.Load, inner) == tiling.vectors * (tiling.rows + 2 + 3)
    rows = [int(x.target.name[3:].split("_")[0]) for x in inner.body if isinstance(x, Assign)]
    assert rows[:6] == [0, 1, 0, 2, 1, 0], "a vector has to be used up before the next is loaded"


@pytest.mark.parametrize(
    ("shape", "wanted"), [((24, 512, 768), True), ((4000, 32, 48), True), ((60, 32, 48), False)]
)
def test_planned_prefetches_are_in_the_code(shape, wanted):
    assert bool(count_of(nodes.Prefetch, lower_kernel(product(*shape)))) == wanted


def test_a_long_epilogue_is_lowered_once_for_all_rows():
    kernel = product(60, 64, 48, tanh, target=targets.find("avx2").with_machine(fetch_cycles=4))
    assert count_of(Store, lower_kernel(kernel)) == kernel.nests[0].tiling.vectors


def test_the_operands_of_a_dot_product_have_narrow_lanes():
    lowered = lower_kernel(product(8, 64, 32, types=(I16, I8)))
    assert VectorType(I16, 16) in {var.type for var in nodes.variables(lowered)}


def test_the_remainder_of_a_dynamic_axis_goes_in_ever_smaller_tiles():
    kernel = product("n", 12, 16, dims={"n": (200, 4000)}, target="avx512")
    tallest, *others = (count_of(Assign, loop) for loop in inner_loops(kernel))
    assert tallest >= 8
    assert others == [4, 2, 1]


def test_a_single_row_that_is_left_has_several_accumulators():
    tiling = product("n", 256, 32, dims={"n": (200, 4000)}, target="avx512").nests[0].tiling
    assert tiling.ways == 1 < tiling.leftover_ways
    loops = inner_loops(product("n", 256, 32, dims={"n": (200, 4000)}, target="avx512"))
    accumulators = {x.target for x in nodes.walk(loops[-1]) if isinstance(x, Assign)}
    assert len(accumulators) == tiling.vectors * tiling.leftover_ways


def test_packed_weights_are_loaded_whole_even_in_the_last_lanes():
    loads = [x for x in nodes.walk(*inner_loops(product(12, 20, 22))) if isinstance(x, nodes.Load)]
    assert {load.active for load in loads} == {None}


def test_narrow_factors_are_multiplied_by_the_16_bit_instruction():
    assert operations(product(12, 21, 24, types=(I16, I8))).keys() & {"fma", "fma16"} == {"fma16"}


def test_a_sparse_product_lists_its_steps_before_it_makes_them():
    def layer(x):
        return [tensor.maximum(x, 0) @ weights(200, 128)]

    listing, adding = inner_loops(after_passes("sparse", layer, (F32, (1, 200)), target="avx512"))[
        -2:
    ]
    assert count_of(Store, listing) == 1
    assert not any(x.function == "select" for x in nodes.walk(adding) if isinstance(x, Op))


def test_a_test_that_all_terms_share_is_made_outside_the_reduction():
    layer = lambda x: [x @ weights(384, 384)]  # noqa: E731
    kernel = after_passes("paired_product", layer, (F32, (128, 384)), target="zen4")
    assert count_of(nodes.If, lower_kernel(kernel)) > 0
    assert "select" not in {
        x.function for x in nodes.walk(*inner_loops(kernel)) if isinstance(x, Op)
    }


def test_a_narrow_integer_wraps_only_where_it_may_overflow():
    def wraps(function):
        return operations(only_kernel(lambda x: [function(x).astype(I8)], (I32, (8,))))["wrap"]

    assert wraps(lambda x: x + 1) == 1
    assert wraps(lambda x: tensor.clip(x, -128, 127)) == 0


def test_constant_operands_pick_cheaper_helpers():
    def rescaled(x):
        return [apply(ops.Map("mul_shr"), x, x, apply(ops.Literal(31, I32)))]

    assert "mul_shr31" in operations(only_kernel(rescaled, (I32, (8,))))
    assert "greatest" in operations(only_kernel(lambda x: [tensor.maximum(x, 0)], (F32, (8,))))
