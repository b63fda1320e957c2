"""Post-training quantisation of a float model, to QDQ ONNX."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

from nnkiln import passes
from nnkiln.calibration.data import Data, Sample
from nnkiln.calibration.observing import observe_ranges
from nnkiln.errors import NnkilnError, require
from nnkiln.ir import ops
from nnkiln.ir.model import Model
from nnkiln.ir.types import I8, I16, U8, U16, DType
from nnkiln.ir.values import Node, Value
from nnkiln.quantize.measuring import Deviation, measure
from nnkiln.quantize.planning import all_graphs, is_product, make_plan, name_of
from nnkiln.quantize.rounding import Rounder
from nnkiln.quantize.weights import Weights
from nnkiln.writers import onnx

Tracker: TypeAlias = Callable[[Data, str], Iterable[Sample]]
"""Goes through the samples for a named stage, and may show how far it is."""


class Outcome(NamedTuple):
    written: onnx.Written
    layers: list[Deviation]
    """Worst first."""
    outputs: list[Deviation]
    unreached: list[str]
    """The layers that stay in float because the data never ran them."""


def check_float(model: Model) -> None:
    """Refuse a model with a product of two quantised operands, in any format's spelling of it."""
    products = [node for node in _nodes(model) if isinstance(node.op, ops.Conv | ops.MatMul)]
    require(
        not any(all(map(_is_quantized, node.args)) for node in products),
        "the model is quantised already",
        "give the float model that it was made from, or compile this one as it is",
    )


def _is_quantized(x: Value) -> bool:
    """Whether `x` is narrow integers, but for a scale, a zero point and their arrangement."""
    while x.dtype not in (I8, U8, I16, U16):
        moves = isinstance(x.op, ops.View | ops.Pad | ops.Cast)
        if not (moves or x.op in (ops.Map("mul"), ops.Map("sub"))):
            return False
        x = x.args[0]
    return True


def quantize(
    model: Model,
    data: Data,
    activations: DType,
    keep_float: Sequence[str],
    next_names: Mapping[str, str],
    track: Tracker,
) -> Outcome:
    """`keep_float` has names of layers, or patterns. `next_names` is as for `onnx.write`."""
    kept = _matching(keep_float, {layer for node in _nodes(model) for layer in node.origin})
    model = onnx.prepare(passes.simplify(model))
    require(
        any(is_product(value) for node in _nodes(model) for value in node.results),
        "the model has no float32 convolution or matrix product to quantise",
    )
    weights = Weights()
    ranges = observe_ranges(model, track(data, "calibrating"), weights.watch)
    plan = make_plan(model.graph, ranges, activations, lambda n: not kept.isdisjoint(n.origin))
    rounder = Rounder(plan, weights)
    quantized = model.with_graph(rounder.graph(model.graph))
    written = onnx.write(quantized, next_names)
    layers, outputs = measure(model, quantized, rounder, track(data, "measuring"))
    return Outcome(written, layers, outputs, list(dict.fromkeys(map(name_of, plan.unreached))))


def _nodes(model: Model) -> list[Node]:
    return [node for graph in all_graphs(model.graph) for node in graph.nodes]


def _matching(patterns: Sequence[str], layers: set[str]) -> set[str]:
    """A layer's own name is taken as it is, whatever characters it has."""
    matched = set()
    for pattern in patterns:
        found = {pattern} & layers or {layer for layer in layers if fnmatchcase(layer, pattern)}
        if not found:
            nearest = difflib.get_close_matches(pattern, sorted(layers), cutoff=0)
            raise NnkilnError(
                f"--keep-float names '{pattern}', but the model has no such layer",
                f"the nearest: {', '.join(map(repr, nearest)) or 'none'}",
                "use a name from the table of errors; * stands for any text",
            )
        matched |= found
    return matched
