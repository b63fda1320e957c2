"""Finds the scale and the zero point of a model's integer inputs and outputs.

ONNX keeps them with the operators that read or write a tensor, and not with the tensor.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import NodeProto

from nnkiln.ir.model import Port
from nnkiln.ir.static import known
from nnkiln.ir.values import Value

_OF_OPERANDS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul", "QGemm"), (0, 3)),
    **dict.fromkeys(("DequantizeLinear", "QLinearSigmoid", "QLinearLeakyRelu"), (0,)),
    **dict.fromkeys(("QLinearSoftmax", "QLinearReduceMean", "QLinearAveragePool"), (0,)),
    "QLinearGlobalAveragePool": (0,),
    "QLinearWhere": (1, 4),
    "QLinearConcat": range(2, 2**31, 3),
}
"""Where an operator has quantised operands. Each is followed by its scale and its zero point."""
_OF_RESULT = {
    **{kind: places[-1] + 3 for kind, places in _OF_OPERANDS.items() if kind != "DequantizeLinear"},
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
}
"""Where it has the scale of its result. The zero point follows."""
_MOVEMENTS = frozenset(
    ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "MaxPool")
)


class Grid(NamedTuple):
    """The names of a scale and of a zero point. The second is empty if it is omitted."""

    scale: str
    zero_point: str


def grids_of(
    nodes: Sequence[NodeProto], inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, list[Grid]]:
    """The grids by which each input is read and each output is written. `nodes` are in order."""
    read: defaultdict[str, list[Grid]] = defaultdict(list)
    written: dict[str, list[Grid]] = {}
    sources = {name: name for name in inputs}
    for node in nodes:
        for at in _quantized_operands(node):
            if node.input[at] in sources:
                read[sources[node.input[at]]].append(_grid_at(node, at + 1))
        if node.op_type in _OF_RESULT and node.output:
            written[node.output[0]] = [_grid_at(node, _OF_RESULT[node.op_type])]
        elif node.op_type in _MOVEMENTS and node.input and node.output:
            if node.input[0] in sources:
                sources[node.output[0]] = sources[node.input[0]]
            written[node.output[0]] = written.get(node.input[0], [])
    written |= {name: read[source] for name, source in sources.items()}
    return {name: written.get(name, []) for name in outputs} | read


def _quantized_operands(node: NodeProto) -> Iterator[int]:
    places = _OF_OPERANDS.get(node.op_type, ())
    return (at for at in range(len(node.input)) if at in places)


def _grid_at(node: NodeProto, at: int) -> Grid:
    return Grid(*(*node.input[at:], "", "")[:2])


def described(port: Port, grids: Sequence[Grid], values: Mapping[str, object]) -> Port:
    """The port with its scale and zero point, if each is one constant that all its grids share."""

    def number(name: str) -> float | None:
        data = known(x) if isinstance(x := values.get(name), Value) else None
        return data.item() if data is not None and data.size == 1 else None

    found = {(number(scale), number(zero) if zero else 0) for scale, zero in grids}
    scale, zero_point = found.pop() if len(found) == 1 else (None, None)
    if (
        port.type.dtype.kind not in "iu"
        or zero_point is None
        or not 0 < (scale or 0) < float("inf")
    ):
        return port
    return replace(port, scale=scale, zero_point=int(zero_point), rounds_to_even=True)
