"""The order in which the nodes of a graph run."""

from __future__ import annotations

from collections.abc import Collection

from nnkiln.backend.plan.fusion import viewed
from nnkiln.ir import ops
from nnkiln.ir.control import Loop
from nnkiln.ir.graph import Graph
from nnkiln.ir.values import Node, Value


def overwritten(node: Node) -> tuple[Value, ...]:
    """The operands whose buffers the node would like to take over, and change in place."""
    if isinstance(node.op, Loop):
        return node.args[: node.op.carried]
    return node.args[:1] if isinstance(node.op, ops.Update) else ()


def schedule(graph: Graph, stored: Collection[Value]) -> list[Node]:
    """The graph's own order, with two changes that let buffers be reused sooner.

    - A node that overwrites an operand is delayed, with all that depends on it, until the other
      readers of that operand have run. Effects cannot move, and nor can what runs before them.
    - A view with fixed bounds moves up to its operand, so that any copy of it is made early.
    """
    last_reads = _last_reads(graph, stored)
    last_effect = max((at for at, node in enumerate(graph.nodes) if not node.results), default=-1)
    times: dict[Node, float] = {}
    for now, node in enumerate(graph.nodes):
        ready = max((times[arg.node] for arg in node.args), default=0)
        if isinstance(node.op, ops.View) and not node.op.symbols and node.results[0] not in stored:
            times[node] = ready
            continue
        times[node] = max(now, ready)
        for old in (viewed(operand, stored) for operand in overwritten(node)):
            if last_effect < now < last_reads[old] and not old.node.is_static:
                times[node] = max(times[node], last_reads[old] + 0.5)
    return sorted(times, key=times.__getitem__)


def _last_reads(graph: Graph, stored: Collection[Value]) -> dict[Value, int]:
    """For each value, the position of the last node whose kernel reads it, fused or not."""
    last_reads: dict[Value, int] = {}
    for now, node in reversed(list(enumerate(graph.nodes))):
        when = max((now, *(last_reads.get(x, now) for x in node.results if x not in stored)))
        for arg in node.args:
            last_reads[arg] = max(last_reads.get(arg, when), when)
    return last_reads
