"""Composes the ops of one kernel into expressions of its index."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.ir import ops
from nnkiln.ir.elements import Element, Index, Operand
from nnkiln.ir.values import Node, Value


class Expansion:
    """The expressions of the values inside one kernel. Each is built once for each index."""

    def __init__(self, operand_of: Callable[[Value, Expansion], Operand]) -> None:
        self.operand_of = operand_of
        self.built: dict[tuple[Value, Index], Element] = {}
        self.pinned: dict[Value, Element] = {}

    def operand(self, value: Value) -> Operand:
        return Operand(value.type, lambda index: self.expand(value, index))

    def expand(self, value: Value, index: Index) -> Element:
        if value in self.pinned:
            return self.pinned[value]
        if (value, index) not in self.built:
            assert isinstance(value.op, ops.Formulaic)
            operands = (self.operand_of(arg, self) for arg in value.args)
            self.built[value, index] = value.op.element(index, *operands)
        return self.built[value, index]

    def finish(
        self, root: Value, anchor: Value, route: Sequence[Node], index: Index, element: Element
    ) -> tuple[Index, Element]:
        """Carry one element of the anchor, and its index, up through the epilogue to the root."""
        self.pinned = {anchor: element}
        for node in route:
            assert isinstance(node.op, ops.Rearrangement)
            self.pinned[node.results[0]] = self.expand(node.args[0], index)
            index = node.op.result_index(index, node.args[0].type)
        return index, self.expand(root, index)
