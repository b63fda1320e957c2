"""A graph as a sequence of layers, with the bytes that are live around each.

A layer is one kernel with its prologue: the conversions, pads and views that prepare its operands.
Layers thus meet where a tensor is narrowest, which is where a chain of them is best cut.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.plan.fusion import fuse, is_elementwise
from nnkiln.backend.plan.ordering import schedule
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.passes.tiling.pipelining import ROWS, reduces_rows

_BY_ROWS = ops.Conv | ops.Pool | ops.Reduce | ops.Elementwise | ops.Assembly | ops.View


def prepares(value: Value) -> bool:
    return isinstance(value.op, ops.Recode | ops.Pad | ops.View) or value.node.is_free


def unprepared(value: Value) -> Value:
    while prepares(value):
        value = value.args[0]
    return value


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    members: Sequence[Value]
    """Operands first, with the prologue."""
    operands: Sequence[Value]
    """The inputs and the results of other layers that it reads."""
    prepared: Sequence[Value]
    """What its kernel loads if it runs whole: the operands, or copies that their producers make."""

    @cached_property
    def root(self) -> Value | None:
        """Where a chain that ends with it ends. None if it cannot run by rows."""
        if len(self.node.results) != 1 or not self.members:
            return None
        root = next(filter(reduces_rows, self.members), self.members[-1])
        fits = (
            (isinstance(x.op, _BY_ROWS) or is_elementwise(x.node, 1))
            and x.type.is_fixed
            and x.type.size
            for x in self.members
        )
        is_image = root.rank > 2 and root.shape[0] == 1
        has_rows = is_image and (root.shape[ROWS] != 1 or reduces_rows(root))
        return root if has_rows and all(fits) else None

    @property
    def has_window(self) -> bool:
        return any(isinstance(member.op, ops.Conv | ops.Pool) for member in self.members)


class Layers(Sequence[Layer]):
    """In the order in which they run."""

    def __init__(self, graph: Graph, outside: Collection[Value]) -> None:
        """`outside` has the inputs that take no room in the arena."""
        self.graph, self.stored = graph, fuse(graph).stored
        self._layers = list(_layers(graph, self.stored))
        self._free = {*outside, *(_viewed_as(output) for output in graph.outputs)}
        self.last_use = {x: at for at, layer in enumerate(self) for x in layer.operands}
        self.last_use |= dict.fromkeys(map(unprepared, graph.outputs), len(self))
        live = {x for x in graph.inputs if x in self.last_use}
        self.live: list[frozenset[Value]] = []
        """What has been computed before each layer, and is read by it or after it."""
        for at, layer in enumerate(self):
            self.live.append(frozenset(live))
            live = {x for x in (*live, *layer.node.results) if self.last_use.get(x, at) > at}

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, at):  # type: ignore[no-untyped-def]
        return self._layers[at]

    def bytes_of(self, value: Value) -> int:
        return 0 if value in self._free else value.type.max_bytes

    def is_handed_on(self, value: Value, at: int) -> bool:
        """Whether layer `at` is the only reader of the value, and follows its producer."""
        return self.last_use.get(value) == at < len(self) and value.node is self[at - 1].node

    def result_bytes(self, at: int, is_next_whole: bool) -> int:
        """A result is stored as the next layer loads it, if that one runs whole."""
        results = self[at].node.results
        if is_next_whole and at + 1 < len(self):
            loaded = [x for x in self[at + 1].prepared if unprepared(x) in results]
            return max(sum(map(self.bytes_of, x)) for x in (results, loaded))
        return sum(map(self.bytes_of, results))

    def whole_bytes(self, at: int, is_next_whole: bool) -> int:
        """The arena while a layer runs on whole tensors."""
        layer, result = self[at], self.result_bytes(at, is_next_whole)
        dying = {x for x in layer.operands if self.last_use[x] == at}
        others = sum(map(self.bytes_of, self.live[at] - dying - set(layer.prepared)))
        loaded = sum(map(self.bytes_of, layer.prepared))
        has_no_anchor = not any(isinstance(x.op, ops.Anchor) for x in layer.members)
        types = {x.type for x in dying.intersection(layer.prepared) if self.bytes_of(x)}
        in_place = has_no_anchor and all(x.type in types for x in layer.node.results)
        if in_place or isinstance(layer.node.op, ops.Concat):
            return others + max(loaded, result)
        return others + loaded + result


def _viewed_as(output: Value) -> Value:
    """The value whose kernel writes straight into an output."""
    while isinstance(output.op, ops.Rearrangement):
        (output,) = output.args
    return output


def _layers(graph: Graph, stored: Collection[Value]) -> Iterator[Layer]:
    roots = {unprepared(value).node for value in stored}
    roots |= {*graph.effects, *(value.node for value in graph.inputs)}
    kernels = roots | {value.node for value in stored}
    for node in schedule(graph, stored):
        if node in roots and node.args and not node.is_static:
            members, operands = _back_to(roots, node)
            yield Layer(node, members, operands, _back_to(kernels, node)[1])


def _back_to(ends: Collection[Node], node: Node) -> tuple[list[Value], list[Value]]:
    """The values from the node back to `ends` or to weights, and those of `ends` that they read."""
    inside = in_order([node], lambda x: x.is_static or (x in ends and x is not node))
    read = dict.fromkeys(arg for each in inside for arg in each.args if not arg.node.is_static)
    return [x for each in inside for x in each.results], [x for x in read if x.node in ends]
