"""Checks the scopes and the types of the kernel IR. A failure is a bug in nnkiln."""

from __future__ import annotations

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import (
    PART,
    SHARE,
    Address,
    Assign,
    Body,
    Call,
    Declare,
    Function,
    Let,
    Load,
    Module,
    Node,
    Op,
    Stmt,
    Store,
    Var,
)
from nnkiln.backend.kernel.types import (
    ArrayType,
    Builtin,
    PointerType,
    Type,
    VectorType,
    is_element,
)
from nnkiln.backend.plan.lanes import LANE_TYPES
from nnkiln.ir.scalars import FUNCTIONS
from nnkiln.ir.types import BOOL, I32

_COUNTING = (Builtin.INDEX, Builtin.INT, Builtin.ADDRESS, I32)
"""The types that mix in the arithmetic of offsets, as they do in C."""


class InvalidKernelError(AssertionError):
    pass


def verify(module: Module) -> None:
    known: dict[str, Function] = {}
    for function in module.functions:
        checker = _Checker(function, known)
        checker.require(function.name not in known, "is defined twice", function.name)
        checker.body(function.body, {var.name: var for var in function.parameters})
        known[function.name] = function


class _Checker:
    def __init__(self, function: Function, known: dict[str, Function]) -> None:
        self.function, self.known, self.mutable = function, known, set[Var]()

    def require(self, holds: object, problem: str, part: object) -> None:
        if not holds:
            raise InvalidKernelError(f"in {self.function.name}, {part!r:.300} {problem}")

    def body(self, body: Body, outer: dict[str, Var]) -> None:
        scope = dict(outer)
        for statement in body:
            is_compound = hasattr(statement, "body")
            inner, new = dict(scope) if is_compound else scope, nodes.defined(statement)
            parts = (x for x in nodes.children(statement) if not isinstance(x, Stmt))
            for part in nodes.walk(*(x for x in parts if not any(x is var for var in new))):
                self._check(part, scope)
            self._check(statement, scope)
            for var in (SHARE, PART) if isinstance(statement, nodes.Parallel) else new:
                self.require(var.name not in scope, "is defined already", var)
                inner[var.name] = var
            self.mutable.update(new if isinstance(statement, Declare) else ())
            for name in ("body", "otherwise") if is_compound else ():
                self.body(getattr(statement, name, None) or (), inner)

    def _check(self, part: Node, scope: dict[str, Var]) -> None:
        match part:
            case Var(_, name):
                self.require(scope.get(name) == part, "is not in scope", part)
            case Let(var, value):
                self.require(_converts(value.type, var.type), "mixes types", part)
            case Assign(target, value):
                is_mutable = isinstance(target, nodes.Member) or target in self.mutable
                self.require(is_mutable, "changes a constant", part)
                self.require(_converts(value.type, target.type), "mixes types", part)
            case Load(type, address):
                self.require(_is_held_by(type, nodes.pointee(address)), "mixes types", part)
            case Store(Address(PointerType(element, is_const)), value):
                self.require(not is_const, "writes through a const pointer", part)
                self.require(_is_held_by(value.type, element), "mixes types", part)
            case Op(_, function, args) if function in FUNCTIONS:
                self.require(len(args) == FUNCTIONS[function].arity, "has wrong operands", part)
                alike = args[function == "select" :]
                self.require(
                    all(_converts(x.type, alike[0].type) for x in alike), "mixes types", part
                )
            case Call(function, args) if function in self.known:
                wanted = self.known[function].parameters
                fit = (_converts(x.type, y.type) for x, y in zip(args, wanted, strict=False))
                self.require(len(args) == len(wanted) and all(fit), "has wrong arguments", part)


def _converts(given: Type, wanted: Type) -> bool:
    if isinstance(wanted, PointerType) and isinstance(given, PointerType | ArrayType):
        loses_const = isinstance(given, PointerType) and given.is_const and not wanted.is_const
        return given.element == wanted.element and not loses_const
    return given == wanted or (given in _COUNTING and wanted in _COUNTING)


def _is_held_by(value: Type, element: Type) -> bool:
    """Whether a load or a store turns elements in memory into such a value, or back."""
    if isinstance(value, VectorType) and is_element(element):
        return value.element == (I32 if element == BOOL else LANE_TYPES.get(element))
    return _converts(value, element)
