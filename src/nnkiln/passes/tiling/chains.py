"""Streaming for the cache: line-buffers the chains of layers whose tensors would not stay in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkiln.ir import ops
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import fixed
from nnkiln.ir.values import Node, Value
from nnkiln.passes.rewriting import Uses
from nnkiln.passes.tiling.line_buffer import line_buffered
from nnkiln.passes.tiling.pipelining import ROWS, Chain, Pipeline, row_reaches
from nnkiln.passes.tiling.tile_and_fuse import grown
from nnkiln.targets import Target

_WINOGRAD_ROWS = 4
_MIN_BANDS = 4


def stream_for_cache(graph: Graph, target: Target) -> Graph:
    return line_buffered(graph, _pipelines(graph, target.machine.cache_bytes))


def _can_stream(value: Value) -> bool:
    """Whether it is a layer's op on a single image of a fixed size."""
    is_image = value.rank > 2 and value.type.is_fixed and value.shape[0] == 1 != value.shape[ROWS]
    is_layer = isinstance(value.op, ops.Conv | ops.Pool | ops.Elementwise | ops.Assembly)
    return is_image and is_layer and row_reaches(value) is not None


def _pipelines(graph: Graph, cache_bytes: int) -> Iterator[Pipeline]:
    """Each chain grows back from its root over large tensors, while its weights fit the cache."""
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
        if root is None or root in taken or not _can_stream(root):
            continue
        if isinstance(root.op, ops.Pad) or root.node.is_free:
            continue
        anchors: list[Node] = []

        def admits(value: Value, anchors: list[Node] = anchors) -> bool:
            if not _can_stream(value):
                return False
            if value in is_read:
                weights = sum(arg.type.max_bytes for anchor in anchors for arg in anchor.args[1:])
                if weights >= cache_bytes // 2 or value.type.max_bytes <= 2 * cache_bytes:
                    return False
            anchors += [value.node] if isinstance(value.op, ops.Anchor) else []
            return True

        members = sorted(grown(root, uses, admits), key=lambda member: order[member.node])
        inside = [member for member in members[:-1] if member in is_read]
        saves = any(not isinstance(x.op, ops.Pad) or x.args[0] in members for x in inside)
        chain = Chain.of(members) if saves else None
        if chain or not inside:
            taken.update(members)
        if chain and (pipeline := _pipeline(chain, inside, cache_bytes // 5)):
            yield pipeline


def _pipeline(chain: Chain, stored: Sequence[Value], band_bytes: int) -> Pipeline | None:
    """Its bands take up to `band_bytes` of the largest tensor, and divide the rows if they can."""
    height = fixed(chain.root.shape[ROWS])
    step = _WINOGRAD_ROWS if any(map(_has_tiles, chain.members)) else 1
    most = max(band_bytes * height // max(x.type.max_bytes for x in stored) // step, 1) * step
    bands = range(most, most // 2, -step)
    band = min(bands, key=lambda band: -height % band)
    return Pipeline.of(chain, band, is_aligned=False) if height >= _MIN_BANDS * band else None


def _has_tiles(member: Value) -> bool:
    """Whether it may become a Winograd convolution."""
    match member:
        case Value(ops.Conv(strides=(1, 1), groups=1), (_, w)):
            return w.shape[:2] == (3, 3)
    return False
