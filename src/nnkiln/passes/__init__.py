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
from nnkiln.passes.folding import FOLDING, merge_common
from nnkiln.passes.layout import LAYOUT
from nnkiln.passes.legalize import decompose, widen_halves
from nnkiln.passes.moves import MOVES, transpose_as_reshape
from nnkiln.passes.rewriting import rewrite
from nnkiln.passes.winograd import use_winograd
from nnkiln.targets import Target

Pass = Callable[[Graph], Graph]
Observer = Callable[[str, Graph], None]

_SIMPLIFYING = (*FOLDING, *MOVES, *ALGEBRA)


def pipeline(target: Target) -> list[tuple[str, Pass]]:
    """First what suits any processor, and then what suits this one."""
    final = (*_SIMPLIFYING, transpose_as_reshape, scale_after_product)
    return [
        ("widen", partial(rewrite, rules=(), once=[widen_halves])),
        ("fold", partial(rewrite, rules=FOLDING)),
        ("simplify", partial(rewrite, rules=_SIMPLIFYING)),
        ("merge", merge_common),
        ("layout", partial(rewrite, rules=_SIMPLIFYING, once=LAYOUT)),
        ("batch_norm", partial(rewrite, rules=(*_SIMPLIFYING, fold_into_weights))),
        ("decompose", partial(rewrite, rules=(*final, decompose))),
        ("merge", merge_common),
        ("winograd", partial(rewrite, rules=(), once=[use_winograd(target)])),
        ("band", partial(rewrite, rules=(), once=[band_products(target)])),
    ]


def optimize(model: Model, target: Target, observe: Observer | None = None) -> Model:
    graph, observe = model.graph, observe or (lambda name, graph: None)
    observe("import", graph)
    for name, run in pipeline(target):
        graph = run(graph)
        observe(name, graph)
    return model.with_graph(graph)
