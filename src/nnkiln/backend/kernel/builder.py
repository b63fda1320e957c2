"""Collects the statements of a function, with scopes, fresh names and value numbering."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nnkiln.backend.kernel.nodes import (
    Block,
    Body,
    Dequeue,
    Expr,
    For,
    If,
    Let,
    Parallel,
    Stmt,
    Var,
)
from nnkiln.backend.kernel.types import PointerType, Type


class Builder:
    def __init__(self) -> None:
        self._statements: list[Stmt] = []
        self._named: list[dict[Expr, Var]] = [{}]
        """For each open scope, the constants that it can see."""
        self._counts: Counter[str] = Counter()

    @property
    def body(self) -> Body:
        return tuple(self._statements)

    def add(self, statement: Stmt) -> None:
        self._statements.append(statement)

    def fresh(self, type: Type, stem: str) -> Var:
        """A variable whose name nothing in scope has."""
        self._counts[stem] += 1
        return Var(type, f"{stem}{self._counts[stem] - 1}")

    def let(self, stem: str, value: Expr) -> Var:
        """A constant that holds the value: one that is in scope already, if there is one."""
        if (var := self._named[-1].get(value)) is None:
            var = self._named[-1][value] = self.fresh(value.type, stem)
            self.add(Let(var, value))
        return var

    def forget(self, keeps_pointers: bool = False) -> None:
        """Reuse no constant of this scope, since memory that they were loaded from has changed."""
        own = self._named[-1].items() if keeps_pointers else ()
        pointers = {value: var for value, var in own if isinstance(var.type, PointerType)}
        self._named[-1] = (self._named[-2] if len(self._named) > 1 else {}) | pointers

    @contextmanager
    def inside(self, statement: For | If | Block | Parallel | Dequeue) -> Iterator[None]:
        """Adds the statement, with all that is added meanwhile as its body."""
        with self._scope() as body:
            yield
        self.add(replace(statement, body=tuple(body)))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Gives the `If` that was just added its other branch."""
        last = self._statements.pop()
        assert isinstance(last, If)
        with self._scope() as body:
            yield
        self.add(replace(last, otherwise=tuple(body)))

    @contextmanager
    def _scope(self) -> Iterator[list[Stmt]]:
        outer, counts = self._statements, self._counts.copy()
        self._statements = []
        self._named.append(dict(self._named[-1]))
        yield self._statements
        self._named.pop()
        self._statements, self._counts = outer, counts
