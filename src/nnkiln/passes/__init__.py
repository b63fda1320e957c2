"""The passes between a frontend and the back end. Each gives a graph of the same meaning.

There is no pass for dead code: a graph is what its outputs and effects reach.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnkiln.ir.graph import Graph
from nnkiln.ir.model import Model
from nnkiln.passes.algebra import ALGEBRA, fold_into_weights, scale_after_product
from nnkiln.passes.banding import band_products
from nnkiln.passes.dequantize import DEQUANTIZE
from nnkiln.passes.dots import fit_products, share_recoded
from nnkiln.passes.folding import FOLDING, merge_common
from nnkiln.passes.layout import LAYOUT
from nnkiln.passes.legalize import decompose, halve_weights, widen_halves
from nnkiln.passes.moves import MOVES, transpose_as_reshape
from nnkiln.passes.rescaling import OFFSETS, RESCALING, expand_rounding_shift, rescale_in_one
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.streaming import stream_for_cache, stream_for_memory
from nnkiln.passes.winograd import use_winograd
from nnkiln.targets import Target
from nnkiln.tuning import DEFAULT, Tuning

Pass = Callable[[Graph], Graph]
Observer = Callable[[str, Graph], None]

_SIMPLIFYING = (*FOLDING, *MOVES, *ALGEBRA)


_GENERAL: list[tuple[str, Pass]] = [
    ("widen", partial(rewrite, rules=(), once=[widen_halves])),
    ("dequantize", partial(rewrite, rules=(), once=DEQUANTIZE)),
    ("fold", partial(rewrite, rules=FOLDING)),
    ("simplify", partial(rewrite, rules=_SIMPLIFYING)),
    ("merge", merge_common),
    ("layout", partial(rewrite, rules=_SIMPLIFYING, once=LAYOUT)),
    ("batch_norm", partial(rewrite, rules=(*_SIMPLIFYING, fold_into_weights))),
]


def _specific(target: Target, tuning: Tuning) -> list[tuple[str, Pass]]:
    final = (*_SIMPLIFYING, transpose_as_reshape, scale_after_product)
    passes: list[tuple[str, Pass]] = [
        ("decompose", partial(rewrite, rules=(*final, decompose))),
        ("dots", partial(rewrite, rules=(*final, *RESCALING), once=[fit_products(target)])),
        ("shifts", partial(rewrite, rules=(*final, expand_rounding_shift))),
        ("rescale", partial(rewrite, rules=(*final, rescale_in_one))),
        ("merge", merge_common),
        ("recode", partial(rewrite, rules=(), once=[share_recoded])),
        ("offsets", partial(rewrite, rules=OFFSETS)),
    ]
    if tuning.optimize == "memory" or (tuning.optimize is None and target.small_memory):
        passes.append(("stream", stream_for_memory))
    else:
        passes.append(("stream", partial(stream_for_cache, target=target)))
        # Transformed weights would magnify the rounding to float16.
        if tuning.winograd and tuning.weights == "float32":
            passes.append(("winograd", partial(rewrite, rules=(), once=[use_winograd(target)])))
    passes.append(("band", partial(rewrite, rules=(), once=[band_products(target)])))
    if tuning.weights == "float16":
        passes.append(("halve", partial(rewrite, rules=(), once=[halve_weights])))
    return passes


def simplify(model: Model) -> Model:
    """The model after the passes that suit any processor."""
    return _run(model, _GENERAL, None)


def optimize(
    model: Model, target: Target, observe: Observer | None = None, tuning: Tuning = DEFAULT
) -> Model:
    """The model ready for `codegen`. `observe` sees it as it comes, and after each pass."""
    return _run(model, _GENERAL + _specific(target, tuning), observe)


def _run(model: Model, passes: list[tuple[str, Pass]], observe: Observer | None) -> Model:
    graph = model.graph
    for name, run in [("import", lambda graph: graph), *passes]:
        graph = run(graph)
        if observe:
            observe(name, graph)
    return model.with_graph(graph)
