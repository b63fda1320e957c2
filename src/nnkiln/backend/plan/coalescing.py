"""Copy coalescing: removes a copy by giving its source and its target the same memory.

This is the technique of Chaitin's register allocator, applied to buffers. Two buffers interfere
if one is written while the other is live, that is, holds data that will still be read. The two
ends of a copy are merged unless they interfere. So a row is written into a state in place if
nothing reads the old state afterwards, and into a copy otherwise. Only scratch buffers give up
their memory, and the caller's inputs and the weights are never merged, so they are never written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.statements import (
    Branch,
    Call,
    Copy,
    Repeat,
    Statement,
    flattened,
    reads,
    writes,
)


def coalesce(statements: list[Statement]) -> list[Statement]:
    """The statements without the copies that merging buffers makes needless."""
    copies = [
        step
        for step in flattened(statements)
        if isinstance(step, Copy) and step.source.space in (Space.SCRATCH, Space.STATE)
    ]
    graph = _InterferenceGraph(statements, {x for c in copies for x in (c.source, c.target)})
    # A value that is both a state and an output needs one copy, and two if it took the output's
    # memory. So the final copies into the states are tried first, and those to outputs last.
    copies.reverse()
    for copy in sorted(copies, key=lambda copy: copy.target.space is Space.ARGUMENT):
        graph.try_merge(copy.source.memory, copy.target.memory)
    return list(_without_self_copies(statements))


def _without_self_copies(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        if isinstance(statement, Branch):
            then, otherwise = map(_without_self_copies, (statement.then, statement.otherwise))
            yield replace(statement, then=list(then), otherwise=list(otherwise))
        elif isinstance(statement, Repeat):
            yield replace(statement, body=list(_without_self_copies(statement.body)))
        elif not isinstance(statement, Copy) or reads(statement) != writes(statement):
            yield statement


class _Edge(NamedTuple):
    """`written` is written while `live` is live."""

    written: Buffer
    live: Buffer
    last_reader: Call | None
    """Set if the call that writes the one is the last to read the other."""

    @property
    def forbids_sharing(self) -> bool:
        call = self.last_reader
        return not (call and call.can_overwrite(self.live.memory, self.written.memory))


class _InterferenceGraph:
    """Which of the `candidates` cannot share memory, from a backward liveness analysis."""

    def __init__(self, statements: Sequence[Statement], candidates: set[Buffer]) -> None:
        self._candidates = candidates
        self._edges: defaultdict[Buffer, list[_Edge]] = defaultdict(list)
        states = {buffer for buffer in candidates if buffer.space is Space.STATE}
        results = {buffer for buffer in candidates if buffer.space is not Space.SCRATCH}
        self._live_before(statements, results, candidates - states)

    def try_merge(self, a: Buffer, b: Buffer) -> None:
        """Let a scratch buffer among the two use the other's memory, unless they interfere."""
        scratch, kept = (a, b) if a.space is Space.SCRATCH else (b, a)
        if a is b or scratch.space is not Space.SCRATCH:
            return
        for edge in min(self._edges[a], self._edges[b], key=len):
            if {edge.written.memory, edge.live.memory} == {a, b} and edge.forbids_sharing:
                return
        scratch.merged_into = kept
        self._edges[kept] += self._edges.pop(scratch)

    def _live_before(
        self, statements: Sequence[Statement], live: set[Buffer], unwritten: set[Buffer]
    ) -> set[Buffer]:
        """Add the edges of the statements, given what is `live` after them.

        A kernel may write only a part of a buffer, so most writes do not end its liveness. Only a
        `Copy` does, and the first write to a buffer that is still `unwritten` before them.
        """
        written = [self._accessed(statement, writes) & unwritten for statement in statements]
        first_writes = {x: at for at in reversed(range(len(written))) for x in written[at]}
        for at, statement in reversed(list(enumerate(statements))):
            new = {buffer for buffer in written[at] if first_writes[buffer] == at}
            match statement:
                case Branch(_, then, otherwise):
                    sides = (self._live_before(side, live, new) for side in (then, otherwise))
                    live = set[Buffer]().union(*sides)
                case Repeat(body=body):
                    # The next iteration reads again what comes from outside, and it adds to the
                    # results that this one has begun.
                    live = live | (self._accessed(statement, reads) - new)
                    live = live | self._live_before(body, live, new - live)
                case Copy(source=source, target=target):
                    self._add_edges(statement, live - {source}, set())
                    live = live - {target}
                case _:
                    self._add_edges(statement, live, self._accessed(statement, reads) - live)
            live = (live | self._candidates.intersection(reads(statement))) - new
        return live

    def _add_edges(self, statement: Statement, live: set[Buffer], last_read: set[Buffer]) -> None:
        call = statement if isinstance(statement, Call) else None
        for written in self._accessed(statement, writes):
            for other in (live | last_read) - {written}:
                edge = _Edge(written, other, call if other in last_read else None)
                self._edges[written].append(edge)
                self._edges[other].append(edge)

    def _accessed(
        self, statement: Statement, accesses: Callable[[Statement], list[Buffer]]
    ) -> set[Buffer]:
        """The candidates that the statement, or any inside it, `reads` or `writes`."""
        return {x for step in flattened([statement]) for x in accesses(step)} & self._candidates
