"""The two accumulators of an arg-max or an arg-min: the best key so far, and its position."""

from __future__ import annotations

from typing import NamedTuple

from nnkiln.backend.kernel.builder import Builder
from nnkiln.backend.kernel.nodes import Assign, Expr, Let, Op, Var
from nnkiln.backend.kernel.types import Type, VectorType, is_element
from nnkiln.ir.types import BOOL


class Contender(NamedTuple):
    key: Expr
    payload: Expr


class Holder(NamedTuple):
    """A pair of accumulators. `function` is `min` or `max`."""

    code: Builder
    function: str
    key: Var
    payload: Var

    def challenge(self, later: Contender, mask: Expr | None) -> None:
        """Takes a later term if it is better, in the lanes of `mask` or in all."""
        key = self._named("key", later.key)
        wins = self._beats(key, self.key)
        self._take(Contender(key, later.payload), self._logic("and", wins, mask) if mask else wins)

    def merge(self, other: Contender) -> None:
        """Takes the winner of other terms if it is better, or as good and earlier."""
        key, payload = self._named("key", other.key), self._named("place", other.payload)
        is_earlier = self._logic("lt", payload, self.payload)
        is_as_good = self._logic("not", self._beats(self.key, key))
        ties = self._logic("and", is_earlier, is_as_good)
        self._take(Contender(key, payload), self._logic("or", self._beats(key, self.key), ties))

    def _take(self, new: Contender, wins: Expr) -> None:
        wins = self._named("wins", wins)
        for own, value in ((self.payload, new.payload), (self.key, new.key)):
            self.code.add(Assign(own, Op(own.type, "select", (wins, value, own))))

    def _beats(self, a: Expr, b: Expr) -> Expr:
        """A NaN beats any number, and nothing beats a NaN."""
        is_better = self._logic("lt", *((b, a) if self.function == "max" else (a, b)))
        element = a.type.element if isinstance(a.type, VectorType) else a.type
        if not (is_element(element) and element.kind == "f"):
            return is_better
        is_open = self._logic("not", self._logic("is_nan", b))
        return self._logic("and", is_open, self._logic("or", is_better, self._logic("is_nan", a)))

    def _logic(self, function: str, *args: Expr) -> Expr:
        type: Type = self.key.type
        return Op(
            VectorType(BOOL, type.lanes) if isinstance(type, VectorType) else BOOL, function, args
        )

    def _named(self, stem: str, value: Expr) -> Expr:
        """The builder would reuse an equal expression, but these read variables that change."""
        if isinstance(value, Var):
            return value
        self.code.add(Let(var := self.code.fresh(value.type, stem), value))
        return var
