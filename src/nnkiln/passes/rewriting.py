"""Applies rewrite rules to a graph. The driver owns traversal, use counts and type checks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from nnkiln.ir.control import Control
from nnkiln.ir.graph import Graph
from nnkiln.ir.tracing import collecting_effects, current_origin
from nnkiln.ir.values import Node, Value, in_order, next_serial
from nnkiln.support import files


class Uses:
    """Use counts and users. They tell a rule whether it pays, never whether it is correct."""

    original: Value
    """The value being rewritten, as it is in the old graph."""

    def __init__(self, counts: Counter[Value] | None = None) -> None:
        self.counts = counts or Counter()
        self.rewritten: dict[Value, Value] = {}
        """The replacement of each value of the old graph that has been visited."""
        self.readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        """The nodes that read each value of the old graph, with None for a use as an output."""
        self.users: Sequence[Node | None] = ()
        """The readers of `original`."""
        self.folded: dict[object, Value] = {}
        """What has been folded from weights with several readers, by its op and operands."""

    def once(self, value: Value) -> bool:
        return self.counts[value] <= 1


Rule: TypeAlias = Callable[[Value, Uses], Value | None]
"""Gives a value of the same type and meaning, or None where it does not apply."""


def rewrite(graph: Graph, rules: Sequence[Rule], once: Sequence[Rule] = ()) -> Graph:
    """Try the rules on each value, operands first, also inside branches and loops.

    `rules` run to a fixed point: they are tried again on every op that a rule builds, so they must
    not undo each other. The rules in `once` are tried once on each value of the old graph, last.
    """
    return _Rewriter(graph, rules, once).run()


class _Rewriter:
    def __init__(self, graph: Graph, rules: Sequence[Rule], once: Sequence[Rule]) -> None:
        self.graph, self.rules, self.once = graph, rules, once
        self.uses = Uses()
        self.new = self.uses.rewritten

    def run(self) -> Graph:
        graph, effects, users = self.graph, [], self.uses.readers
        for node in graph.nodes:
            for arg in node.args:
                users[arg].append(node)
        for value in graph.outputs:
            users[value].append(None)

        # Discard any run-time check that a rule adds: the graph already has an equivalent one.
        with collecting_effects():
            for node in graph.nodes:
                files.release_pages()  # of the weights that rules have looked at
                rebuilt = self._rebuilt(node)
                if not node.results:
                    effects.append(rebuilt)
                for old, value in zip(node.results, rebuilt.results, strict=True):
                    self.uses.original, self.uses.users = old, users[old]
                    value = self.new[old] = self._improved(
                        self._improved(value, self.rules), self.once
                    )
                    self.uses.counts[value] += len(users[old])
        return Graph(graph.inputs, tuple(self.new[x] for x in graph.outputs), tuple(effects))

    def _rebuilt(self, node: Node) -> Node:
        args = [self.new.get(arg, arg) for arg in node.args]
        if isinstance(node.op, Control):
            bodies = [rewrite(body, self.rules, self.once) for body in node.op.bodies]
            return Node(node.op.with_bodies(bodies), args, node.origin)
        return node.with_args(args)

    def _improved(self, value: Value, rules: Sequence[Rule]) -> Value:
        if not rules:
            return value
        # This runs for every value in every pass, and `origin` as a context manager is slow.
        start, outer, uses = next_serial(), current_origin.set(value.node.origin), self.uses
        try:
            for rule in rules:
                if (better := rule(value, uses)) is not None:
                    break
            else:
                return value
        finally:
            current_origin.reset(outer)
        assert better.type == value.type, f"{rule.__name__} turned {value} into {better}"
        done: dict[Value, Value] = {}
        for node in in_order([better.node], skip=lambda node: node.serial < start):
            rebuilt = node.with_args(done.get(arg, arg) for arg in node.args)
            for old, result in zip(node.results, rebuilt.results, strict=True):
                done[old] = self._improved(result, self.rules)
        return done.get(better, better)
