"""Nodes and values. A graph is built by computing with values as if they were arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnkiln.ir import ops, tabulation
from nnkiln.ir.sizes import Formula, Size, are_equal, at_most, lower, maximum, product, upper
from nnkiln.ir.tracing import current_effects, current_origin
from nnkiln.ir.types import I64, DType, Shape, TensorType
from nnkiln.support.errors import require

Liftable: TypeAlias = "Value | float | Formula"
"""A value, or a number that takes the type of the values beside it."""

T = TypeVar("T")

_serials = itertools.count()


class Node:
    """An op applied to operands. It never changes; a pass builds new nodes."""

    def __init__(self, op: ops.Op, args: Iterable[Value], origin: tuple[str, ...] | None = None):
        self.op, self.args = op, tuple(args)
        self.origin = current_origin.get() if origin is None else origin
        self.serial = next(_serials)
        types = op.infer(*(arg.type for arg in self.args))
        types = types if isinstance(types, tuple) else (types,)
        self.results = tuple(Value(self, number, type) for number, type in enumerate(types))
        self.is_static: bool = op.is_pure and all(arg.node.is_static for arg in self.args)
        """Whether it depends on constants and sizes alone."""

    @property
    def macs(self) -> int:
        """The number of multiply-accumulates, with dynamic sizes at their upper bounds."""
        if not (isinstance(self.op, ops.Anchor) and self.op.multiplies):
            return 0
        return self.results[0].type.max_size * upper(self.op.terms(*types_of(self.args)))

    @property
    def is_free(self) -> bool:
        """Whether this elementwise op is cheaper to recompute in each reader than to store."""
        return isinstance(self.op, ops.Elementwise) and self.op.is_free(*types_of(self.args))

    def with_args(self, args: Iterable[Value]) -> Node:
        args = tuple(args)
        return self if args == self.args else Node(self.op, args, self.origin)


def next_serial() -> int:
    """A number above that of every node made so far, and below that of every later one."""
    return next(_serials)


def _operator(function: str, flipped: bool = False) -> Callable[[Value, Liftable], Value]:
    return lambda a, b: elementwise(function, b, a) if flipped else elementwise(function, a, b)


class Value:
    """One result of a node. Values compare by identity; `tensor.equal` compares elements."""

    __match_args__ = ("op", "args")
    __array_ufunc__ = None  # so that `numpy_scalar * value` comes here

    def __init__(self, node: Node, number: int, type: TensorType) -> None:
        self.node, self.number, self.type = node, number, type
        self.op, self.args = node.op, node.args
        self.shape, self.dtype, self.rank = type.shape, type.dtype, type.rank

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}>"

    def with_args(self, *args: Value) -> Value:
        """The result of the same op on other operands, attributed to the same source layer."""
        return self.node.with_args(args).results[self.number]

    __add__, __radd__ = _operator("add"), _operator("add", flipped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", flipped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", flipped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", flipped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", flipped=True)
    __le__, __ge__ = _operator("le"), _operator("le", flipped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __invert__(self) -> Value:
        return elementwise("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth until it runs; see `static.known`")

    def __matmul__(self, other: Value) -> Value:
        return matmul(self, other)

    def astype(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else apply(ops.Cast(dtype), self)

    def transpose(self, perm: Iterable[int]) -> Value:
        perm = tuple(self.axis(axis) for axis in perm)
        return self if perm == tuple(range(self.rank)) else apply(ops.Transpose(perm), self)

    @property
    def mT(self) -> Value:  # noqa: N802 (NumPy's name)
        """The last two axes swapped."""
        return self.transpose((*range(self.rank - 2), -1, -2))

    def reshape(self, shape: Iterable[Size]) -> Value:
        """As in NumPy, one size may be -1, and is then inferred."""
        # A product of sizes is never negative, but its bounds may not show that.
        shape = tuple(maximum(n, 0) if isinstance(n, Formula) else int(n) for n in shape)
        if -1 in shape:
            rest = product(size for size in shape if size != -1)
            require(
                shape.count(-1) == 1 and rest != 0, f"{list(shape)} is not a shape for {self.type}"
            )
            inferred = maximum(self.type.size // rest, 0)
            shape = tuple(inferred if size == -1 else size for size in shape)
        if shape == self.shape:
            return self
        result = apply(ops.Reshape(shape), self)
        require_equal(self.type.size, result.type.size, f"{self.type} as {result.type}")
        return result

    def axis(self, axis: int) -> int:
        """Check an axis number, which counts from the end if negative, and make it non-negative."""
        if not -self.rank <= axis < self.rank:
            require(False, f"axis {axis} does not fit {self.type}")
        return int(axis) % self.rank


def apply(op: ops.Op, *args: Value) -> Value:
    (result,) = Node(op, args).results
    return result


def perform(effect: ops.Effect, *args: Value) -> None:
    """Add an effect to the graph being built."""
    current_effects.get().append(Node(effect, args))


def constant(data: Any, dtype: DType | None = None) -> Value:
    """A constant, stored in the parameter file. An integer or bool scalar becomes a literal."""
    array = np.asarray(data, dtype)
    if array.ndim == 0 and array.dtype.kind != "f":
        return literal(array.item(), array.dtype)
    return apply(ops.Constant(array))


def literal(number: float, dtype: DType) -> Value:
    """A scalar that is compiled into the code. Unlike weights, passes may depend on its value."""
    with np.errstate(all="ignore"):
        return apply(ops.Literal(np.asarray(number).astype(dtype).item(), dtype))


def size_value(size: Size) -> Value:
    """A size as an int64 scalar."""
    return apply(ops.SizeOf(size)) if isinstance(size, Formula) else literal(size, I64)


def lift(x: Liftable, dtype: DType) -> Value:
    """`x` as a value. A number or a size becomes a scalar of `dtype`."""
    if isinstance(x, Value):
        return x
    return size_value(x).astype(dtype) if isinstance(x, Formula) else literal(x, dtype)


def require_equal(a: Size, b: Size, what: str) -> None:
    """Assert `a == b`: refuse the model if provably false, check at run time if unproved."""
    if not are_equal(a, b):
        require(not (at_most(a + 1, b) or at_most(b + 1, a)), f"{what}: size {a} is not {b}")
        perform(ops.Check(ops.Fault.BAD_SIZE), elementwise("eq", size_value(a), size_value(b)))


def conformed(x: Value, shape: Shape) -> Value:
    """`x` retyped to `shape`. Sizes that are not provably equal are compared at run time."""
    if x.shape == shape:
        return x
    what = f"{x.type} has to be {x.type.with_shape(shape)}"
    require(x.rank == len(shape), what)
    for own, wanted in zip(x.shape, shape, strict=True):
        require_equal(own, wanted, what)
    return apply(ops.Slice((0,) * x.rank, shape, (1,) * x.rank), x)


def common_shape(*shapes: Shape) -> Shape:
    """NumPy's broadcast shape. `aligned` checks at run time that dynamic sizes fit it."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    common = []
    for column in zip(*padded, strict=True):
        choices = sorted((size for size in column if size != 1), key=lambda size: -lower(size))
        if len({size for size in choices if isinstance(size, int)}) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            require(False, f"the shapes {listed} do not broadcast")
        common.append(reduce(_common_size, choices) if choices else 1)
    return tuple(common)


def _common_size(a: Size, b: Size) -> Size:
    """`b` where `a` is 1, and else `a`, given that they broadcast."""
    if not _may_stretch(a, b):
        return a
    if not _may_stretch(b, a):
        return b
    # It is the larger one, except that 0 wins over 1. The remainder makes 0 the largest.
    period = max(upper(a), upper(b)) + 1
    return maximum((maximum((a - 1) % period, (b - 1) % period) + 1) % period, 0)


def _may_stretch(size: Size, target: Size) -> bool:
    """Whether `size` may be 1 in a run in which `target` is not."""
    if not lower(size) <= 1 <= upper(size) or are_equal(size, target):
        return False
    return not tabulation.always(lambda a, b: (a != 1) | (b == 1), size, target)


def aligned(x: Value, shape: Shape) -> Value:
    """Prepare `x` to broadcast to `shape`: add leading axes, and match each size that is not 1."""
    require(x.rank <= len(shape), f"{x.type} cannot be broadcast to {list(shape)}")
    x = x.reshape((1,) * (len(shape) - x.rank) + x.shape)
    for axis, (own, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if isinstance(own, Formula) and _may_stretch(own, wanted):
            same, single = (elementwise("eq", size_value(own), size_value(n)) for n in (wanted, 1))
            perform(ops.Check(ops.Fault.BAD_SIZE), same | single)
            x = apply(ops.Stretch(axis, wanted), x)
    return conformed(x, tuple(1 if a == 1 else b for a, b in zip(x.shape, shape, strict=True)))


def elementwise(function: str, *operands: Liftable) -> Value:
    """A function from `scalars.FUNCTIONS`, with NumPy's broadcasting and no type promotion."""
    dtype = [x.dtype for x in operands if isinstance(x, Value)][-1]
    values = [lift(x, dtype) for x in operands]
    shape = common_shape(*(x.shape for x in values))
    return apply(ops.Map(function), *(aligned(x, shape) if x.rank else x for x in values))


def matmul(a: Value, b: Value, dtype: DType | None = None) -> Value:
    """`numpy.matmul`. With `dtype`, integers of any types are multiplied and summed in it."""
    require(a.rank and b.rank, f"{a.type} and {b.type} cannot be multiplied as matrices")
    if b.rank == 1:
        result = matmul(a, b.reshape((*b.shape, 1)), dtype)
        return result.reshape(result.shape[:-1])
    if a.rank == 1:
        result = matmul(a.reshape((1, *a.shape)), b, dtype)
        return result.reshape((*result.shape[:-2], result.shape[-1]))
    require_equal(a.shape[-1], b.shape[-2], f"{a.type} times {b.type}")
    b = conformed(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]))
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    return apply(ops.MatMul(dtype), *(aligned(x, batch + x.shape[-2:]) for x in (a, b)))


def in_order(roots: Iterable[Node], skip: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Topologically sort the nodes that `roots` reach. The search stops where `skip` is true."""
    return topological_sort(roots, lambda node: [arg.node for arg in node.args], skip)


def topological_sort(
    roots: Iterable[T], sources: Callable[[T], Sequence[T]], skip: Callable[[T], bool]
) -> list[T]:
    """`in_order` for any DAG. It is iterative, since graphs can be deeper than Python's stack."""
    done: dict[T, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        item, ready = stack.pop()
        if ready:
            done[item] = None
        elif item not in done and not skip(item):
            stack.append((item, True))
            stack.extend((source, False) for source in reversed(sources(item)))
    return list(done)


def types_of(values: Sequence[Value]) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)
