"""A graph, and the interpreter that runs one in NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnkiln.ir.sizes import Symbol, substitute
from nnkiln.ir.types import Array
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.support.errors import NnkilnError, located


@dataclass(frozen=True, eq=False)
class Graph:
    """A dataflow graph: the nodes that `outputs` and `effects` reach. Any other node is dead."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    effects: tuple[Node, ...] = ()

    @cached_property
    def nodes(self) -> list[Node]:
        """In topological order, with each effect before any node that was created after it."""
        first = (value.node for value in self.inputs)
        return in_order((*first, *self.effects, *(value.node for value in self.outputs)))

    @cached_property
    def uses(self) -> Counter[Value]:
        """How often each value is an operand or an output."""
        return Counter((*(arg for node in self.nodes for arg in node.args), *self.outputs))

    def run(self, inputs: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array]:
        """Interpret the graph. Outputs may alias inputs. Measured sizes are added to `sizes`."""
        arrays = dict(zip(self.inputs, inputs, strict=True))
        left = self.uses.copy()
        for node in self.nodes[len(self.inputs) :]:
            results = run_node(node, [arrays[arg] for arg in node.args], sizes)
            arrays.update(zip(node.results, results, strict=True))
            for arg in node.args:
                left[arg] -= 1
                if not left[arg]:
                    del arrays[arg]
        return [arrays[value] for value in self.outputs]


def run_node(node: Node, operands: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array]:
    """The results of one node, checked against its types."""
    try:
        with np.errstate(all="ignore"):
            results = node.op.execute(sizes, *operands)
            arrays = [
                np.asarray(result).astype(value.dtype, copy=False)
                for value, result in zip(
                    node.results, results if isinstance(results, tuple) else (results,), strict=True
                )
            ]
    except NnkilnError:
        with located(f"layer '{node.origin[0]}'" if node.origin else node.op.name):
            raise
    for value, array in zip(node.results, arrays, strict=True):
        shape = tuple(substitute(size, sizes) for size in value.shape)
        assert array.shape == shape, f"{node.op.name} gave {array.shape} for {value.type}"
    return arrays
