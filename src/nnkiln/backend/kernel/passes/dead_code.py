"""Removes constants that nothing reads, such as a pointer that was named ahead of its use."""

from __future__ import annotations

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import Body, Expr, Function, Let


def remove_dead_code(function: Function) -> Function:
    live: set[str] = set()

    def backwards(body: Body) -> Body:
        kept = []
        for statement in reversed(body):
            if isinstance(statement, Let) and statement.var.name not in live:
                continue
            kept.append(nodes.with_bodies(statement, backwards))
            own = (part for part in nodes.children(statement) if isinstance(part, Expr))
            live.update(var.name for var in nodes.variables(*own))
            if isinstance(statement, Let):
                live.remove(statement.var.name)
        return tuple(reversed(kept))

    return nodes.with_bodies(function, backwards)
