"""Symbolic evaluation of small tensors, such as shapes, one element at a time.

An element is a number, a formula of sizes, or a `Real`. An integer that the size algebra cannot
follow becomes an `Opaque` symbol, so that the algebra can go on around it: `(p + n) - p` is `n`.

Floats are followed as exact fractions. Where one becomes an integer, the fraction's formula is
taken only if the model's own rounding gives the same at every size. So `ceil(n / 5.0)` is
`(n + 4) // 5`, but `floor(n * 1.3)` is `n * 13 // 10` only for an `n` below 90.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from nnkiln.ir import intervals, ops, sizes, tabulation
from nnkiln.ir.intervals import Span
from nnkiln.ir.ratios import Ratio
from nnkiln.ir.scalars import FUNCTIONS, UndecidedError
from nnkiln.ir.sizes import Dimension, Formula, Quotient, Size, Symbol
from nnkiln.ir.types import BOOL, I32, Array, DType
from nnkiln.ir.values import Node, Value
from nnkiln.support.limits import MAX_ELEMENTS

Item: TypeAlias = "float | Formula | Real"
"""A formula stands for an integer, for a bool as 0 or 1, or for a float that is whole."""

MAX_ITEMS = 64
"""The largest tensor that is evaluated symbolically. Shapes are small; data is left to run time."""
_MAX_TABULATED = 8
_MAX_ATOMS = 24
MAX_COST = 64
"""The longest definition that is followed, in steps. One that is used twice counts twice."""
_MAX_DENOMINATOR = 1000


class Step(NamedTuple):
    """A scalar op on items. `source` is the type of the last of them."""

    op: ops.Map | ops.Cast
    source: DType
    dtype: DType
    args: tuple[Item, ...]

    @property
    def dtypes(self) -> list[DType]:
        first = BOOL if self.op == ops.Map("select") else self.source
        return [first, *[self.source] * (len(self.args) - 1)]

    def run(self, *operands: Any) -> Array:
        with np.errstate(all="ignore"):
            typed = (np.asarray(x).astype(t) for x, t in zip(operands, self.dtypes, strict=True))
            return np.asarray(self.op.evaluate(*typed)).astype(self.dtype)


class Leaf(NamedTuple):
    """An element of a tensor that is not followed any further."""

    value: Value
    position: int


class Opaque(Dimension):
    """An integer that has to be computed at run time."""

    def __init__(self, definition: Step | Leaf, span: Span) -> None:
        super().__init__("computed", int(span[0]), int(span[1]))
        self.definition, self.is_data = definition, _is_data(definition)
        is_small = max(map(abs, self.bounds)) < MAX_ELEMENTS
        self.cost: float = _cost(definition) if is_small else math.inf


class Real:
    """A float that has to be computed at run time."""

    def __init__(self, definition: Step | Leaf, span: Span) -> None:
        self.definition, self.span, self.is_data = definition, span, _is_data(definition)
        self.cost = _cost(definition)
        self.has_leaves: bool = _has_leaves(definition)
        self.ratio = _ratio_of(definition) if _can_tabulate(definition) else None
        """What it would be if nothing were rounded."""


_unknowns: WeakValueDictionary[Hashable, Formula | Real] = WeakValueDictionary()
"""Value numbering: an exporter often computes the same size several times."""


def can_follow(node: Node) -> bool:
    kinds = (ops.View, ops.Assembly, ops.Gather, ops.Cast, ops.Map, ops.Reduce, ops.Update)
    if not isinstance(node.op, kinds) or node.op.symbols:
        return False
    return all(
        x.type.is_fixed and x.type.max_size <= MAX_ITEMS for x in (*node.args, *node.results)
    )


@np.errstate(all="ignore")
def evaluate(node: Node, operands: Sequence[Array]) -> Array | None:
    """The node's result on arrays of items: plain numbers if none varies. None if unknown."""
    if not can_follow(node):
        return None
    (result,), op = node.results, node.op
    boxed = [operand.astype(object) for operand in operands]
    apply = partial(_applied, result.type.max_size <= _MAX_TABULATED)

    def function(op: ops.Map | ops.Cast, arity: int) -> Any:
        step = partial(Step, op, node.args[-1].dtype, result.dtype)
        return np.frompyfunc(lambda *args: apply(step(args)), arity, 1)

    match op:
        case ops.Map() | ops.Cast():
            items = function(op, len(boxed))(*boxed)
        case ops.Reduce(name, axes) if boxed[0].size:
            along = partial(function(ops.Map(name), 2).reduce, keepdims=True)
            items = reduce(along, axes, boxed[0])
        case ops.Gather() if operands[1].dtype != object:
            items = op.evaluate(*operands)
        case ops.Cumulate(name, axis):
            items = function(ops.Map(name), 2).accumulate(boxed[0], axis)
        case ops.Scatter(name) if name and operands[1].dtype != object:
            items = boxed[0].copy()
            function(ops.Map(name), 2).at(items, operands[1], boxed[2])
        case ops.Scatter() if operands[1].dtype != object:
            items = op.evaluate(boxed[0], operands[1], boxed[2])
        case ops.View() | ops.Assembly():
            items = op.evaluate(*boxed)
        case _:
            return None
    array = np.asarray(items, object)
    return array if any(map(_varies, array.flat)) else array.astype(result.dtype)


def leaves(value: Value, span: Span) -> Array:
    """An unknown within `span` for each element of `value`."""
    array = np.empty(sizes.fixed_all(value.shape), object)
    for position in range(array.size):
        leaf = Leaf(value, position)
        array.flat[position] = _numbered(leaf, partial(_unknown, leaf, value.dtype, span))
    return array


def span_of(item: Item) -> Span:
    if isinstance(item, Real):
        return item.span
    if isinstance(item, Formula):
        return item.bounds
    return (-math.inf, math.inf) if math.isnan(item) else (item + 0, item + 0)


def as_size(item: Item) -> Size:
    """Raises `UndecidedError` for what may be a fraction."""
    if isinstance(item, Formula):
        return item
    if isinstance(item, Real) or not float(item).is_integer():
        raise UndecidedError
    return int(item)


def opaques_in(size: Size) -> list[Opaque]:
    """In the order in which they were made."""
    found = (symbol for symbol in sizes.symbols_in(size) if isinstance(symbol, Opaque))
    return sorted(found, key=lambda symbol: symbol.key)


def _varies(item: Item) -> bool:
    return isinstance(item, Formula | Real)


def _is_data(definition: Step | Leaf) -> bool:
    """Whether the data decides it, and not the sizes alone."""
    if isinstance(definition, Leaf):
        return not definition.value.node.is_static
    return any(
        arg.is_data if isinstance(arg, Real) else depends_on_data(arg)
        for arg in definition.args
        if isinstance(arg, Real | Formula)
    )


def _cost(definition: Step | Leaf) -> float:
    """The steps that it takes. Infinite if an integer among them may not fit a size's type."""
    args = definition.args if isinstance(definition, Step) else ()
    reals = [arg for arg in args if isinstance(arg, Real)]
    opaques = [symbol for arg in args if isinstance(arg, Formula) for symbol in opaques_in(arg)]
    return 1.0 + sum(real.cost for real in reals) + sum(symbol.cost for symbol in opaques)


def depends_on_data(size: Size) -> bool:
    return any(symbol.is_data for symbol in opaques_in(size))


def _numbered(key: Hashable, make: Callable[[], Item]) -> Item:
    found = _unknowns.get(key) or make()
    if isinstance(found, Formula | Real):
        _unknowns[key] = found
    return found


def _unknown(definition: Step | Leaf, dtype: DType, span: Span) -> Item:
    if dtype.kind == "f":
        return Real(definition, span)
    return span[0] if span[0] == span[1] else Opaque(definition, span).size


def _applied(may_tabulate: bool, step: Step) -> Item:
    if not any(map(_varies, step.args)):
        number: float = step.run(*step.args).item()
        return number
    if step.op == ops.Map("select") and not _varies(step.args[0]):
        return step.args[1 if step.args[0] else 2]
    try:
        if _is_exact(size := _on_sizes(step, *map(as_size, step.args)), step.dtype):
            return size
    except UndecidedError:
        pass
    if may_tabulate and step.dtype.kind != "f" and step.source.kind == "f":
        return _numbered(step, partial(_from_floats, step))
    return _numbered(step, lambda: _unknown(step, step.dtype, _span(step)))


def _on_sizes(step: Step, *args: Size) -> Size:
    if isinstance(step.op, ops.Cast):
        return FUNCTIONS["ne"].on_sizes(*args, 0) if step.dtype == BOOL else args[0]
    match step.op.function, args:
        case "select", [test, a, b]:
            return _selected(test, a, b)
        case "div", [a, b] if step.source.kind == "f":
            if not sizes.at_most(1, b) or (quotient := sizes.exact_quotient(a, b)) is None:
                raise UndecidedError
            return quotient
        case "not", [a] if step.source == BOOL:
            return 1 - a
        case "and" | "or" | "xor" as name, _ if step.source == BOOL:
            return FUNCTIONS[{"and": "min", "or": "max", "xor": "ne"}[name]].on_sizes(*args)
    return FUNCTIONS[step.op.function].on_sizes(*args)


def _selected(test: Size, a: Size, b: Size) -> Size:
    if isinstance(a - b, int):
        return b + test * (a - b)
    # As in `n == 1 ? 1 : n`, one side may be right in both cases.
    if tabulation.always(lambda chosen, gap: (chosen == 0) | (gap == 0), test, a - b):
        return b
    if tabulation.always(lambda chosen, gap: (chosen == 1) | (gap == 0), test, a - b):
        return a
    raise UndecidedError


def _is_exact(size: Size, dtype: DType) -> bool:
    """Whether the type holds the formula's every value. Formulas neither round nor wrap."""
    low, high = sizes.bounds(size)
    if len(sizes.atoms_in(size)) > _MAX_ATOMS or len(sizes.terms(size)) > _MAX_ATOMS:
        return False
    if dtype.kind == "f":
        return max(-low, high) <= 2 << int(np.finfo(dtype).nmant)
    if not depends_on_data(size):  # it may become C, whose sizes have 32 bits on a small processor
        numerators = (x.numerator for x in sizes.atoms_in(size) if isinstance(x, Quotient))
        is_short = all(intervals.fits(sizes.bounds(part), I32) for part in (size, *numerators))
        return intervals.fits((low, high), dtype) and (is_short or isinstance(size, int))
    # A position that is an input may be any int64. Sums with it are taken not to wrap: a length
    # that still depends on it is computed as the model does, and checked against its bounds.
    is_position = dtype.kind == "i" and dtype.itemsize >= 4
    return intervals.fits((low, high), dtype) or (is_position and max(-low, high) < 2**80)


def _span(step: Step) -> Span:
    spans = list(map(span_of, step.args))
    if isinstance(step.op, ops.Cast):
        source = intervals.within_type(spans[0], step.source)
        span: Span | None = intervals.of_cast(source, step.source, step.dtype, _is_data(step))
    else:
        span = intervals.of_function(step.op.function, step.source, *spans)
    return intervals.within_type(span, step.dtype)


# Floats


def _from_floats(step: Step) -> Item:
    """A cast to an integer or a comparison, computed at every size as the model computes it."""
    if not _can_tabulate(step) or not tabulation.can_enumerate(symbols := _symbols(step)):
        return _unknown(step, step.dtype, _span(step))
    guess, spans = _guess(step), []
    for points in tabulation.all_points(symbols):
        values = _values_at(step, points)
        spans.append((int(values.min()), int(values.max())))
        if guess is not None and np.any(values != tabulation.values_at(guess, points)):
            guess = None
    return _unknown(step, step.dtype, intervals.hull(*spans)) if guess is None else guess


def _guess(step: Step) -> Size | None:
    """The formula that the step would have if floats were not rounded."""
    ratios = [ratio for arg in step.args if (ratio := _ratio(arg))]
    if len(ratios) < len(step.args):
        return None
    if isinstance(step.op, ops.Cast):
        guess = ratios[0].trunc()
    else:
        guess = FUNCTIONS[step.op.function].on_sizes((ratios[0] - ratios[1]).numerator, 0)
    return guess if _is_exact(guess, step.dtype) else None


def _ratio(item: Item) -> Ratio | None:
    if isinstance(item, Real):
        return item.ratio
    if isinstance(item, Formula):
        return Ratio(item)
    if not math.isfinite(item):
        return None
    return Ratio(*Fraction(item).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio())


_ON_RATIOS: dict[str, Callable[..., Ratio]] = {
    "cast": lambda a: a,
    "add": Ratio.__add__,
    "sub": Ratio.__sub__,
    "mul": Ratio.__mul__,
    "div": Ratio.__truediv__,
    "neg": Ratio.__neg__,
    "min": Ratio.minimum,
    "max": Ratio.maximum,
    "abs": lambda a: a.maximum(-a),
    "floor": lambda a: Ratio(a.floor()),
    "ceil": lambda a: Ratio(a.ceil()),
    "trunc": lambda a: Ratio(a.trunc()),
    "rint": lambda a: Ratio((a + Ratio(1, 2)).floor()),
}


def _ratio_of(step: Step | Leaf) -> Ratio | None:
    assert isinstance(step, Step)
    function = _ON_RATIOS.get(step.op.function if isinstance(step.op, ops.Map) else "cast")
    ratios = list(map(_ratio, step.args))
    try:
        ratio = function(*ratios) if function and all(ratios) else None
    except ZeroDivisionError:
        return None
    parts = (ratio.numerator, ratio.denominator) if ratio else ()
    sizes_of_parts = (len(sizes.terms(part)) + len(sizes.atoms_in(part)) for part in parts)
    return ratio if sum(sizes_of_parts) <= _MAX_ATOMS else None


def _has_leaves(definition: Step | Leaf) -> bool:
    """Whether a float goes into it that does not follow from formulas."""
    if isinstance(definition, Leaf):
        return True
    return any(arg.has_leaves for arg in definition.args if isinstance(arg, Real))


def _can_tabulate(definition: Step | Leaf) -> bool:
    return not _has_leaves(definition) and _cost(definition) <= MAX_COST


def _symbols(step: Step | Leaf) -> frozenset[Symbol]:
    assert isinstance(step, Step)
    inner = (_symbols(arg.definition) for arg in step.args if isinstance(arg, Real))
    return sizes.symbols_in(*(arg for arg in step.args if isinstance(arg, Formula))).union(*inner)


def _values_at(step: Step | Leaf, points: tabulation.Points) -> Array:
    assert isinstance(step, Step)

    def operand(arg: Item) -> Any:
        if isinstance(arg, Real):
            return _values_at(arg.definition, points)
        return tabulation.values_at(arg, points) if isinstance(arg, Formula) else arg

    return step.run(*map(operand, step.args))
