"""Post-training quantisation of a float model, to QDQ ONNX."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from nnkiln.formats import onnx_writer
from nnkiln.ir import ops
from nnkiln.ir.control import all_graphs
from nnkiln.ir.model import Model
from nnkiln.ir.types import I8, I16, U8, U16, DType
from nnkiln.ir.values import Node, Value
from nnkiln.passes.order import simplify
from nnkiln.quantization.calibration.data import Data
from nnkiln.quantization.calibration.deviation import Deviation, Deviations
from nnkiln.quantization.calibration.observers import observe_ranges
from nnkiln.quantization.calibration.outliers import Tracker, calibrate
from nnkiln.quantization.qdq.insertion import QdqInserter
from nnkiln.quantization.qdq.measuring import measure
from nnkiln.quantization.qdq.planning import is_product, make_plan, name_of
from nnkiln.quantization.qdq.ports import check_ports, with_integer_ports
from nnkiln.quantization.qdq.weights import WeightQuantizer
from nnkiln.support.errors import NnkilnError, require


class Outcome(NamedTuple):
    written: onnx_writer.Written
    layers: Sequence[Deviation]
    """The error of each layer, worst first."""
    outputs: Sequence[Deviation]
    unreached: list[str]
    """The layers that stay in float because the data never ran them."""
    outliers: Sequence[int]
    """The numbers of the samples that the ranges do not cover."""


class _Quantized(NamedTuple):
    model: Model
    inserter: QdqInserter
    written: onnx_writer.Written


def check_float(model: Model) -> None:
    """Refuse a model that is already quantised: one with a product of two quantised operands."""
    products = [node for node in _nodes(model) if isinstance(node.op, ops.Conv | ops.MatMul)]
    require(
        not any(all(map(_is_quantized, node.args)) for node in products),
        "the model is quantised already",
        "give the float model that it was made from, or compile this one as it is",
    )


def _is_quantized(x: Value) -> bool:
    """Whether `x` is dequantised: narrow integers that were only scaled, offset or moved."""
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
    keep_outliers: bool = False,
    integer_io: bool = False,
) -> Outcome:
    """Quantise a model. `keep_float` has layer names or globs; `next_names` is for the writer."""
    require(
        not model.draws,
        "the model draws random numbers, and such a model cannot be written back as ONNX",
        "export it with the noise as an input",
    )
    if integer_io:
        check_ports(model)
    kept = _matching(keep_float, {layer for node in _nodes(model) for layer in node.origin})
    model = onnx_writer.prepare(simplify(model))
    require(
        any(is_product(value) for node in _nodes(model) for value in node.results),
        "the model has no float32 convolution or matrix product to quantise",
    )

    def build(samples: Data) -> _Quantized:
        weights = WeightQuantizer()
        ranges = observe_ranges(model, track(samples, "calibrating"), weights.observe)
        plan = make_plan(model, ranges, activations, lambda n: bool(kept & {*n.origin}), integer_io)
        inserter = QdqInserter(plan, weights)
        quantized = model.with_graph(inserter.graph(model.graph))
        final = with_integer_ports(quantized, plan) if integer_io else quantized
        return _Quantized(quantized, inserter, onnx_writer.write(final, next_names))

    def measured(built: _Quantized, samples: Data) -> Deviations:
        return measure(model, built.model, built.inserter, track(samples, "measuring"))

    built, errors, outliers = calibrate(model, data, build, measured, track, keep_outliers)
    unreached = list(dict.fromkeys(map(name_of, built.inserter.plan.unreached)))
    return Outcome(built.written, errors.layers, errors.outputs, unreached, outliers)


def _nodes(model: Model) -> list[Node]:
    return [node for graph in all_graphs(model.graph) for node in graph.nodes]


def _matching(patterns: Sequence[str], layers: set[str]) -> set[str]:
    """The layers that the globs match. An exact name matches itself, even if it has `[` or `*`."""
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
