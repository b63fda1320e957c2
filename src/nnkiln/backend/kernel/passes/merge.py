"""Merges kernels that differ only in their integers, for targets where code has to be small.

The merged kernel reads those integers from a table, and each original becomes a call of it. Those
of a reduction's loops stay literals, since they would take the accumulators' registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.indices import expanded
from nnkiln.backend.kernel.nodes import Body, Const, Expr, For, Function, Index, Node, Stmt, Var
from nnkiln.backend.kernel.types import ArrayType, PointerType, is_element
from nnkiln.ir.types import I32

_NUMBERS = Var(PointerType(I32, is_const=True, is_restrict=True), "numbers")


def merge_alike(kernels: Sequence[Function]) -> Iterator[Function]:
    """Functions that define the names of all the kernels."""
    groups: defaultdict[object, list[tuple[Function, list[Const]]]] = defaultdict(list)
    for kernel in kernels:
        skeleton, numbers = _taken_apart(kernel)
        groups[kernel.parameters, skeleton].append((kernel, numbers))
    for group in groups.values():
        yield from _merged(group) if len(group) > 1 else [group[0][0]]


def _taken_apart(kernel: Function) -> tuple[Body, list[Const]]:
    """The body with 0 for each integer that may differ, and those integers in order."""
    numbers = []

    def take(number: Const) -> Expr:
        numbers.append(number)
        return Const(number.type, 0)

    return _with_numbers(kernel.body, take), numbers


def _merged(group: list[tuple[Function, list[Const]]]) -> Iterator[Function]:
    first, in_turn = group[0][0], zip(*(numbers for _, numbers in group), strict=True)
    # For the values that an integer has in the kernels, its position in the table.
    columns: dict[tuple[float, ...], int] = {}

    def looked_up(number: Const) -> Expr:
        values = tuple(each.value for each in next(in_turn))
        if len(set(values)) == 1:
            return number
        entry = nodes.address(_NUMBERS, columns.setdefault(values, len(columns)))
        if is_element(number.type):
            return nodes.cast(nodes.Load(I32, entry), number.type)
        return nodes.Load(number.type, entry)

    body = _with_numbers(first.body, looked_up)
    name, table = f"like_{first.name}", Var(ArrayType(I32, len(columns)), _NUMBERS.name)
    yield Function(name, first.parameters + (_NUMBERS,) * bool(columns), body)

    for at, (kernel, _) in enumerate(group):
        row = nodes.Aggregate(table.type, tuple(Const(I32, values[at]) for values in columns))
        call = nodes.Call(name, kernel.parameters + (table,) * bool(columns))
        statements = (nodes.Let(table, row), call) if columns else (call,)
        yield replace(kernel, body=statements, is_inline=True)


def _with_numbers(
    body: Body, change: Callable[[Const], Expr], counters: frozenset[Var] = frozenset()
) -> Body:
    """`counters` are those of the reduction's loops around the body."""

    def rewritten(statement: Stmt) -> Stmt:
        inner = counters
        if isinstance(statement, For) and statement.is_innermost:
            inner |= {statement.counter}
        own = [part for part in nodes.children(statement) if isinstance(part, Expr)]
        keeps_literals = not inner.isdisjoint(nodes.variables(*own))

        def visit(part: Node) -> Node:
            if isinstance(part, Stmt):
                return _with_numbers((part,), change, inner)[0]
            if isinstance(part, Index):
                return visit(expanded(part))
            if isinstance(part, Const) and not keeps_literals and _fits_table(part):
                return change(part)
            return nodes.with_children(part, visit)

        return nodes.with_children(statement, visit)

    return tuple(map(rewritten, body))


def _fits_table(number: Const) -> bool:
    is_integer = number.type.kind in "iu" if is_element(number.type) else True
    return is_integer and -(2**31) <= number.value < 2**31
