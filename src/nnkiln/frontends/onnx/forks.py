"""Ranks that are decided at run time, as that of `squeeze(dim)` on an axis that varies.

A tensor's rank is fixed. So the nodes that follow such a decision are imported twice, once under
each answer, up to where the ranks agree again (tail duplication). That region becomes a branch.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from onnx import NodeProto

from nnkiln.frontends.onnx import graphs
from nnkiln.ir import ops, sizes, tensor, tracing
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.symbolic import depends_on_data, opaques_in
from nnkiln.ir.types import BOOL
from nnkiln.ir.values import Value, size_value
from nnkiln.nn import branches, lengths
from nnkiln.nn.constants import NotConstantError
from nnkiln.nn.lists import Datum
from nnkiln.support import limits
from nnkiln.support.errors import NnkilnError

if TYPE_CHECKING:
    from nnkiln.frontends.onnx.importer import Scope

_REGIONS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
"""The numbers of nodes that are tried, in turn."""

_Answers: TypeAlias = "dict[Size | Value, bool]"
_answers: ContextVar[_Answers] = ContextVar("answers")
_caller: ContextVar[Symbol | None] = ContextVar("caller", default=None)
"""In a subgraph or a function: a mark from before the node that runs it."""


class Fork(Exception):  # noqa: N818 (it is control flow, as StopIteration is)
    """A rule needs to know a condition. `cases` say what it means that it is true, and false."""

    def __init__(self, condition: Value, cases: tuple[str, str]) -> None:
        self.condition, self.cases, self.key = tensor.truth(condition), cases, _key(condition)
        (self.formula,) = lengths.formulas_in(self.condition)
        self.layers = tracing.current_origin.get()


class _ApartError(Exception):
    """The ranks still differ at the end of a region."""


class _RefusedError(Exception):
    """The nodes cannot be imported under one answer."""

    def __init__(self, answer: bool, error: NnkilnError) -> None:
        self.answer, self.error = answer, error


def assumed(condition: Value) -> bool | None:
    """What a condition is, if that is known or is assumed for the nodes being imported."""
    key = _key(condition)
    return bool(key) if isinstance(key, int) else _answers.get({}).get(key)


def _key(condition: Value) -> Size | Value:
    """Its formula if it has one, so that the same test elsewhere gets the same answer."""
    formula = lengths.formula_of(tensor.truth(condition))
    return condition if formula is None else formula


def run(scope: Scope, nodes: Sequence[NodeProto], outputs: Sequence[str], ends: bool) -> None:
    """Import the nodes, which are in topological order. `ends` says that no others follow."""
    left, caller, postponed = deque(nodes), _caller.get(), set[int]()
    with _assuming({}) as answers:
        while left:
            try:
                with tracing.setting(_caller, sizes.mark()):
                    scope.run_node(left[0])
                left.popleft()
                continue
            except Fork as found:
                fork = found
            # What does not depend on the fork goes first, and so stays out of the branch.
            others, dependent = _partitioned(list(left))
            if others and id(left[0]) not in postponed:
                postponed.add(id(left[0]))
                left = deque((*others, *dependent))
                continue
            refused = None
            try:
                left = deque(_rejoined(scope, fork, list(left), outputs, ends))
                continue
            except _RefusedError as error:
                refused = error
            except _ApartError:
                if not ends:
                    raise
                if caller and sizes.predates(caller, fork.formula) and not opaques_in(fork.formula):
                    # The nodes after the caller may bring the ranks together.
                    fork.condition = size_value(fork.formula).astype(BOOL)
                    raise fork from None
            with scope.located(left[0]):
                answers[fork.key] = _insisted(fork, refused)


def _partitioned(nodes: Sequence[NodeProto]) -> tuple[list[NodeProto], list[NodeProto]]:
    """The nodes that do not depend on the first, and the first with those that do."""
    others, region, names = [], [nodes[0]], set(nodes[0].output)
    for node in nodes[1:]:
        if names.isdisjoint(filter(None, graphs.reads(node))):
            others.append(node)
        else:
            region.append(node)
            names.update(node.output)
    return others, region


def _rejoined(
    scope: Scope, fork: Fork, nodes: Sequence[NodeProto], outputs: Sequence[str], ends: bool
) -> Sequence[NodeProto]:
    """Import as few of the first nodes as will do as a branch, and return the others."""

    def arm(answer: bool, count: int, live: Sequence[str]) -> list[Datum]:
        inner = scope.child()
        try:
            with _assuming({fork.key: answer}):
                run(inner, nodes[:count], live, ends and count == len(nodes))
            return inner.results(live)
        except NnkilnError as error:
            raise _RefusedError(answer, error) from error

    for count in dict.fromkeys(min(count, len(nodes)) for count in _REGIONS):
        needed = {*outputs, *(name for node in nodes[count:] for name in graphs.reads(node))}
        live = [name for node in nodes[:count] for name in node.output if name and name in needed]
        then, otherwise = partial(arm, True, count, live), partial(arm, False, count, live)
        reconcile = partial(_reconciled, ends and count == len(nodes) and scope.depth > 1)
        with suppress(branches.RanksDifferError, _ApartError), tracing.origin(*fork.layers):
            results = branches.choose(fork.condition, then, otherwise, reconcile)
            scope.names.update(zip(live, results, strict=True))
            return nodes[count:]
    raise _ApartError


def _reconciled(leaves_subgraph: bool, a: Value, b: Value) -> tuple[Value, Value]:
    if a.shape != b.shape and branches.is_shape(a) and branches.is_shape(b):
        raise _ApartError  # the shapes of tensors whose ranks differ
    if leaves_subgraph and a.dtype == b.dtype == BOOL and a.type.size == b.type.size == 1:
        shape = max(a.shape, b.shape)  # a loop's condition, whose rank does not matter
        return a.reshape(shape), b.reshape(shape)
    return a, b


def _insisted(fork: Fork, refused: _RefusedError | None) -> bool:
    """Settle on one answer, and make a run stop at the sizes that give the other."""
    if depends_on_data(fork.formula):
        raise NotConstantError(
            fork.condition, f"its condition decides whether {' or '.join(fork.cases)}"
        )
    symbols = sizes.symbols_in(fork.formula)
    at_largest = sizes.substitute(fork.formula, {x: x.bounds[1] for x in symbols})
    answer = not refused.answer if refused else bool(at_largest)
    names = " and ".join(sorted(f"'{x.name}'" for x in symbols))
    cause = str(refused.error).partition("\n")[0] if refused else "an output would change its rank"
    with tracing.origin(*fork.layers):
        tensor.check(fork.condition if answer else ~fork.condition, ops.Fault.BAD_SIZE)
        tracing.warn(
            f"its rank depends on {names}, and a run stops where {fork.cases[answer]}",
            f"there, {cause}",
            "compile such sizes on their own, or rule them out with the bounds of --dim",
        )
    return answer


def _assuming(more: _Answers) -> AbstractContextManager[_Answers]:
    answers = {**_answers.get({}), **more}
    limits.check_nesting(len(answers))
    return tracing.setting(_answers, answers)
