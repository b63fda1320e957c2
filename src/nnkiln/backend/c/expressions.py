"""Prints the types and the expressions of the kernel IR."""

from __future__ import annotations

import math

from nnkiln.backend.c import intrinsics
from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.syntax import C_TYPES, Precedence, Text, call, declaration, number, unary
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.indices import expanded
from nnkiln.backend.kernel.nodes import Address, Const, Expr, Intrinsic, Load, Op, Store, Var
from nnkiln.backend.kernel.types import (
    ArrayType,
    Builtin,
    PointerType,
    Type,
    VectorType,
    is_element,
    type_name,
)
from nnkiln.ir.types import BOOL, I32, U8, short_name

_BUILTINS = {
    Builtin.INDEX: "ptrdiff_t",
    Builtin.SIZE: "size_t",
    Builtin.INT: "int",
    Builtin.ADDRESS: "uintptr_t",
    Builtin.BYTE: "unsigned char",
    Builtin.VOID: "void",
    Builtin.THREADS: "nk_threads",
}


class Expressions:
    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        self.frame_type = f"{helpers.prefix}nk_frame"
        self.mentioned: set[str] = set()
        """The variables that have been printed in an expression."""

    def type(self, type: Type) -> str:
        match type := _register(type):
            case Builtin():
                return self.frame_type if type is Builtin.FRAME else _BUILTINS[type]
            case VectorType():
                return self.helpers.use(type_name(type))
            case PointerType(element, is_const, is_restrict):
                return f"{'const ' * is_const}{self.type(element)} *{'NK_RESTRICT' * is_restrict}"
        assert is_element(type), f"{type} has no name in C"
        return C_TYPES[type]

    def declared(self, var: Var) -> str:
        type, declarator = var.type, var.name
        while isinstance(type, ArrayType):
            declarator += f"[{type.length}]"
            type = type.element
        return declaration(self.type(type), declarator)

    def __call__(self, expression: Expr) -> Text:
        match expression:
            case Var(_, name):
                self.mentioned.add(name)
                return Text(name)
            case Const(type, value):
                text = number(value, type) if is_element(type) else str(value)
                if not math.isfinite(value):
                    self.helpers.use("NK_INFINITY")
                return Text(text, Precedence.UNARY if text[0] in "-(" else Precedence.PRIMARY)
            case nodes.Index():
                return self(expanded(expression))
            case Address():
                return self._address(expression)
            case Load(VectorType(), address) if is_element(nodes.pointee(address)):
                return self.vector_access(expression)
            case Load(_, address):
                return self.element(address)
            case Op():
                return self._op(expression)
            case Intrinsic():
                return self._intrinsic(expression)
            case nodes.Member(_, frame, name) if frame.type is Builtin.FRAME:
                return Text(f"{self(frame).text}.{name}")
            case nodes.Member(_, frame, name):
                return Text(f"(({self.frame_type} *){self(frame).text})->{name}")
            case nodes.Aggregate(_, items):
                return Text(f"{{{', '.join(self(item).text for item in items) or 0}}}")
        assert isinstance(expression, nodes.Global), expression
        return Text(expression.name)

    def element(self, at: Address) -> Text:
        return Text(f"{self(at.base).at(Precedence.PRIMARY)}[{self(at.offset).text}]")

    def vector_access(self, access: Load | Store) -> Text:
        """A call such as `f32x8_load(p)` or `i32x8_store_8_first(p, a, n)`."""
        stored = nodes.pointee(access.address)
        assert is_element(stored)
        if isinstance(access, Load):
            type, values = access.type, []
            verb, suffix = "load", short_name(U8 if stored == BOOL else stored)
        else:
            type, values = access.value.type, [access.value]
            verb, suffix = "store", str(stored.itemsize * 8)
        name = f"{type_name(type)}_{verb}" + f"_{suffix}" * (stored.itemsize < 4)
        name += "_strided" if access.stride else "_first" if access.active else ""
        args = filter(None, (access.address, access.stride, *values, access.active))
        return call(self.helpers.use(name), *map(self, args))

    def _address(self, at: Address) -> Text:
        offset = expanded(at.offset) if isinstance(at.offset, nodes.Index) else at.offset
        if isinstance(offset, Const) and offset.value == 0:
            return self(at.base)
        # Added term by term, a difference could take the pointer out of its buffer on the way.
        is_difference = isinstance(offset, Op) and offset.function in ("sub", "neg")
        base, needed = self(at.base), Precedence.PRIMARY if is_difference else Precedence.SUM
        return Text(f"{base.at(Precedence.SUM)} + {self(offset).at(needed)}", Precedence.SUM)

    def _op(self, op: Op) -> Text:
        source, args = op.args[-1].type, list(map(self, op.args))
        if isinstance(source, VectorType):
            return intrinsics.vector(op.function, source, op.type, args, self.helpers)
        match op.function:
            case "cast" if is_element(source) and is_element(op.type):
                return intrinsics.scalar_cast(source, op.type, args[0], self.helpers)
            case "cast" if _needs_more_alignment(op.type, source):
                via = PointerType(Builtin.VOID, isinstance(source, PointerType) and source.is_const)
                return unary(f"({self.type(op.type)})({self.type(via)})", *args)
            case "cast":
                return unary(f"({self.type(op.type)})", *args)
            case "address_of":
                return unary("&", *args)
            case "bitcast":
                return call(self.helpers.use(f"{type_name(op.type)}_from_bits"), unary("&", *args))
        return intrinsics.scalar(op.function, source, args, self.helpers)

    def _intrinsic(self, intrinsic: Intrinsic) -> Text:
        """Its helper is named after the vector that it gives or, failing that, takes."""
        result, operand = _register(intrinsic.type), _register((*intrinsic.args, intrinsic)[0].type)
        takes_vector = isinstance(operand, VectorType) and not isinstance(result, VectorType)
        family = (
            ""
            if isinstance(result, Builtin)
            else f"{type_name(operand if takes_vector else result)}_"
        )
        return call(self.helpers.use(family + intrinsic.name), *map(self, intrinsic.args))


def _needs_more_alignment(new: Type, old: Type) -> bool:
    """The plan aligns such pointers. A cast through `void *` tells that to -Wcast-align."""
    if not (isinstance(new, PointerType) and isinstance(old, PointerType)):
        return False
    return is_element(new.element) and new.element.itemsize > 1 and old.element is Builtin.BYTE


def _register(type: Type) -> Type:
    """The helpers keep narrow lanes in int32 words: `i8x32` is an `i32x8`, and `i8x4` an `i32`."""
    if isinstance(type, VectorType) and type.element.kind in "iu" and type.element != I32:
        words = type.lanes * type.element.itemsize // I32.itemsize
        return VectorType(I32, words) if words > 1 else I32
    return type
