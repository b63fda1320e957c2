"""Abstract interpretation of the float ops on dequantised tensors, in terms of their integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkiln.analysis.ranges import cannot_wrap, range_of, type_range
from nnkiln.ir import ops, tensor
from nnkiln.ir.composites import Normalized, Softmax
from nnkiln.ir.sizes import lower, upper
from nnkiln.ir.static import known
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import BOOL, F32, F64, I8, I32, U8
from nnkiln.ir.values import Node, Value, constant, elementwise, in_order, lift, types_of
from nnkiln.passes.integer.linear import MAX_FIXED, Linear, Term, compact, largest, unit_for
from nnkiln.passes.integer.softmax import MAX_LENGTH, log_softmax, softmax
from nnkiln.passes.integer.tables import Table

_MAX_TERMS = 16
_MAX_CONSTANT = 1 << 22
_FOLLOWED = (
    ops.Map,
    ops.Cast,
    ops.View,
    ops.Assembly,
    ops.Gather,
    ops.Pool,
    ops.Reduce,
    Normalized,
)


class Meaning(NamedTuple):
    """What is known of a value. Either part may be None."""

    linear: Linear | None = None
    table: Table | None = None


class Reals:
    """Finds the meanings of values on demand, and keeps them so that their integers are shared."""

    def __init__(self, has_fast_floats: bool) -> None:
        self.has_fast_floats = has_fast_floats
        self._found: dict[Value, Meaning] = {}
        self._views: dict[tuple[ops.Op, Value], Value] = {}

    def __getitem__(self, value: Value) -> Meaning:
        for node in in_order([value.node], self._is_end):
            with origin(*node.origin), np.errstate(all="ignore"):
                self._found[node.results[0]] = self._derived(node.results[0])
        if value not in self._found:
            self._found[value] = _of_source(value)
        return self._found[value]

    def _is_end(self, node: Node) -> bool:
        value = node.results[0]
        if node.is_static or value in self._found or value.dtype in (I8, U8):
            return True
        is_followed = value.dtype == F32 or isinstance(node.op, ops.Map | ops.Cast | ops.View)
        return not (is_followed and isinstance(node.op, _FOLLOWED))

    def table_of(self, value: Value) -> Table | None:
        """For the op that gives `value`, even if it gives bytes."""
        tables = [table for arg in value.args if (table := self[arg].table)]
        if len(tables) < len(value.args):
            return None
        if isinstance(value.op, ops.Map | ops.Cast):
            return Table.of_op(value.op, value.dtype, tables)
        if isinstance(value.op, ops.View) and (source := tables[0].source) is not None:
            moved = self._views.setdefault((value.op, source), value.with_args(source))
            return replace(tables[0], source=moved)
        return None

    def _derived(self, value: Value) -> Meaning:
        table = self.table_of(value)
        if value.dtype != F32:
            return Meaning(None, table)
        # A table is the cheapest form of a curve, unless the bytes themselves can stand for it.
        linear = self._linear(value)
        is_kept = linear and (_bytes_of(linear) or isinstance(value.op, ops.View))
        if table and not table.is_affine and not is_kept:
            linear = table.as_linear(value if self.has_fast_floats else None)
        is_usable = linear and np.isfinite(linear.magnitude + linear.error)
        if linear and is_usable and len(linear.terms) > _MAX_TERMS:
            linear = linear.collapsed()
        return Meaning(linear if is_usable else None, table)

    def _linear(self, value: Value) -> Linear | None:
        op, args = value.op, value.args
        if isinstance(op, ops.Cast):
            return _of_integers(args[0])
        if op == ops.Map("div") and (dividend := self[args[0]].linear):
            return _divided(dividend, args[1])
        forms = [form for arg in args if arg.dtype == F32 and (form := self[arg].linear)]
        if len(forms) < sum(arg.dtype == F32 for arg in args):
            return None
        match op, forms:
            case ops.Map("add"), [a, b]:
                return a + b
            case ops.Map("sub"), [a, b]:
                return a + b.scaled(-1)
            case ops.Map("neg"), [a]:
                return a.scaled(-1)
            case ops.Map("mul"), [a, b]:
                return _product(a, b)
            case ops.View(), [a] if a.is_uniform or isinstance(op, ops.Transpose):
                shape = args[0].shape
                return a.moved(
                    lambda x: value.with_args(tensor.broadcast_to(x, shape)), op.evaluate
                )
            case ops.Reduce(function="add") | ops.Pool(function="add"), [a]:
                return _summed(value, a)
            case Normalized(axis), [a] if (x := _bytes_of(a)) and x.scale > 0:
                if 0 < upper(value.shape[axis]) <= MAX_LENGTH:
                    layer = softmax if isinstance(op, Softmax) else log_softmax
                    return layer(tensor.broadcast_to(x.integers, value.shape), float(x.scale), axis)
            case ops.Map("select"), _:
                return _chosen(value, forms, [self._condition(args[0])])
            case _ if selects(value) or op in (ops.Map("min"), ops.Map("max")):
                return _chosen(value, forms, after=args[len(forms) :])
        return None

    def _condition(self, test: Value) -> Value:
        """A comparison of reals as one of integers, if that is possible without an error."""
        if not (isinstance(test.op, ops.Map) and test.dtype == BOOL and test.args[0].dtype == F32):
            return test
        a, b = (self[arg].linear for arg in test.args)
        gap = (a + b.scaled(-1)).with_bias() if a and b and not (a.error or b.error) else None
        if gap is None or not (gap.terms[0].scale > 0).all():
            return test
        holds = elementwise(test.op.function, gap.terms[0].integers, 0)
        return tensor.broadcast_to(holds, test.shape)


def selects(value: Value) -> bool:
    """Whether it only moves elements or picks the extreme ones, as any rising function allows."""
    if isinstance(op := value.op, ops.Pool | ops.Reduce):
        return op.function in ("min", "max") and lower(op.terms(*types_of(value.args))) > 0
    return isinstance(op, ops.View | ops.Assembly | ops.Gather)


def _of_source(value: Value) -> Meaning:
    if not value.node.is_static:
        return Meaning(None, Table.of_bytes(value) if value.dtype in (I8, U8) else None)
    if (data := known(value)) is None or not data.size:
        return Meaning()
    is_number = value.dtype == F32 and data.size <= _MAX_CONSTANT and np.isfinite(data).all()
    linear = Linear((), compact(data)) if is_number else None
    return Meaning(linear, Table.of_number(data) if data.size == 1 else None)


def _of_integers(x: Value) -> Linear | None:
    """Without their zero point and their widening, which would only cost instructions."""
    offset = compact(0)
    while True:
        match x:
            case Value(ops.Map("sub"), (inner, zero)) if (data := known(zero)) is not None:
                if inner.shape != x.shape or not cannot_wrap(x):
                    break
                x, offset = inner, compact(offset - data.astype(F64))
            case Value(ops.Cast(), (inner,)) if np.can_cast(inner.dtype, x.dtype):
                x = inner
            case _:
                break
    if x.dtype.kind == "f" or not np.can_cast(x.dtype, I32):
        return None
    reach = max(map(abs, type_range(x.dtype) if x.dtype.itemsize < 4 else (*range_of(x), 1)))
    return Linear((Term(x, reach, compact(1)),), offset)


def _bytes_of(form: Linear) -> Term | None:
    """The only term, if it is a tensor of bytes that has one scale and one offset."""
    is_simple = len(form.terms) == 1 and form.is_uniform
    return form.terms[0] if is_simple and form.terms[0].integers.dtype in (I8, U8) else None


def _product(a: Linear, b: Linear) -> Linear:
    if not (a.terms and b.terms):
        return a.scaled(b.offset) if a.terms else b.scaled(a.offset)
    a, b = a.collapsed(), b.collapsed()
    term, error = a.terms[0].times(b.terms[0])
    return Linear.of(term, error + a.error * b.magnitude + b.error * a.magnitude)


def _divided(form: Linear, divisor: Value) -> Linear | None:
    """By a constant, or by a size that varies, as in the mean over a length."""
    if (numbers := known(divisor)) is not None:
        return form.scaled(1 / numbers.astype(F64))
    match divisor:
        case Value(ops.Cast(), (Value(ops.SizeOf(size)),)) if lower(size) > 0:
            fine = form.in_units(unit := unit_for([form]))
            quotient = replace(fine.terms[0], integers=fine.terms[0].integers / lift(size, I32))
            return Linear.of(quotient, fine.error / lower(size) + unit)
    return None


def _summed(value: Value, form: Linear) -> Linear | None:
    assert isinstance(value.op, ops.Anchor)
    count = value.op.terms(*types_of(value.args))
    limit, offset = (2**31 - 1) // max(upper(count), 1), compact(0)
    if not form.offset.ndim and isinstance(count, int):  # It is added once, not to each term.
        form, offset = replace(form, offset=compact(0)), form.offset * count
    whole = form.with_bias(limit=limit) if form.is_uniform else None
    whole = whole or form.in_units(unit_for([form], min(limit / 2, MAX_FIXED)))
    (term,) = whole.terms
    if term.reach > limit:
        return None
    sums = value.with_args(tensor.broadcast_to(term.integers, value.args[0].shape))
    total = Term(sums, term.reach * upper(count), term.scale)
    return Linear((total,), offset, whole.error * upper(count))


def _chosen(
    value: Value, forms: Sequence[Linear], before: Sequence[Value] = (), after: Sequence[Value] = ()
) -> Linear | None:
    """For an op whose elements are among those of its float operands, whatever their scale.

    `before` and `after` are its other operands.
    """
    if not any(form.terms for form in forms):
        return None
    operands, result = _on_one_grid(forms) or _in_one_unit(forms)
    shapes = (arg.shape for arg in value.args if arg.dtype == F32)
    spread = (tensor.broadcast_to(x, shape) for x, shape in zip(operands, shapes, strict=True))
    term = replace(result.terms[0], integers=value.with_args(*before, *spread, *after))
    return replace(result, terms=(term,))


def _on_one_grid(forms: Sequence[Linear]) -> tuple[list[Value], Linear] | None:
    """The forms' own integers, if they mean the same in each, and the form that says what."""
    first, *others = (form for form in forms if form.terms)
    if len(first.terms) > 1 or not first.is_uniform or not first.terms[0].scale > 0:
        return None
    (term,), operands = first.terms, []
    (low, high), reach = (
        type_range(term.integers.dtype),
        max(x.terms[0].reach for x in (first, *others)),
    )
    for form in forms:
        if form.terms:
            is_same = len(form.terms) == 1 and form.is_uniform and form.offset == first.offset
            own = form.terms[0]
            if not (
                is_same and (own.scale, own.integers.dtype) == (term.scale, term.integers.dtype)
            ):
                return None
            operands.append(own.integers)
        else:
            exact = (form.offset - first.offset) / term.scale
            whole = np.rint(exact).clip(low, high)
            if largest(exact - whole) > 2.0**-20:
                return None
            operands.append(constant(whole, term.integers.dtype))
            reach = max(reach, int(largest(whole)))
    error = max(form.error for form in forms)
    return operands, Linear((replace(term, reach=reach),), first.offset, error)


def _in_one_unit(forms: Sequence[Linear]) -> tuple[list[Value], Linear]:
    unit = unit_for(forms)
    fixed = [form.in_units(unit) for form in forms]
    widest = max((form.terms[0] for form in fixed), key=lambda term: term.reach)
    return [x.terms[0].integers for x in fixed], Linear.of(widest, max(x.error for x in fixed))
