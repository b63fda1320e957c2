"""The passes between a frontend and the back end. Each gives a graph of the same meaning.

There is no pass for dead code: a graph is what its outputs and effects reach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.ir.ops import Constant
from nnkiln.passes.fast.bfloat16 import in_bfloat16
from nnkiln.passes.fast.im2col import pack_windows
from nnkiln.passes.fast.padding import skip_padding
from nnkiln.passes.fast.phases import merge_phases
from nnkiln.passes.fast.planes import on_planes
from nnkiln.passes.fast.shared_pairs import pair_shared
from nnkiln.passes.fast.sparsity import skip_zeros
from nnkiln.passes.fast.winograd import winograd
from nnkiln.passes.fast.winograd_inner_product import pair_terms
from nnkiln.passes.integer.requantize import requantize
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.passes.quantized.block_products import multiply_blocks
from nnkiln.passes.quantized.channels import remove_channels
from nnkiln.passes.quantized.compression import narrow_weights, quantize_matrices
from nnkiln.passes.quantized.dequantize import DEQUANTIZE
from nnkiln.passes.quantized.dot_products import fit_products, share_recoded, widen_late
from nnkiln.passes.quantized.rescaling import (
    OFFSETS,
    RESCALING,
    expand_rounding_shift,
    rescale_in_floats,
    rescale_in_one,
    skip_narrowing,
)
from nnkiln.passes.quantized.short_rescaling import SHORT_RESCALING, narrow_constants
from nnkiln.passes.quantized.weight_only import ENCODED, keep_encoded, scale_in_epilogue
from nnkiln.passes.rewriting import Rule, rewrite
from nnkiln.passes.selection import Algorithm, Estimate, select_algorithms
from nnkiln.passes.simplify.algebra import (
    ALGEBRA,
    bound_exponent,
    conv_as_product,
    fold_into_weights,
    scale_after_product,
)
from nnkiln.passes.simplify.attention import ATTENTION
from nnkiln.passes.simplify.demand import compute_on_demand
from nnkiln.passes.simplify.folding import FOLDING, fold_constant, merge_common
from nnkiln.passes.simplify.layout import LAYOUT
from nnkiln.passes.simplify.legalize import decompose, widen_halves
from nnkiln.passes.simplify.movement import MOVES, merge_views, transpose_as_reshape
from nnkiln.passes.simplify.sharing import share_weights
from nnkiln.passes.simplify.sorting import SORTING, sort_by_counting
from nnkiln.passes.simplify.updates import concat_as_update
from nnkiln.passes.streaming.histories import slide_histories
from nnkiln.passes.streaming.taps import gather_taps, unless_sparse
from nnkiln.passes.tiling.attention import band_products
from nnkiln.passes.tiling.cached_attention import attend_to_cache
from nnkiln.passes.tiling.chains import stream_for_cache
from nnkiln.passes.tiling.extremes import extremes_by_rows
from nnkiln.passes.tiling.indexed import band_sampling, scan_across_rows
from nnkiln.passes.tiling.products import block_product
from nnkiln.passes.tiling.tile_and_fuse import band_norms
from nnkiln.targets import Target

Pass = Callable[[Graph], Graph]
Observer = Callable[[str, Graph], None]

_LARGE_MODEL_BYTES = 32 << 20
"""Along one axis, Winograd's tiles save less than half the time for three times the weights. A
model above this size gets them only if the user favours speed."""
_STREAM_SHARE = 4
"""A block of a stream plans for this part of the cache, since its histories have to stay there."""
_BITS = {"int8": 8, "int4": 4}
_SIMPLIFYING = (*ENCODED, *FOLDING, *MOVES, *ALGEBRA)
_FINAL = (*_SIMPLIFYING, transpose_as_reshape, conv_as_product, bound_exponent, scale_after_product)


def _pass(name: str, *rules: Rule, once: Sequence[Rule] = ()) -> tuple[str, Pass]:
    return name, partial(rewrite, rules=rules, once=once)


def _arithmetic() -> Iterator[tuple[str, Pass]]:
    """These choose the types to compute in. They go first, as folding would hide their patterns."""
    yield _pass("widen", once=[widen_halves])
    yield _pass("dequantize", once=DEQUANTIZE)


def _general(updates: Sequence[Rule] = ()) -> Iterator[tuple[str, Pass]]:
    yield _pass("fold", *ENCODED, *FOLDING)
    yield _pass("simplify", *_SIMPLIFYING, *updates)
    yield "merge", merge_common
    yield _pass("layout", *_SIMPLIFYING, once=LAYOUT)
    yield _pass("batch_norm", *_SIMPLIFYING, fold_into_weights)


def _specific(
    target: Target, estimate: Estimate, options: CodeOptions, is_large: bool, is_steady: bool
) -> Iterator[tuple[str, Pass]]:
    """If `is_steady`, a run's time may not depend on its data, as in real-time audio."""
    yield "demand", compute_on_demand
    yield _pass("taps", once=[gather_taps])
    if options.weights in _BITS:
        yield _pass("quantize", once=[quantize_matrices(_BITS[options.weights])])
    yield _pass("blocks", once=[multiply_blocks(target, options.precision == "int8")])
    yield _pass("channels", remove_channels(target))
    yield _pass("phases", once=[merge_phases(target)])
    yield _pass("rows", *_SIMPLIFYING, *ATTENTION)
    yield _pass("decompose", *_FINAL, rescale_in_floats(target), decompose, *SORTING)
    if not options.favours_memory(target):
        yield _pass("counting", *_FINAL, sort_by_counting)
    short = SHORT_RESCALING if target.machine.small_code else ()
    yield _pass("dots", *_FINAL, *RESCALING, *short, once=[fit_products(target, options)])
    yield _pass("shifts", *_FINAL, expand_rounding_shift)
    yield _pass("rescale", *_FINAL, rescale_in_one)
    yield "merge", merge_common
    is_lean = options.favours_memory(target)
    yield _pass("recode", *[widen_late] * is_lean, once=[share_recoded])
    yield _pass("offsets", *OFFSETS, *[skip_narrowing] * (not is_lean))
    yield _pass("caches", once=[attend_to_cache])
    if not is_lean:  # For memory, the driver searches for the chains once all passes have run.
        cache = target.machine.cache_bytes // (_STREAM_SHARE if is_steady else 1)
        yield "stream", partial(stream_for_cache, target=target.with_machine(cache_bytes=cache))
    can_transform = options.allows_winograd(target)
    algorithms: list[Algorithm] = [in_bfloat16()] if target.bfloat16_dot else []
    algorithms += [] if is_lean else [skip_padding, on_planes, pack_windows, block_product]
    algorithms += [winograd(not is_large or options.optimize == "speed")] * (
        can_transform and not is_steady
    )
    if algorithms:
        selection = select_algorithms(
            list(map(unless_sparse, algorithms)),
            target,
            estimate,
            by_sketches=not options.price_of_flash(target),
        )
        yield _pass("algorithms", merge_views, once=[selection])
    yield _pass("attention", once=[band_products(target)])
    yield _pass("masks", fold_constant)
    yield "merge", merge_common
    yield _pass("norms", once=[band_norms(target)])
    if not is_lean:
        yield _pass(
            "indexed", once=[band_sampling(target), scan_across_rows(target), extremes_by_rows]
        )
    if not (is_lean or is_steady):
        yield _pass("zeros", once=[skip_zeros(target)])
    if options.weights != "float32":
        yield _pass("narrow", scale_in_epilogue, once=[narrow_weights(options.weights)])
    if target.machine.small_code:
        yield _pass("constants", once=[narrow_constants])
    yield "share", share_weights
    if can_transform and target.machine.spare_adders:
        yield _pass("pairs", once=[pair_terms(target)])
        yield "pairs", partial(pair_shared, target=target)


def choose_arithmetic(model: Model) -> Model:
    """The model after the passes that find patterns which a history in between would hide."""
    return _run(model, [*_arithmetic(), ("requantize", requantize)], None)


def simplify(model: Model) -> Model:
    """The model after the passes that suit any processor."""
    return _run(model, [*_arithmetic(), *_general()], None)


def optimize(
    model: Model,
    target: Target,
    estimate: Estimate,
    observe: Observer | None = None,
    options: CodeOptions = DEFAULT,
) -> Model:
    """The model ready for the back end. `observe` gets the graph at first and after each pass."""
    general = _general([concat_as_update(read_only=model.graph.inputs[: len(model.inputs)])])
    decode = _pass("decode", once=[keep_encoded(target, options)])
    stored = (node.op.data.nbytes for node in model.graph.nodes if isinstance(node.op, Constant))
    is_large = sum(stored) > _LARGE_MODEL_BYTES
    integers: tuple[str, Pass] = "requantize", partial(requantize, target=target)
    passes: list[tuple[str, Pass]] = [
        *_arithmetic(),
        integers,
        decode,
        (
            "histories",
            partial(slide_histories, model=model, is_lean=options.favours_memory(target)),
        ),
        *general,
        *_specific(target, estimate, options, is_large, is_steady=bool(model.streaming)),
    ]
    return _run(model, passes, observe)


def _run(model: Model, passes: Iterable[tuple[str, Pass]], observe: Observer | None) -> Model:
    graph, observe = model.graph, observe or (lambda name, graph: None)
    observe("import", graph)
    for name, run in passes:
        graph = run(graph)
        observe(name, graph)
    return model.with_graph(graph)
