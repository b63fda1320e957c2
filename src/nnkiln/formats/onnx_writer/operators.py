"""ONNX operators as ops of the IR, for those that stand for several core ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnkiln.frontends.onnx.arguments import Site
from nnkiln.frontends.onnx.registry import find_rule
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.ops.sources import Unique
from nnkiln.ir.sizes import Symbol
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import Array, TensorType
from nnkiln.ir.values import Value, apply, constant, types_of
from nnkiln.nn.lists import tensors

OPSET = 19
WIDE_OPSET = 21
"""The first opset with 16-bit quantisation. All else that is written means the same in both.

It is used only when needed: from it on, onnxruntime fails on some 8-bit activations.
"""


@dataclass(frozen=True, eq=False)
class Operator(Unique):
    """One ONNX node. The ONNX frontend's rule defines its meaning, so the two cannot disagree."""

    kind: str
    settings: tuple[Array, ...]
    """Constant inputs, which follow the operands."""
    keywords: Mapping[str, Any]
    """Its ONNX attributes."""
    definition: Graph

    def infer(self, *types: TensorType) -> TensorType:
        assert types == types_of(self.definition.inputs)
        return self.definition.outputs[0].type

    def execute(self, sizes: dict[Symbol, int], *arrays: Array) -> Array:
        return self.definition.run(arrays, sizes)[0]


def operator(kind: str, *inputs: Value | Array, **keywords: Any) -> Value:
    """Apply an ONNX operator. `inputs` are its operands (values), then constant inputs (arrays)."""
    operands = [x for x in inputs if isinstance(x, Value)]
    settings = tuple(x for x in inputs if not isinstance(x, Value))
    formal = tuple(apply(ops.Input("operand", x.type)) for x in operands)
    rule = find_rule(kind, WIDE_OPSET)
    assert rule is not None
    with collecting_effects():
        result = rule([*formal, *map(constant, settings)], keywords, Site(kind, WIDE_OPSET, 1))[0]
    return apply(
        Operator(kind, settings, keywords, Graph(formal, (*tensors([result]),))), *operands
    )


def kind_of(value: Value) -> str | None:
    return value.op.kind if isinstance(value.op, Operator) else None
