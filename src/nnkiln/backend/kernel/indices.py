"""Turns a formula of the size algebra into plain arithmetic on variables and numbers."""

from __future__ import annotations

from functools import partial, reduce

from nnkiln.backend.kernel.nodes import Const, Expr, Index, Intrinsic, Op, arithmetic
from nnkiln.backend.kernel.types import Builtin
from nnkiln.ir import sizes
from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size


def expanded(index: Index) -> Expr:
    values: dict[Atom, Expr] = dict(zip(index.symbols, index.values, strict=True))

    def formula(size: Size) -> Expr:
        total: Expr | None = None
        for atoms, factor in sorted(sizes.terms(size), key=lambda term: term[1] < 0):
            factors = [atom(each) for each in atoms]
            if abs(factor) != 1 or not factors:
                factors.append(Const(Builtin.INDEX, abs(factor)))
            term = reduce(partial(arithmetic, "mul"), factors)
            if total is None:
                total = Op(Builtin.INDEX, "neg", (term,)) if factor < 0 else term
            else:
                total = arithmetic("sub" if factor < 0 else "add", total, term)
        return total or Const(Builtin.INDEX, 0)

    def atom(found: Atom) -> Expr:
        match found:
            # Sizes round down. C's division does so only if neither operand is negative.
            case Quotient(numerator=a, denominator=b) if sizes.lower(b) > 0 and sizes.at_most(0, a):
                return arithmetic("div", formula(a), formula(b))
            case Quotient(numerator=a, denominator=b):
                return Intrinsic(Builtin.INDEX, "size_div", (formula(a), formula(b)))
            case Minimum(a=a, b=b):
                return Intrinsic(Builtin.INDEX, "size_min", (formula(a), formula(b)))
        return values[found]

    return formula(index.size)
