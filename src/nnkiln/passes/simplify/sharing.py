"""Stores once the weights that unlike kernels read: tied embeddings, and those of two branches.

Exporters write a tied matrix twice, once transposed, so matrices are compared by their bytes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nnkiln.ir import ops
from nnkiln.ir.control import Control, If
from nnkiln.ir.graph import Graph
from nnkiln.ir.types import Array
from nnkiln.ir.values import Node, Value, apply
from nnkiln.passes.quantized.block_products import BlockDot, BlockProduct
from nnkiln.passes.rewriting import Uses, rewrite

_MIN_WEIGHTS = 1024
_COMPARED_AT_ONCE = 256
"""In rows, so that a comparison with a transposed matrix stays in the cache."""


class _Reader(NamedTuple):
    weights: ops.Constant
    is_transposed: bool
    is_gather: bool
    arms: frozenset[tuple[Node, int]]
    """The branches that it is in, each with the number of the side."""

    @property
    def rows(self) -> Array:
        """The weights as `ops.Shared` has them."""
        data = self.weights.data
        return data.reshape(data.shape[-2:]).T if self.is_transposed else data


def share_weights(graph: Graph) -> Graph:
    shared: dict[ops.Op, Value] = {}
    for readers in _by_content(list(_readers(graph, frozenset()))):
        sides = {side for reader in readers for side in reader.arms}
        is_in_both_arms = len(sides) > len({branch for branch, _ in sides})
        kinds = {reader.is_gather for reader in readers}
        if False in kinds and (True in kinds or is_in_both_arms):
            rows = apply(
                ops.Shared.of(max((x.rows for x in readers), key=lambda x: x.flags.c_contiguous))
            )
            for weights, is_transposed, *_ in readers:
                view = apply(ops.Strided((1, 0)), rows) if is_transposed else rows
                shared[weights] = view.reshape(weights.data.shape)

    def share(value: Value, uses: Uses) -> Value | None:
        return shared.get(value.op) if isinstance(value.op, ops.Constant) else None

    return rewrite(graph, (), [share]) if shared else graph


def _readers(graph: Graph, arms: frozenset[tuple[Node, int]]) -> Iterator[_Reader]:
    for node in graph.nodes:
        match node.op:
            case Control(bodies):
                for side, body in enumerate(bodies):
                    yield from _readers(
                        body, arms | {(node, side)} if isinstance(node.op, If) else arms
                    )
            case ops.MatMul() if set(node.args[1].shape[:-2]) <= {1}:
                yield from (_Reader(x, True, False, arms) for x in _stored(node.args[1], False))
            case ops.Gather(0):
                yield from (_Reader(x, False, True, arms) for x in _stored(node.args[0], True))
            case BlockProduct() | BlockDot():
                yield from (_Reader(x, False, False, arms) for x in _matrices(*node.args[1:]))


def _stored(w: Value, takes_blocks: bool) -> list[ops.Constant]:
    """The constants that hold the matrix `w`, in its own orientation."""
    match w:
        case Value(ops.Decode(ops.Affine()), (codes, *_)):
            return _matrices(codes)
        case Value(ops.Decode(), operands):
            return _matrices(*operands) * takes_blocks
    return _matrices(w)


def _matrices(*values: Value) -> list[ops.Constant]:
    found = [x.op for x in values if isinstance(x.op, ops.Constant) and x.rank > 1]
    return found if sum(x.data.size for x in found) >= _MIN_WEIGHTS else []


def _by_content(readers: list[_Reader]) -> Iterator[list[_Reader]]:
    alike: defaultdict[object, list[list[_Reader]]] = defaultdict(list)
    for reader in readers:
        rows = reader.rows
        groups = alike[rows.dtype, rows.shape, rows[0].tobytes(), rows[-1].tobytes()]
        group = next((x for x in groups if _are_equal(x[0], reader)), None)
        groups.append([reader]) if group is None else group.append(reader)
    return (group for groups in alike.values() for group in groups)


def _are_equal(a: _Reader, b: _Reader) -> bool:
    parts = (slice(at, at + _COMPARED_AT_ONCE) for at in range(0, len(a.rows), _COMPARED_AT_ONCE))
    return a[:2] == b[:2] or all(a.rows[at].tobytes() == b.rows[at].tobytes() for at in parts)
