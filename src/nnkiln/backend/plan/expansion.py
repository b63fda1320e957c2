"""Inlines the ops that are fused into one kernel, giving one expression of its loop indices."""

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
        """The anchor and its rearrangements. The kernel has one element of each at a time."""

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

    def epilogue(
        self, root: Value, anchor: Value, route: Sequence[Node], index: Index, element: Element
    ) -> tuple[Index, Element]:
        """The index and the element of `root` that follow from one element of its anchor.

        `route` has the transposes and reshapes between the two, starting at the anchor.
        """
        self.pinned = {anchor: element}
        for node in route:
            assert isinstance(node.op, ops.Rearrangement)
            self.pinned[node.results[0]] = self.expand(node.args[0], index)
            index = node.op.result_index(index, node.args[0].type)
        return index, self.expand(root, index)
