"""Line buffering: runs a chain of convolutions by rows, and never stores its tensors whole.

Each op of the chain (a member) runs ahead of its readers by as many rows as their windows need.
Rows that are read again are carried to the next iteration, so nothing is computed twice. The first
and last rows, which touch the padding, are peeled off the loop. No size becomes dynamic.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nnkiln.analysis.axis_dependence import reaches_of, span_read
from nnkiln.ir import ops, tensor
from nnkiln.ir.control import Part, loop
from nnkiln.ir.graph import Graph
from nnkiln.ir.ops.base import Reach
from nnkiln.ir.sizes import Size, fixed
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Node, Value
from nnkiln.passes.rewriting import Uses, rewrite
from nnkiln.passes.tiling.tile_and_fuse import grown
from nnkiln.targets import Target

_ROWS = 1
"""The axis that is streamed."""
_SMALL_BYTES = 32 * 1024
_MAX_ANCHORS = 10
"""With more, the first members run so far ahead that most rows are computed before the loop."""


@dataclass(frozen=True)
class _Budget:
    large: int
    """A tensor of more bytes is worth streaming."""
    band: int
    """How many bytes of the largest member one iteration computes."""
    weights: float


def stream_for_cache(graph: Graph, target: Target) -> Graph:
    cache = target.machine.cache_bytes
    return _stream(graph, _Budget(large=2 * cache, band=cache // 5, weights=cache // 2))


def stream_for_memory(graph: Graph) -> Graph:
    read = (node.args[0] for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Pool))
    largest = max((value.type.max_bytes for value in read if not value.node.is_free), default=0)
    # Every chain adds code, so a small model streams only its largest tensors.
    large = min(largest // 2, max(largest // 8, _SMALL_BYTES))
    return _stream(graph, _Budget(large, band=0, weights=float("inf")))


def _stream(graph: Graph, budget: _Budget) -> Graph:
    chains = {chain.root: chain for chain in _chains(graph, budget)}

    def stream(value: Value, uses: Uses) -> Value | None:
        chain = chains.get(uses.original)
        return chain.build(uses.rewritten, budget) if chain else None

    return rewrite(graph, (), once=[stream]) if chains else graph


def _reaches(value: Value) -> list[Reach | None] | None:
    """`reaches_of` along the rows of a single fixed-size image, extended to pads and concats."""
    if not (value.rank > 2 and value.type.is_fixed and value.shape[0] == 1 != value.shape[_ROWS]):
        return None
    match value.op:
        case ops.Pad():
            return [Reach(_ROWS), None]
        case ops.Concat(axis):
            return [Reach(_ROWS)] * len(value.args) if axis > _ROWS else None
        case ops.Conv() | ops.Pool() | ops.Elementwise():
            return reaches_of(value, _ROWS)
    return None


def _chains(graph: Graph, budget: _Budget) -> Iterator[_Chain]:
    uses, taken = Uses(graph.uses), set[Value]()
    # The values that will be stored. Those that only elementwise ops or assemblies read are fused.
    is_read = {
        arg
        for node in graph.nodes
        if not isinstance(node.op, ops.Elementwise | ops.Assembly)
        for arg in node.args
    }
    order = {node: at for at, node in enumerate(graph.nodes)}
    for node in reversed(graph.nodes):
        root = node.results[0] if len(node.results) == 1 else None
        if root is None or root in taken or not _reaches(root):
            continue
        if isinstance(root.op, ops.Pad) or root.node.is_free:
            continue
        anchors: list[Node] = []

        def admits(value: Value, anchors: list[Node] = anchors) -> bool:
            if not _reaches(value):
                return False
            if value in is_read:
                weights = sum(arg.type.max_bytes for anchor in anchors for arg in anchor.args[1:])
                has_room = len(anchors) < _MAX_ANCHORS and weights < budget.weights
                if not (has_room and value.type.max_bytes > budget.large):
                    return False
            anchors += [value.node] if isinstance(value.op, ops.Anchor) else []
            return True

        members = sorted(grown(root, uses, admits), key=lambda member: order[member.node])
        inside = [member for member in members[:-1] if member in is_read]
        saves = any(not isinstance(x.op, ops.Pad) or x.args[0] in members for x in inside)
        if (saves or (inside and not budget.band)) and (chain := _Chain.of(members, inside)):
            taken.update(members)
            yield chain
        elif not inside:
            taken.update(members)


@dataclass(frozen=True)
class _Pace:
    """When the root has `n` rows, a member has `rate * n + lead`, and keeps the last `kept`."""

    rate: int
    lead: int
    kept: int

    def at(self, rows: Size) -> Size:
        return self.rate * rows + self.lead


@dataclass(frozen=True)
class _Chain:
    paces: dict[Value, _Pace]
    """The pace of each member, operands first."""
    row_bytes: int
    """The bytes of the largest stored member, per row of the root."""

    @property
    def root(self) -> Value:
        return next(reversed(self.paces))

    @staticmethod
    def of(members: Sequence[Value], stored: Sequence[Value]) -> _Chain | None:
        """None if two readers of a member would move through it at different rates."""
        demands: dict[Value, list[tuple[int, int, int]]] = {members[-1]: [(1, 0, 0)]}
        paces = {}
        for member in reversed(members):
            if member not in demands or len({rate for rate, _, _ in demands[member]}) > 1:
                return None
            rates, ends, resumes = zip(*demands[member], strict=True)
            pace = paces[member] = _Pace(rates[0], max(ends), max(max(ends) - min(resumes), 0))
            lead = pace.lead - _top(member)
            for arg, reach in zip(member.args, _reaches(member) or (), strict=True):
                if reach:
                    end, resume = (lead - 1) * reach.stride + reach.span, lead * reach.stride
                    demands.setdefault(arg, []).append((pace.rate * reach.stride, end, resume))
        row_bytes = max(x.type.max_bytes // _height(x) * paces[x].rate for x in stored)
        return _Chain(dict(reversed(paces.items())), row_bytes)

    def build(self, outside: dict[Value, Value], budget: _Budget) -> Value | None:
        """`outside` has the replacement of each value that the chain reads from the graph."""
        height, size = _height(self.root), max(budget.band // self.row_bytes, 1)
        if budget.band and any(self._has_tiles(member) for member in self.paces):
            size = max(size // 4 * 4, 4)
        first = next((n for n in range(size, height) if self._is_steady(n)), height)
        last = next((n for n in range(height - 1, first, -1) if self._is_steady(n)), first)
        trips = (last - first) // size
        if trips < 2:
            return None
        keepers = [member for member, pace in self.paces.items() if pace.kept]

        def advance(
            start: Size | None, end: Size, kept: Sequence[Value]
        ) -> tuple[list[Value], Value]:
            step = _Advance(self.paces, outside, dict(zip(keepers, kept, strict=False)), start, end)
            return [step.to_keep(member) for member in keepers], step.windows[self.root][0]

        def trip(count: Size, kept: list[Value]) -> tuple[list[Value], list[Part]]:
            kept, rows = advance(first + count * size, first + (count + 1) * size, kept)
            return kept, [Part(rows, _ROWS, count * size, trips * size)]

        kept, top = advance(None, first, ())
        kept, (middle,) = loop(trips, kept, trip)
        return tensor.concat([top, middle, advance(first + trips * size, height, kept)[1]], _ROWS)

    @staticmethod
    def _has_tiles(member: Value) -> bool:
        """Whether it may become a Winograd convolution, whose tiles are four rows high."""
        match member:
            case Value(ops.Conv(strides=(1, 1), groups=1), (_, w)):
                return w.shape[:2] == (3, 3)
        return False

    def _is_steady(self, rows: int) -> bool:
        """Whether no member is in its top or bottom padding when the root has `rows` rows."""
        return all(
            max(pace.kept, _top(member) + 1) <= fixed(pace.at(rows)) <= _end(member)
            for member, pace in self.paces.items()
        )


def _height(value: Value) -> int:
    return fixed(value.shape[_ROWS])


def _top(member: Value) -> int:
    return fixed(member.op.before[_ROWS]) if isinstance(member.op, ops.Pad) else 0


def _end(member: Value) -> int:
    return (
        _top(member) + _height(member.args[0])
        if isinstance(member.op, ops.Pad)
        else _height(member)
    )


class _Advance:
    """Computes the rows of each member that take the root from `start` rows to `end` rows."""

    def __init__(
        self,
        paces: dict[Value, _Pace],
        outside: dict[Value, Value],
        kept: dict[Value, Value],
        start: Size | None,
        end: Size,
    ) -> None:
        self.paces, self.outside = paces, outside
        self.windows: dict[Value, tuple[Value, Size]] = {}
        """Each member's line buffer (its kept and new rows), and the number of its first row."""
        for member, pace in paces.items():
            first, last = 0 if start is None else pace.at(start), pace.at(end)
            if isinstance(last, int):
                last = min(last, _height(member))
            parts = [kept[member]] if member in kept else []
            begin = first - (pace.kept if parts else 0)
            parts += [self._compute(member, first, last)] if first != last else []
            empty = tensor.full(replaced(member.shape, _ROWS, 0), 0, member.dtype)
            with origin(*member.node.origin):
                self.windows[member] = (tensor.concat(parts or [empty], _ROWS), begin)

    def to_keep(self, member: Value) -> Value:
        window, count = self.windows[member][0], self.paces[member].kept
        with origin(*member.node.origin):
            return tensor.narrow(window, _ROWS, _height(window) - count, count)

    def _rows(self, value: Value, first: Size, count: Size) -> Value:
        window, begin = self.windows.get(value) or (self.outside[value], 0)
        return tensor.narrow(window, _ROWS, first - begin, count)

    def _compute(self, member: Value, first: Size, last: Size) -> Value:
        if isinstance(pad := member.op, ops.Pad):
            above = max(_top(member) - first, 0) if isinstance(first, int) else 0
            below = max(last - _end(member), 0) if isinstance(last, int) else 0
            x, fill = member.args
            rows = self._rows(x, first + above - _top(member), last - first - above - below)
            part = ops.Pad(replaced(pad.before, _ROWS, above), replaced(pad.after, _ROWS, below))
            return Node(part, (rows, self.outside[fill]), member.node.origin).results[0]
        args = (
            self._rows(arg, *span_read(r, first, last - first)) if r else self.outside[arg]
            for arg, r in zip(member.args, _reaches(member) or (), strict=True)
        )
        return member.with_args(*args)
