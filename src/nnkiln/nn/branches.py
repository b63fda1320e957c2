"""Branches whose two sides give different sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from nnkiln.ir import control, ops, sizes, symbolic, tensor
from nnkiln.ir.graph import Graph
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.static import evaluated, known
from nnkiln.ir.tracing import collecting_effects
from nnkiln.ir.types import replaced
from nnkiln.ir.values import Node, Value, next_serial, size_value
from nnkiln.nn import lengths, lists
from nnkiln.nn.constants import NotConstantError
from nnkiln.nn.lists import Datum
from nnkiln.support.errors import require


class RanksDifferError(NotConstantError):
    """The sides of a branch give tensors that cannot be one tensor, whatever its sizes."""

    def __init__(self, condition: Value, a: object, b: object) -> None:
        super().__init__(condition, f"its condition chooses {a} or {b}")
        self.cases = f"it gives {a}", f"it gives {b}"


class _Arm(NamedTuple):
    results: list[Value]
    effects: list[Node]


def choose(
    condition: Value,
    then: Callable[[], Sequence[Datum]],
    otherwise: Callable[[], Sequence[Datum]],
    reconcile: Callable[[Value, Value], tuple[Value, Value]] = lambda a, b: (a, b),
) -> list[Datum]:
    """Choose by a bool scalar. If it is known already, the other function is never called.

    `reconcile` may reshape a pair of results to one rank, before they are compared.
    """
    if (decided := known(condition)) is not None:
        return list(then() if decided else otherwise())
    start, mark = next_serial(), sizes.mark()
    with collecting_effects() as first_effects:
        first = then()
    with collecting_effects() as second_effects:
        second = otherwise()
    require(len(first) == len(second), "its branches differ in their number of outputs")
    layouts = [lists.joined(mark, *pair) for pair in zip(first, second, strict=True)]
    arms = []
    for results, effects in ((first, first_effects), (second, second_effects)):
        with collecting_effects() as checks:
            arms.append(_Arm(lists.as_tensors(results, layouts), effects + checks))
    for at, pair in enumerate(zip(*(arm.results for arm in arms), strict=True)):
        a, b = arms[0].results[at], arms[1].results[at] = reconcile(*pair)
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise RanksDifferError(condition, a.type, b.type)
    return lists.from_tensors(_merged(condition, arms, start, mark), layouts)


def _merged(condition: Value, arms: Sequence[_Arm], start: int, mark: Symbol) -> list[Value]:
    pairs = list(zip(*(arm.results for arm in arms), strict=True))

    @cache
    def either_size(a: Size, b: Size) -> Size:
        chosen = tensor.where(condition, size_value(a), size_value(b))
        if not symbolic.depends_on_data(*lengths.formulas_in(condition)):
            return lengths.length_of(chosen)
        low, high = min(map(sizes.lower, (a, b))), sizes.maximum(a, b)
        return tensor.measure(chosen, lengths.layer_name(), low, high)

    agreed: dict[tuple[int, int], Size] = {}
    padded: dict[tuple[int, int], tuple[int, int]] = {}
    for number, (x, y) in enumerate(pairs):
        for axis, (a, b) in enumerate(zip(x.shape, y.shape, strict=True)):
            if a != b and sizes.predates(mark, a, b):
                agreed[number, axis] = either_size(a, b)
            elif a != b:
                # A side measures it. Each pads the axis to its bound, and gives its real length.
                padded[number, axis] = min(map(sizes.lower, (a, b))), max(map(sizes.upper, (a, b)))

    def body(arm: _Arm) -> Graph:
        results = arm.results.copy()
        real = [size_value(results[number].shape[axis]) for number, axis in padded]
        with collecting_effects() as checks:
            for (number, axis), size in agreed.items():
                x = results[number]
                results[number] = tensor.restated(x, replaced(x.shape, axis, size))
            for (number, axis), (_, high) in padded.items():
                results[number] = tensor.pad_to(results[number], axis, high)
        return Graph((), (*results, *real), (*arm.effects, *checks))

    results = control.either(condition, list(map(body, arms)), start)
    for ((number, axis), span), length in zip(padded.items(), results[len(pairs) :], strict=True):
        size = tensor.measure(length, lengths.layer_name(), *span)
        results[number] = tensor.narrow(results[number], axis, 0, size)
    # A choice between shapes stays arithmetic, which the size algebra can follow.
    measures = any(isinstance(node.op, ops.Measure) for arm in arms for node in arm.effects)
    for number, (x, y) in enumerate(pairs):
        if x.type == y.type and is_shape(x) and is_shape(y) and not measures:
            results[number] = tensor.where(condition, x, y)
    return results[: len(pairs)]


def is_shape(x: Value) -> bool:
    """Whether `x` is a few numbers that follow from the sizes alone."""
    is_short = x.rank <= 1 and x.type.max_size <= symbolic.MAX_ITEMS
    return is_short and (x.rank == 0 or not x.type.is_float) and evaluated(x) is not None
