"""The nodes of the kernel IR. All are immutable, and expressions are equal if they look equal."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, dataclass_transform

from nnkiln.backend.kernel.types import ArrayType, Builtin, PointerType, Type
from nnkiln.ir.sizes import Size, Symbol, symbols_in

T = TypeVar("T")
N = TypeVar("N", bound="Node")


@dataclass_transform(frozen_default=True)
def node(cls: type[T]) -> type[T]:
    return dataclass(frozen=True, slots=True)(cls)


@node
class Node:
    pass


# Expressions. Only the source of a `Dequeue` has a side effect.


@node
class Expr(Node):
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Const(Expr):
    value: float

    def __eq__(self, other: object) -> bool:
        """Compares as text, which tells the two zeros apart and makes NaN equal itself."""
        if not isinstance(other, Const):
            return False
        return self.type == other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@node
class Var(Expr):
    name: str


@node
class Index(Expr):
    """A formula of the size algebra, with the value of each of its symbols."""

    size: Size
    symbols: tuple[Symbol, ...] = ()
    values: tuple[Expr, ...] = ()


@node
class Address(Expr):
    """A pointer or an array, `offset` elements further on."""

    base: Expr
    offset: Expr


@node
class Load(Expr):
    """What is at an address, or a vector of the elements from there on, widened to its lanes."""

    address: Address
    stride: Expr | None = None
    """The distance between the lanes, if it is not 1."""
    active: Expr | None = None
    """How many lanes to load, if not all. The others are 0."""


@node
class Op(Expr):
    """A function from `ir/scalars.py`, `cast`, `bitcast` or `address_of`. It acts on each lane."""

    function: str
    args: tuple[Expr, ...]


@node
class Intrinsic(Expr):
    """What a target or the helper library provides under this name, such as `splat` or `dot2`."""

    name: str
    args: tuple[Expr, ...]


@node
class Member(Expr):
    """A field of the frame: of the struct itself, or of the one that a pointer leads to."""

    frame: Expr
    name: str


@node
class Aggregate(Expr):
    """The first elements of an array that is being declared. The others are 0."""

    items: tuple[Expr, ...]


@node
class Global(Expr):
    """A function as a value, or a constant that the package defines."""

    name: str


# Statements


@node
class Stmt(Node):
    pass


Body: TypeAlias = tuple[Stmt, ...]


@node
class Let(Stmt):
    """A variable that never changes."""

    var: Var
    value: Expr


@node
class Declare(Stmt):
    """Variables of one type that may change, each with the value `start` if there is one."""

    variables: tuple[Var, ...]
    start: Expr | None = None


@node
class Assign(Stmt):
    target: Var | Member
    value: Expr
    is_increment: bool = False


@node
class Store(Stmt):
    """The counterpart of `Load`. It narrows a vector's lanes to the elements in memory."""

    address: Address
    value: Expr
    stride: Expr | None = None
    active: Expr | None = None


class Unroll(enum.Enum):
    AS_USUAL = enum.auto()
    NEVER = enum.auto()
    NEVER_OF_TWO = enum.auto()
    """As `NEVER`, for a loop of two trips at most, for which gcc has to be told otherwise."""
    FULLY = enum.auto()


@node
class For(Stmt):
    """Counts from `start` up to `end`, for as long as `condition` holds too."""

    counter: Var
    start: Expr
    end: Expr
    condition: Expr | None = None
    unroll: Unroll = Unroll.AS_USUAL
    is_innermost: bool = False
    """Whether it is one of a reduction's loops, which need all the registers that there are."""
    body: Body = ()


@node
class Dequeue(Stmt):
    """Runs the body for each value that `source` gives, until one is negative."""

    var: Var
    source: Expr
    body: Body = ()


@node
class Parallel(Stmt):
    """Runs the body once for each of `shares`, on all threads. The `outline` pass replaces it."""

    shares: int
    condition: Expr | None = None
    """If it is false, the calling thread does all the shares."""
    body: Body = ()


@node
class If(Stmt):
    condition: Expr
    body: Body = ()
    otherwise: Body | None = None


@node
class Block(Stmt):
    """A scope."""

    body: Body = ()


@node
class Call(Stmt):
    """Of a function in the module, in the helper library, or in the package around them."""

    function: str
    args: tuple[Expr, ...]
    step: int | None = None
    """Its number among the plan's steps, if the user's hooks may go around it."""


@node
class Prefetch(Stmt):
    address: Expr


@node
class Return(Stmt):
    value: Expr | Call


@node
class Comment(Stmt):
    text: str


@node
class Function(Node):
    name: str
    parameters: tuple[Var, ...]
    body: Body
    result: Type = Builtin.VOID
    comment: str = ""
    is_inline: bool = False


@node
class Module(Node):
    """Functions in an order in which each follows those that it calls. The last runs the model."""

    functions: tuple[Function, ...]
    frame: tuple[Var, ...] = ()
    """The fields of the frame, if there are tasks."""


SHARE, PART = Var(Builtin.INDEX, "share"), Var(Builtin.INT, "part")
"""Within a `Parallel`: the share of the work to do, and the number of the thread that does it."""
THREADS = Var(PointerType(Builtin.THREADS), "threads")
"""The parameter of the entry function through which it starts tasks."""


def index(size: Size, values: Mapping[Symbol, Expr]) -> Index:
    symbols = tuple(sorted(symbols_in(size), key=lambda symbol: symbol.key))
    return Index(Builtin.INDEX, size, symbols, tuple(values[symbol] for symbol in symbols))


def address(base: Expr, offset: Expr | int = 0) -> Address:
    assert isinstance(base.type, PointerType | ArrayType), base
    is_const = isinstance(base.type, PointerType) and base.type.is_const
    offset = index(offset, {}) if isinstance(offset, int) else offset
    return Address(PointerType(base.type.element, is_const), base, offset)


def subscript(base: Expr, offset: Expr | int) -> Load:
    """`base[offset]`."""
    at = address(base, offset)
    return Load(pointee(at), at)


def pointee(pointer: Expr) -> Type:
    assert isinstance(pointer.type, PointerType | ArrayType), pointer
    return pointer.type.element


def cast(value: Expr, type: Type) -> Op:
    return Op(type, "cast", (value,))


def arithmetic(function: str, a: Expr, b: Expr | int) -> Op:
    """A function of two counters or addresses, in the type of the first."""
    return Op(a.type, function, (a, Const(a.type, b) if isinstance(b, int) else b))


def _fields(parent: Node) -> tuple[str, ...]:
    return parent.__match_args__


def children(parent: Node) -> Iterator[Node]:
    for name in _fields(parent):
        part = getattr(parent, name)
        if isinstance(part, Node):
            yield part
        elif isinstance(part, tuple) and part and isinstance(part[0], Node):
            yield from part


def walk(*roots: Node) -> Iterator[Node]:
    """Every node under the roots, in the order of the text."""
    pending = list(reversed(roots))
    while pending:
        yield (found := pending.pop())
        if not isinstance(found, Var | Const):
            pending += reversed(list(children(found)))


def variables(*roots: Node) -> dict[Var, None]:
    """Those that are mentioned under the roots, in order."""
    return {found: None for found in walk(*roots) if isinstance(found, Var)}


def defined(statement: Node) -> tuple[Var, ...]:
    """The variables that a statement introduces."""
    match statement:
        case Let(var) | For(var) | Dequeue(var):
            return (var,)
        case Declare(new):
            return new
    return ()


def with_children(parent: N, change: Callable[[Any], Node]) -> N:
    """The node with `change` applied to each of its children."""
    changes: dict[str, Any] = {}
    for name in _fields(parent):
        part = getattr(parent, name)
        if isinstance(part, Node):
            changes[name] = change(part)
        elif isinstance(part, tuple) and part and isinstance(part[0], Node):
            changes[name] = tuple(map(change, part))
    return dataclasses.replace(parent, **changes) if changes else parent


def with_bodies(parent: N, change: Callable[[Body], Body]) -> N:
    """The statement or function with `change` applied to each list of statements right in it."""
    bodies = {name: getattr(parent, name, None) for name in ("body", "otherwise")}
    changes: dict[str, Any] = {name: change(body) for name, body in bodies.items() if body}
    return dataclasses.replace(parent, **changes) if changes else parent
