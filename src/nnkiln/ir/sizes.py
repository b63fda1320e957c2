"""Symbolic integers with bounds: dynamic sizes, loop counters and addresses.

A `Size` is an `int` or a `Formula`: a polynomial over symbols, floor quotients and minima, kept in
a normal form so that `==` is a useful test of equality. A remainder is written `a - a // b * b`,
which makes `a // b * b + a % b` collapse to `a` by plain polynomial arithmetic. Order is decided
from bounds alone: `at_most` answers "provably", and its negation proves nothing.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

Size: TypeAlias = "int | Formula"
Bindings: TypeAlias = "Mapping[Symbol, Size]"
Monomial: TypeAlias = "tuple[Atom, ...]"

_serials = itertools.count()
_MAX_ELIMINATED = 14
"""The most atoms in a formula that gets tight bounds. Each can double the time."""


class Atom(ABC):
    """A variable of the polynomials: a symbol, a floor quotient or a minimum."""

    key: tuple[Any, ...]
    """The sort key. Two atoms are equal exactly if their keys are."""
    symbols: frozenset[Symbol]
    bounds: tuple[int, int]

    @abstractmethod
    def substitute(self, bindings: Bindings) -> Size: ...

    @abstractmethod
    def spell(self, name_of: Callable[[Atom], str]) -> str:
        """The atom as text that is safe inside a product. `name_of` formats the atoms inside it."""

    @cached_property
    def size(self) -> Formula:
        """The formula that is this atom alone."""
        return Formula((((self,), 1),))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    @cached_property
    def _hash(self) -> int:
        return hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self.spell(repr)


class Symbol(Atom):
    """An unknown in `low..high`, both included. Two symbols of one name are still two symbols."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, name: str, low: int, high: Size) -> None:
        self.name, self.low, self.high = name, low, high
        self.key = (0, next(_serials))
        self.symbols = frozenset((self,))
        self.bounds = (low, max(low, upper(high)))

    def substitute(self, bindings: Bindings) -> Size:
        return bindings.get(self, self.size)

    def spell(self, name_of: Callable[[Atom], str]) -> str:
        return self.name


class Dimension(Symbol):
    """A symbol that shapes are made of, as opposed to a kernel's loop variable.

    Formulas of dimensions alone get tight bounds, which would be too slow to find for addresses.
    """

    @cached_property
    def lower_bounds(self) -> dict[Formula, int]:
        """The results of `_tight_lower` for the formulas whose newest symbol this is."""
        return {}


class Quotient(Atom):
    """`numerator // denominator`, for a denominator that is positive wherever it is used."""

    def __init__(self, numerator: Size, denominator: Size) -> None:
        self.numerator, self.denominator = numerator, denominator
        self.key = (1, _key(numerator), _key(denominator))
        self.symbols = symbols_in(numerator, denominator)
        corners = [n // max(d, 1) for n in bounds(numerator) for d in bounds(denominator)]
        low = max(min(corners), 0) if at_most(0, numerator) else min(corners)
        self.bounds = (low, max(corners))

    def substitute(self, bindings: Bindings) -> Size:
        denominator = substitute(self.denominator, bindings)
        return substitute(self.numerator, bindings) // (denominator or 1)

    def spell(self, name_of: Callable[[Atom], str]) -> str:
        top, bottom = (factor_text(part, name_of) for part in (self.numerator, self.denominator))
        return f"({top} / {bottom})"


class Minimum(Atom):
    def __init__(self, a: Size, b: Size) -> None:
        self.a, self.b = sorted((a, b), key=_key)
        self.key = (2, _key(self.a), _key(self.b))
        self.symbols = symbols_in(a, b)
        self.bounds = (min(lower(a), lower(b)), min(upper(a), upper(b)))

    def substitute(self, bindings: Bindings) -> Size:
        return minimum(substitute(self.a, bindings), substitute(self.b, bindings))

    def spell(self, name_of: Callable[[Atom], str]) -> str:
        return f"min({text(self.a, name_of)}, {text(self.b, name_of)})"


class Formula:
    """A sum of terms, each a product of atoms and a coefficient. Never a plain number."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return tuple((_monomial_key(monomial), factor) for monomial, factor in self.terms)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @cached_property
    def all_atoms(self) -> tuple[Atom, ...]:
        """All atoms, including those nested in quotients and minima, innermost first."""
        found: list[Atom] = []
        for atom in self.atoms:
            match atom:
                case Quotient(numerator=a, denominator=b) | Minimum(a=a, b=b):
                    found += (*atoms_in(a), *atoms_in(b))
            found.append(atom)
        return tuple(dict.fromkeys(found))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    @cached_property
    def strides(self) -> dict[Symbol, Size | None]:
        """What `stride` gives for each symbol that occurs."""
        slopes: dict[Atom, list[tuple[Monomial, int]]] = {}
        nonlinear: set[Symbol] = set()
        for monomial, factor in self.terms:
            for at, atom in enumerate(monomial):
                others = monomial[:at] + monomial[at + 1 :]
                slopes.setdefault(atom, []).append((others, factor))
                nonlinear.update(x for x in atom.symbols if x is not atom or atom in others)
        return {x: None if x in nonlinear else from_terms(slopes[x]) for x in self.symbols}

    @cached_property
    def bounds(self) -> tuple[int, int]:
        if not self.is_loose:
            return self.interval
        low = _tight_lower(self)
        return low, max(low, -_tight_lower(-self))

    @cached_property
    def is_loose(self) -> bool:
        """Whether the terms are tied together but pull apart, as those of `n - n // 4 * 4` do."""
        if not all(isinstance(x, Dimension) for x in self.symbols):
            return False
        signs = {factor > 0 for monomial, factor in self.terms if monomial}
        pull_apart = len(signs) > 1 or any(
            atom.bounds[0] < 0 or (isinstance(atom, Quotient) and symbols_in(atom.denominator))
            for atom in self.atoms
        )
        uses = sum(len(atom.symbols) for monomial, _ in self.terms for atom in monomial)
        are_tied = uses > len(self.symbols) or any(symbols_in(x.high) for x in self.symbols)
        return pull_apart and are_tied and len(self.all_atoms) <= _MAX_ELIMINATED

    @cached_property
    def interval(self) -> tuple[int, int]:
        """The bounds by interval arithmetic, which takes each term on its own."""
        low = high = 0
        for monomial, factor in self.terms:
            span = (factor, factor)
            for atom in monomial:
                corners = [a * b for a in span for b in atom.bounds]
                span = (min(corners), max(corners))
            low, high = low + span[0], high + span[1]
        return low, high

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Formula):
            return from_terms(self.terms + other.terms)
        # A number changes only the last term, so the others stay in order.
        constant = constant_term(self)
        varying, constant = self.terms[:-1] if constant else self.terms, constant + int(other)
        return Formula((*varying, ((), constant)) if constant else varying) if other else self

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        if isinstance(other, int):
            return Formula(tuple((part, n * other) for part, n in self.terms)) if other else 0
        return from_terms(
            (tuple(sorted(left + right, key=lambda atom: atom.key)), a * b)
            for left, a in self.terms
            for right, b in terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return text(self, repr)


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Formula):
        return size.terms
    return (((), int(size)),) if size else ()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Size:
    """The sum of the terms, in normal form."""
    sums: dict[Monomial, int] = {}
    for monomial, factor in parts:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = [term for term in sums.items() if term[1]]
    if len(kept) < 2:
        return Formula(tuple(kept)) if kept and kept[0][0] else sums.get((), 0)
    kept.sort(key=_term_key)
    return Formula(tuple(kept))


def total(sizes: Iterable[Size]) -> Size:
    return from_terms(term for size in sizes for term in terms(size))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` by polynomial long division, or None if that leaves a remainder."""
    if b == 0:
        return None
    leading = max(terms(b), key=lambda term: len(term[0]))
    whole: Size = 0
    for _ in range(len(terms(a))):
        whole += _split_multiples(a - whole * b, *leading)[0]
        if whole * b == a:
            return whole
    return 0 if a == 0 else None


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    # min(min(p, q) + c, b) is min(p + c, b) where b <= q + c.
    for first, second in ((a, b), (b, a)):
        match terms(first - (offset := constant_term(first))):
            case [((Minimum() as inner,), 1)]:
                for kept, dropped in ((inner.a, inner.b), (inner.b, inner.a)):
                    if at_most(second, dropped + offset):
                        return minimum(kept + offset, second)
    return Minimum(a, b).size


def maximum(a: Size, b: Size) -> Size:
    return -minimum(-a, -b)


def bounds(size: Size) -> tuple[int, int]:
    return size.bounds if isinstance(size, Formula) else (size, size)


def lower(size: Size) -> int:
    return size.bounds[0] if isinstance(size, Formula) else size


def upper(size: Size) -> int:
    return size.bounds[1] if isinstance(size, Formula) else size


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` can be proved."""
    gap = b - a
    if not isinstance(gap, Formula):
        return gap >= 0
    if gap.interval[0] >= 0 or _tight_lower(gap) >= 0:
        return True
    # Interval bounds lose relations such as `i < n` or `min(n, 8) <= n`. If the gap decreases as an
    # atom grows, substitute a symbolic upper bound for that atom and try again.
    for atom in reversed(gap.atoms):
        slope, rest = _linear_in(gap, atom)
        if slope is not None and upper(slope) <= 0 and (ceilings := _ceilings(atom)):
            return any(at_most(0, rest + slope * ceiling) for ceiling in ceilings)
    # Otherwise use that `min(a, b)` is `a` or `b`, or that `n // d` is at most `n / d`.
    for atom in reversed(gap.atoms):
        match atom, _linear_in(gap, atom):
            case Minimum(a=first, b=second), (int(factor), rest):
                return all(at_most(0, rest + factor * either) for either in (first, second))
            case Quotient(numerator=n, denominator=int(d)), (int(factor), rest) if factor < 0:
                return at_most(0, rest * d + factor * n)
    return False


def are_equal(a: Size, b: Size) -> bool:
    """Whether `a == b` can be proved, though their formulas may differ."""
    return a == b or (at_most(a, b) and at_most(b, a))


def is_below(a: Size, b: Size) -> Size:
    """1 where `a < b` and 0 elsewhere, as a formula."""
    if at_most(b, a):
        return 0
    if at_most(a + 1, b):
        return 1
    low, high = bounds(b - a)
    return b - a if (low, high) == (0, 1) else ceil_div(b - a, max(high + 1, 1 - low))


def symbols_in(*sizes: Size) -> frozenset[Symbol]:
    found = [size.symbols for size in sizes if isinstance(size, Formula)]
    return found[0] if len(found) == 1 else frozenset().union(*found)


def mark() -> Symbol:
    """A point in time for `predates`."""
    return Symbol("mark", 0, 0)


def predates(mark: Symbol, *sizes: Size) -> bool:
    """Whether all their symbols were made before `mark`, and so outside a body begun since."""
    return all(symbol.key < mark.key for symbol in symbols_in(*sizes))


def atoms_in(size: Size) -> tuple[Atom, ...]:
    """The atoms of a formula, and those inside them."""
    return size.all_atoms if isinstance(size, Formula) else ()


def constant_term(size: Size) -> int:
    if not isinstance(size, Formula):
        return int(size)
    monomial, factor = size.terms[-1]
    return 0 if monomial else factor


def substitute(size: Size, bindings: Bindings) -> Size:
    if not isinstance(size, Formula) or size.symbols.isdisjoint(bindings):
        return size
    values = {
        atom: atom.size if atom.symbols.isdisjoint(bindings) else atom.substitute(bindings)
        for atom in size.atoms
    }
    parts: list[tuple[Monomial, int]] = []
    for monomial, factor in size.terms:
        value = values[monomial[0]] if len(monomial) == 1 else product(values[x] for x in monomial)
        parts += [(part, n * factor) for part, n in terms(value)]
    return from_terms(parts)


def fixed(size: Size) -> int:
    """`size` as an int. The caller guarantees that it is not symbolic."""
    assert isinstance(size, int), f"{size} is not fixed"
    return size


def fixed_all(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(fixed, sizes))


def stride(size: Size, symbol: Symbol) -> Size | None:
    """The coefficient of `symbol` in `size`, or None if `size` is not linear in it."""
    return size.strides.get(symbol, 0) if isinstance(size, Formula) else 0


def separate(size: Size, symbols: Iterable[Symbol]) -> tuple[Size, Size]:
    """`size` as the terms that depend on any of `symbols`, and the other terms."""
    if not (chosen := symbols_in(size).intersection(symbols)):
        return 0, size
    moving = [term for term in terms(size) if any(x.symbols & chosen for x in term[0])]
    return from_terms(moving), from_terms(term for term in terms(size) if term not in moving)


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of `index`."""
    parts: list[Size] = []
    step: Size = 1
    for at, size in zip(reversed(index), reversed(shape), strict=True):
        parts.append(at * step)
        step *= size
    return total(parts)


def unflatten(position: Size, shape: Sequence[Size]) -> tuple[Size, ...]:
    """The index whose row-major position is `position`."""
    index = []
    for axis in reversed(range(len(shape))):
        outer = position // (shape[axis] or 1) if axis else 0
        index.append(0 if shape[axis] == 1 else position - outer * shape[axis])
        position = outer
    return tuple(reversed(index))


def text(size: Size, name_of: Callable[[Atom], str]) -> str:
    """The formula in infix notation, with `name_of` formatting each atom."""
    spelled = ""
    for monomial, factor in sorted(terms(size), key=lambda term: term[1] < 0):
        factors = [name_of(atom) for atom in monomial]
        if abs(factor) != 1 or not factors:
            factors.append(str(abs(factor)))
        sign = (" - " if factor < 0 else " + ") if spelled else ("-" if factor < 0 else "")
        spelled += sign + " * ".join(factors)
    return spelled or "0"


def factor_text(size: Size, name_of: Callable[[Atom], str]) -> str:
    """As `text`, in parentheses unless it is a single atom or number."""
    simple = size == size.atoms[0].size if isinstance(size, Formula) else size >= 0
    return text(size, name_of) if simple else f"({text(size, name_of)})"


def _key(size: Size) -> tuple[Any, ...]:
    return size.key if isinstance(size, Formula) else (((), size),)


def _monomial_key(monomial: Monomial) -> tuple[Any, ...]:
    return tuple([atom.key for atom in monomial])


def _term_key(term: tuple[Monomial, int]) -> list[tuple[Any, ...]]:
    """The constant term goes last: the keys of atoms start with 0, 1 or 2."""
    return [atom.key for atom in term[0]] or [(3,)]


def _linear_in(size: Formula, atom: Atom) -> tuple[Size | None, Size]:
    """`size` as `slope * atom + rest`. The slope is None if the atom has a higher power."""
    if any(monomial.count(atom) > 1 for monomial, _ in size.terms):
        return None, size
    return _split_multiples(size, (atom,), 1)


def _tight_lower(size: Size) -> int:
    """A lower bound that sees factors and remainders: 0 for `(h - 2) * (w - 2)` and for `n % 4`."""
    if not isinstance(size, Formula):
        return size
    if not size.is_loose:
        return size.interval[0]
    newest = max(size.symbols, key=lambda symbol: symbol.key)
    assert isinstance(newest, Dimension)
    if size not in newest.lower_bounds:
        newest.lower_bounds[size] = max((size.interval[0], *_lower_by_elimination(size)))
    return newest.lower_bounds[size]


def _lower_by_elimination(size: Formula) -> Iterator[int]:
    """Lower bounds from replacing the outermost atom by the extremes that it can take."""
    nested = {inner for atom in size.atoms for inner in atom.size.all_atoms[:-1]}
    added = {atom for monomial, factor in size.terms for atom in monomial if factor > 0}
    # An added minimum splits into cases, and each case may then pick what suits it from the rest.
    atom = max(
        (atom for atom in size.atoms if atom not in nested),
        key=lambda atom: (isinstance(atom, Minimum) and atom in added, atom.key),
    )
    factors = _coefficients(size, atom)
    degree = len(factors) - 1

    def at(top: Size, bottom: int = 1) -> Size:
        """The formula with `top / bottom` for the atom, times `bottom ** degree`."""
        powers = (product([top] * n + [bottom] * (degree - n)) for n in range(degree + 1))
        return total(factor * power for factor, power in zip(factors, powers, strict=True))

    slope = at(atom.size + 1) - size
    rises = _tight_lower(slope) >= 0
    falls = not rises and _tight_lower(-slope) >= 0

    def between(low: Size, high: Size, bottom: int = 1) -> int:
        ends = (low,) if rises else (high,) if falls else (low, high)
        return min(_tight_lower(at(end, bottom)) for end in ends)

    match atom:
        case Minimum(a=a, b=b):
            yield (max if falls else min)(_tight_lower(at(a)), _tight_lower(at(b)))
            return
        case Quotient(numerator=n, denominator=int(d)) if degree == 1:
            yield -(-between(n - d + 1, n, d) // d)
        case Quotient(numerator=n, denominator=int(d)):
            remainder = Dimension("remainder", 0, d - 1)
            yield -(-_tight_lower(at(n - remainder.size, d)) // d**degree)
        case Quotient(numerator=n, denominator=d) if degree == 1 and at_most(0, n):
            # k * d * (n // d) is within 0..k * n, also where d is 0.
            if (times := exact_quotient(factors[1], d)) is not None:
                yield min(_tight_lower(factors[0]), _tight_lower(factors[0] + times * n))
    if degree == 1 or rises or falls:
        yield between(atom.bounds[0], atom.high if isinstance(atom, Symbol) else atom.bounds[1])


def _coefficients(size: Formula, atom: Atom) -> list[Size]:
    """`size` as a polynomial in `atom`: the factor of each power, from the 0th on."""
    degree = max(monomial.count(atom) for monomial, _ in size.terms)
    return [
        from_terms(
            (tuple(other for other in monomial if other != atom), factor)
            for monomial, factor in size.terms
            if monomial.count(atom) == power
        )
        for power in range(degree + 1)
    ]


def _ceilings(atom: Atom) -> tuple[Size, ...]:
    """Symbolic upper bounds of an atom, such as `n` and `8` for `min(n, 8)`."""
    match atom:
        case Symbol(high=Formula() as high):
            return (high,)
        case Minimum():
            return (atom.a, atom.b)
    return ()


def _split_multiples(size: Size, divisor: Monomial, scale: int) -> tuple[Size, Size]:
    """`size` as `whole * scale * divisor + rest`, with each term wholly in one of the two."""
    whole, rest = [], []
    for monomial, factor in terms(size):
        if factor % scale or any(monomial.count(atom) < divisor.count(atom) for atom in divisor):
            rest.append((monomial, factor))
            continue
        left = list(monomial)
        for atom in divisor:
            left.remove(atom)
        whole.append((tuple(left), factor // scale))
    return from_terms(whole), from_terms(rest)


def _divide(numerator: Size, denominator: Size) -> Size:
    if isinstance(denominator, int):
        if denominator < 0:
            return -numerator // -denominator
        whole, rest = _split_multiples(numerator, (), denominator)
        carry = constant_term(rest) // denominator
        return whole + carry + _divide_by_number(rest - carry * denominator, denominator)
    # Polynomial division by the leading term. Its quotient is exact if `0 <= rest < denominator`.
    leading = max(denominator.terms, key=lambda term: len(term[0]))
    whole = _split_multiples(numerator, *leading)[0]
    rest = numerator - whole * denominator
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, denominator)):
        return whole
    is_shape = all(isinstance(x, Dimension) for x in symbols_in(numerator, denominator))
    exact = exact_quotient(numerator, denominator) if is_shape else None
    return Quotient(numerator, denominator).size if exact is None else exact


def _divide_by_number(rest: Size, denominator: int) -> Size:
    """The quotient of a formula that has no term which is a multiple of the denominator."""
    low, high = (end // denominator for end in bounds(rest))
    if low == high:
        return low
    # (min(a, b) + c) // d is min((a + c) // d, (b + c) // d), which keeps a chain of them short.
    match terms(rest - (offset := constant_term(rest))):
        case [((Minimum(a=int(a), b=b),), 1 | -1 as sign)]:
            parts = ((sign * either + offset) // denominator for either in (a, b))
            return (minimum if sign > 0 else maximum)(*parts)
    # -a // d is -((a + d - 1) // d), so that rounding up has one form.
    if all(factor < 0 for monomial, factor in terms(rest) if monomial):
        return -ceil_div(-rest, denominator)
    # (g * a + b) // (g * c) is a // c when 0 <= b < g.
    for common in sorted({math.gcd(factor, denominator) for _, factor in terms(rest)})[::-1]:
        coarse, fine = _split_multiples(rest, (), common)
        if common > 1 and lower(fine) // common == upper(fine) // common:
            return (coarse + lower(fine) // common) // (denominator // common)
    # (a // b + c) // d is (a + c * b) // (b * d).
    match terms(rest):
        case [((Quotient(denominator=int(inner)) as atom,), 1), *others]:
            if not symbols_in(added := from_terms(others)):
                return (atom.numerator + added * inner) // (inner * denominator)
    return Quotient(rest, denominator).size
