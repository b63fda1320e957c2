"""Turns elements into expressions at one cell of a tile: one scalar, or one vector along an axis.

What has no vector form is computed lane by lane, through an array on the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnkiln.backend.kernel import lanewise, nodes
from nnkiln.backend.kernel.context import Context, Tile
from nnkiln.backend.kernel.nodes import Address, Const, Expr, Intrinsic, Op, Var, cast
from nnkiln.backend.kernel.types import (
    ArrayType,
    Builtin,
    PointerType,
    Type,
    VectorType,
    is_element,
)
from nnkiln.backend.plan.lanes import LANE_TYPES, has_vector_form
from nnkiln.backend.plan.loop_nest import Access, Store
from nnkiln.backend.plan.weights import PANEL_START, PANEL_WIDTH
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Count, Element, Load, Number, Reduction, lookups
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import BOOL, F16, F32, I32, DType

_MAX_NESTED_OPERATIONS = 3
"""An expression with more gets a name, so that each line of C stays easy to read."""


class Lanes(NamedTuple):
    """The part of an axis that one vector covers: `active` lanes from where the axis is bound."""

    axis: Symbol
    width: int
    active: Size


@dataclass(frozen=True)
class Cell:
    context: Context
    bindings: Mapping[Symbol, Size]
    """The position of the cell, or of its first lane, on each axis."""
    lanes: Lanes | None = None
    """None for a cell of one element."""
    total: Expr | None = None
    """The value of the nest's reduction at this cell, once that is known."""
    _built: dict[tuple[Element, bool], Expr] = field(default_factory=dict, init=False)

    @staticmethod
    def of(
        context: Context,
        tile: Tile,
        row: int,
        vector: int,
        step: int | None = None,
        total: Expr | None = None,
    ) -> Cell:
        """With `step`, a cell of the reduction's term, at that run of the reduction's last axis."""
        tiling, reduction = context.tiling, context.nest.reduction
        columns, width = tiling.columns, tiling.vector.lanes
        last = reduction.axes[-1] if reduction else None
        chosen = {tiling.across: row, columns: vector, last: step or 0}
        runs = {axis: found[chosen.get(axis, 0)] for axis, found in tile.items()}
        bindings = {axis: run.start for axis, run in runs.items()}
        if columns:
            bindings[PANEL_START] = tile[columns][0].start
            bindings[PANEL_WIDTH] = len(tile[columns]) * width
        along = columns if step is None else tiling.along
        lanes = Lanes(along, width, runs[along].length) if along and width > 1 else None
        return Cell(context, bindings, lanes, total)

    def value(self, element: Element) -> Expr:
        """The element in the cell's own width."""
        return self._vector(element) if self.lanes else self._scalar(element)

    def type_of(self, dtype: DType) -> Type:
        return VectorType(LANE_TYPES[dtype], self.lanes.width) if self.lanes else dtype

    def store(self, store: Store) -> None:
        code, dtype = self.context.code, store.value.dtype
        if self.lanes is None:
            value = self._scalar(store.value)
            code.add(nodes.Store(self.address(store), value))
            return
        step = self._step(store)
        if dtype not in LANE_TYPES:
            for cell in self._each_lane(store.value):
                cell.store(store)
        elif step == 1 or (step is not None and dtype == F32):
            value = _as_numbers(self._vector(store.value))
            code.add(nodes.Store(self.address(store), value, *self._spacing(step)))
        else:
            lanes = self._spill(dtype, self._vector(store.value))
            for cell in self._each_lane(unroll=isinstance(self.lanes.active, int)):
                code.add(nodes.Store(cell.address(store), nodes.subscript(lanes, cell._lane(self))))

    def address(self, access: Access) -> Address:
        """Of what the access touches; in a vector, of its first lane."""
        context, pointer = self.context, self.context.plan.pointers[access]
        base, offset = context.parameters[pointer.parameter], self._bound(pointer.offset)
        corner = sizes.separate(offset, context.inner)[1]
        corner -= sizes.constant_term(corner)
        if (
            corner != 0
            and context.names_pointer(access, corner)
            and sizes.lower(offset - corner) >= 0
        ):
            type = PointerType(access.buffer.dtype, is_const=isinstance(access, Load))
            start = Address(type, base, context.index(corner))
            base, offset = context.code.let(f"{base.name}_", start), offset - corner
        return nodes.address(base, context.index(offset))

    def active_lanes(self) -> Expr:
        assert self.lanes is not None
        if isinstance(self.lanes.active, int):
            return Const(Builtin.INT, self.lanes.active)
        return cast(self.context.index(self.lanes.active), Builtin.INT)

    def _bound(self, size: Size) -> Size:
        """The formula at this cell, with each position that it reads from data given a name."""
        context, bindings = self.context, dict(self.bindings)
        for lookup in lookups(size):
            position = Symbol("at", 0, lookup.high)
            found = cast(replace(self, lanes=None)._scalar(lookup.element), Builtin.INDEX)
            context.values[position] = context.code.let("at", found)
            context.inner.add(position)
            bindings[lookup] = position.size
        return sizes.substitute(size, bindings)

    def _named(self, element: Element, is_vector: bool, build: Callable[[Element], Expr]) -> Expr:
        """Builds each element once, and gives it a name if it is used again or is long."""
        if isinstance(element, Reduction):
            assert self.total is not None
            return self.total
        if (element, is_vector) not in self._built:
            value = build(element)
            if not isinstance(value, Var) and (element in self.context.shared or _is_long(value)):
                value = self.context.code.let("v" if is_vector else "t", value)
            self._built[element, is_vector] = value
        return self._built[element, is_vector]

    # One element

    def _scalar(self, element: Element) -> Expr:
        if isinstance(element, Number):
            return Const(element.dtype, element.value)
        return self._named(element, False, self._build_scalar)

    def _build_scalar(self, element: Element) -> Expr:
        match element:
            case Count(dtype, size):
                return cast(self.context.index(self._bound(size)), dtype)
            case Load(dtype):
                return nodes.Load(dtype, self.address(element))
            case Apply(dtype, "bitcast", (operand,)):  # C takes the bits of a variable
                return Op(dtype, "bitcast", (self.context.code.let("t", self._scalar(operand)),))
        assert isinstance(element, Apply)
        function, args = lanewise.simplified(element)
        return Op(element.dtype, function, tuple(map(self._scalar, args)))

    # A vector

    def _vector(self, element: Element) -> Expr:
        return self._named(element, True, self._build_vector)

    def _build_vector(self, element: Element) -> Expr:
        assert self.lanes is not None
        if self.lanes.axis not in element.symbols and not element.reduction:
            # A load gets no name here, so that the compiler can load it straight into every lane.
            single = self._build_scalar if isinstance(element, Load) else self._scalar
            return self._splat(element.dtype, single(element))
        if isinstance(element, Apply) and has_vector_form(element):
            function, args = lanewise.simplified(element)
            operands = tuple(map(self._vector, args))
            return lanewise.applied(function, element, operands, self.lanes.width)
        if isinstance(element, Load):
            step = self._step(element)
            if step == 0:
                return self._splat(element.dtype, self._build_scalar(element))
            if step == 1 or (step is not None and element.dtype == F32):
                is_whole = self.context.plan.pointers[element].is_padded
                return self._load(element.dtype, self.address(element), step, is_whole)
        code = self.context.code
        lanes = code.fresh(ArrayType(element.dtype, self.lanes.width), "lanes")
        code.add(nodes.Declare((lanes,), nodes.Aggregate(lanes.type, ())))
        for cell in self._each_lane(element):
            value = cell._scalar(element)
            code.add(nodes.Store(nodes.address(lanes, cell._lane(self)), value))
        return self._load(element.dtype, nodes.address(lanes), 1, is_whole=True)

    def _splat(self, dtype: DType, single: Expr) -> Expr:
        single = cast(single, F32) if dtype == F16 else single
        return Intrinsic(self.type_of(dtype), "splat", (single,))

    def _load(self, dtype: DType, address: Address, step: Size, is_whole: bool) -> Expr:
        type = self.type_of(I32 if dtype == BOOL else dtype)
        loaded = nodes.Load(type, address, *self._spacing(step, is_whole))
        return cast(loaded, self.type_of(BOOL)) if dtype == BOOL else loaded

    def _spacing(self, step: Size, is_whole: bool = False) -> tuple[Expr | None, Expr | None]:
        """The stride and the active lanes of a vector load or store."""
        assert self.lanes is not None
        if step != 1:
            return self.context.index(step), self.active_lanes()
        is_whole = is_whole or self.lanes.active == self.lanes.width
        return None, None if is_whole else self.active_lanes()

    def _step(self, access: Access) -> Size | None:
        """The distance between the lanes of an access, if that is the same for all."""
        assert self.lanes is not None
        axis, offset = self.lanes.axis, self.context.plan.pointers[access].offset
        if any(axis in lookup.symbols for lookup in lookups(offset)):
            return None
        lane = Symbol("lane", 0, min(sizes.upper(self.lanes.active), self.lanes.width) - 1)
        bindings = {**self.bindings, axis: self.bindings[axis] + lane.size}
        return sizes.stride(sizes.substitute(offset, bindings), lane)

    def _each_lane(self, reading: Element | None = None, unroll: bool = False) -> Iterator[Cell]:
        """Opens a loop over the lanes, and yields the cell of one that is to compute `reading`."""
        assert self.lanes is not None
        axis, context, totals = self.lanes.axis, self.context, None
        if reading and reading.reduction:
            assert self.total is not None
            totals = self._spill(reading.reduction.dtype, self.total)
        with context.loop("lane", self.lanes.active, unroll=unroll) as lane:
            total = totals and nodes.subscript(totals, context.index(lane))
            yield Cell(context, {**self.bindings, axis: self.bindings[axis] + lane}, None, total)

    def _lane(self, whole: Cell) -> Expr:
        """The number of this cell among the lanes of `whole`."""
        assert whole.lanes is not None
        axis = whole.lanes.axis
        return self.context.index(self.bindings[axis] - whole.bindings[axis])

    def _spill(self, dtype: DType, vector: Expr) -> Var:
        assert self.lanes is not None
        code = self.context.code
        lanes = code.fresh(ArrayType(dtype, self.lanes.width), "lanes")
        code.add(nodes.Declare((lanes,)))
        code.add(nodes.Store(nodes.address(lanes), _as_numbers(vector)))
        return lanes


def _is_long(expression: Expr) -> bool:
    """A scalar's cast takes little room, and does not count."""
    operations = [x for x in nodes.walk(expression) if isinstance(x, Op | Intrinsic | nodes.Load)]
    casts = [x for x in operations if isinstance(x, Op) and x.function == "cast"]
    return len(operations) - sum(is_element(x.type) for x in casts) > _MAX_NESTED_OPERATIONS


def _as_numbers(vector: Expr) -> Expr:
    """A mask becomes 0 or 1 in each lane, as a bool is in memory."""
    assert isinstance(vector.type, VectorType)
    is_mask = vector.type.element == BOOL
    return cast(vector, VectorType(I32, vector.type.lanes)) if is_mask else vector
