"""Moves the body of each `Parallel` into a task: a function that every thread runs.

A task gets the variables that it needs through the frame, one struct on the caller's stack. The
frame also counts how many of each thread's shares have been taken.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import (
    PART,
    SHARE,
    THREADS,
    Assign,
    Body,
    Call,
    Const,
    Function,
    Let,
    Member,
    Module,
    Parallel,
    Stmt,
    Var,
)
from nnkiln.backend.kernel.types import ArrayType, Builtin, PointerType

_FRAME = Var(Builtin.FRAME, "frame")
_FRAME_POINTER = Var(PointerType(Builtin.VOID), "frame")
_COUNTER_SPACING = 16
"""In ints, as `nk_next_share` expects. It gives each thread's counter a cache line of its own."""


def outline_tasks(module: Module, threads: int) -> Module:
    *kernels, entry = module.functions
    outliner = _Outliner(threads)
    body = outliner.rewritten(entry.body)
    if not outliner.tasks:
        return module
    entry = replace(entry, body=(nodes.Declare((_FRAME,)), *body))
    return Module((*kernels, *outliner.tasks, entry), tuple(outliner.fields))


class _Outliner:
    def __init__(self, threads: int) -> None:
        self.threads, self.tasks, self.fields = threads, list[Function](), dict[Var, None]()

    def rewritten(self, body: Body) -> Body:
        statements: list[Stmt] = []
        for statement in body:
            if isinstance(statement, Parallel):
                statements += self._outlined(statement)
            else:
                statements.append(nodes.with_bodies(statement, self.rewritten))
        return tuple(statements)

    def _outlined(self, parallel: Parallel) -> Iterator[Stmt]:
        """Adds a task, and yields the statements that run it."""
        own = {SHARE, PART, *(var for x in nodes.walk(*parallel.body) for var in nodes.defined(x))}
        captured = [var for var in nodes.variables(*parallel.body) if var not in own]
        threads, work = Const(Builtin.INT, self.threads), (Let(SHARE, PART), *parallel.body)
        parts: nodes.Expr = threads
        if parallel.shares != self.threads or parallel.condition:
            taken = Var(ArrayType(Builtin.INT, self.threads * _COUNTER_SPACING), "taken")
            self.fields = {taken: None} | self.fields
            shares = Const(Builtin.INT, parallel.shares)
            arguments = (_field(_FRAME_POINTER, taken), PART, shares, threads)
            source = nodes.Intrinsic(Builtin.INT, "nk_next_share", arguments)
            work = (nodes.Dequeue(SHARE, source, parallel.body),)
            counters = (_field(_FRAME, taken), threads)
            if parallel.condition:
                start = (*counters, parallel.condition)
                parts = nodes.Intrinsic(Builtin.INT, "nk_start_shares", start)
            else:
                yield Call("nk_reset_shares", counters)
        self.fields |= dict.fromkeys(captured)
        unpacking = (Let(var, _field(_FRAME_POINTER, var)) for var in captured)
        task = Function(f"task{len(self.tasks)}", (_FRAME_POINTER, PART), (*unpacking, *work))
        self.tasks.append(task)
        yield from (Assign(_field(_FRAME, var), var) for var in captured)
        frame = nodes.Op(_FRAME_POINTER.type, "address_of", (_FRAME,))
        yield Call(
            "nk_parallel_for", (THREADS, nodes.Global(Builtin.VOID, task.name), frame, parts)
        )


def _field(frame: Var, var: Var) -> Member:
    return Member(var.type, frame, var.name)
