"""Turns elements into expressions at one cell of a tile: one scalar, or one vector along an axis.

What has no vector form is computed lane by lane, through an array on the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnkiln.backend.kernel import lanewise, nodes, transposes
from nnkiln.backend.kernel.context import Context, Tile
from nnkiln.backend.kernel.nodes import Address, Const, Expr, Intrinsic, Op, Var, cast
from nnkiln.backend.kernel.types import (
    ArrayType,
    Builtin,
    PointerType,
    Type,
    VectorType,
    is_element,
    type_name,
)
from nnkiln.backend.plan.lanes import LANE_TYPES, has_vector_form, is_small_table
from nnkiln.backend.plan.loop_nest import Access, Buffer, Store
from nnkiln.backend.plan.tiling import MAX_SPACING, QUAD
from nnkiln.backend.plan.weights import PANEL_START, PANEL_WIDTH
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Count, Element, Load, Number, Reduction, lookups
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import BOOL, F16, F32, I32, DType, short_name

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
    rows: tuple[int, int] = (0, 1)
    """The cell's row in its tile, and how many rows that has."""
    vector: int = 0
    """Its place among the vectors of that row."""
    terms: Size = 1
    """In a reduction, how many terms its step has."""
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
        across, columns, width = tiling.across, tiling.columns, tiling.vector.lanes
        last = reduction.axes[-1] if reduction else None
        chosen = {across: row, columns: vector, last: step or 0}
        runs = {axis: found[chosen.get(axis, 0)] for axis, found in tile.items()}
        bindings = {axis: run.start for axis, run in runs.items()}
        if columns:
            panel = tile[columns][vector - vector % tiling.panel :][: tiling.panel]
            bindings[PANEL_START] = panel[0].start
            bindings[PANEL_WIDTH] = sizes.round_up(len(panel), tiling.interleaved) * width
        along = columns if step is None else tiling.along
        lanes = Lanes(along, width, runs[along].length) if along and width > 1 else None
        rows, terms = (
            len(tile[across]) if across else 1,
            runs[tiling.gathered or last].length if last else 1,
        )
        return Cell(context, bindings, lanes, total, (row, rows), vector, terms)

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

    def together(self, access: Access) -> int:
        """The size of the group of rows with which this cell makes an access; 1 if alone."""
        (row, rows), count = self.rows, self.context.tiling.together(access)
        is_fixed = self.lanes is not None and isinstance(self.lanes.active, int)
        return count if is_fixed and row < rows // count * count else 1

    def store_rows(self, store: Store, cells: Sequence[Cell]) -> None:
        """Stores for the cells of a group of rows, of which this is the first."""
        assert self.lanes is not None
        code, (_, width, active) = self.context.code, self.lanes
        values: list[Expr] = [code.let("v", cell._vector(store.value)) for cell in cells]
        if len(cells) < QUAD:
            for part, value in enumerate(transposes.interleaved(values)):
                if (count := sizes.fixed(active) * len(cells) - part * width) > 0:
                    at = self.address(store, part * width)
                    lanes = Const(Builtin.INT, count) if count < width else None
                    code.add(nodes.Store(at, value, None, lanes))
            return
        results = transposes.transposed(code, values)
        for (address, *spacing), value in zip(self._quads(store), results, strict=False):
            code.add(
                nodes.Call(
                    f"{type_name(value.type)}_store_quads", (address, spacing[0], value, spacing[1])
                )
            )

    def _quads(self, access: Access) -> Iterator[tuple[Expr, Expr, Expr]]:
        """For each lane of a quad, where that lane of each quad has its four rows in memory:
        the first address, the stride and the count."""
        assert self.lanes is not None
        active, step = sizes.fixed(self.lanes.active), self._step(access)
        assert step is not None
        for lane in range(min(active, QUAD)):
            count = Const(Builtin.INT, len(range(lane, active, QUAD)))
            at = self.address(access, lane * step - self.rows[0] % QUAD)
            yield at, self.context.index(QUAD * step), count

    def address(self, access: Access, beyond: Size = 0, unit: int = 0) -> Address:
        """Of what the access touches; in a vector, of its first lane. `beyond` is added to it.

        `unit` is the bytes that the load counts its offset in, if not in its elements.
        """
        size = access.buffer.dtype.itemsize
        context, pointer = self.context, self.context.plan.pointers[access]
        base, offset = context.parameters[pointer.parameter], self._bound(pointer.offset) + beyond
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
        # gcc would find that rows share addresses, and keep those on the stack. It has none to
        # share if all loads are at constant offsets from one pointer.
        moving = offset - sizes.constant_term(offset)
        if (
            context.unrolling.reloads_data
            and moving != 0
            and access in context.nest.reduction_loads
        ):
            type = PointerType(access.buffer.dtype, is_const=True)
            start = Address(type, base, context.index(moving))
            base, offset = context.code.let("step", start), offset - moving
        if context.unrolling.reloads_shared and context.is_invariant(access):
            base = self._hidden(base, 0)
        reach = context.tiling.vector.max_offset
        if reach and self.lanes and access in context.nest.reduction_loads:
            base, offset = self._anchored(base, offset, reach * (unit or size) // size)
        return nodes.address(base, context.index(offset))

    def _anchored(self, base: Var, offset: Size, reach: int) -> tuple[Var, Size]:
        """A pointer that the loads around an address share, and an offset within `reach` of it."""
        assert isinstance(base.type, PointerType) and is_element(base.type.element)
        spacing = reach // QUAD * QUAD * 2
        near = (sizes.constant_term(offset) + spacing // 2) % spacing - spacing // 2
        if self.context.tiling.dot and near == offset:  # gcc finds this much in plain loads.
            return base, offset
        return self._hidden(base, (offset - near) * base.type.element.itemsize), near

    def _hidden(self, base: Var, bytes: Size) -> Var:
        """A pointer so far beyond `base`, of which the C compiler does not know the origin."""
        assert isinstance(base.type, PointerType)
        operands = cast(base, Builtin.ADDRESS), self.context.index(bytes)
        anchor = Intrinsic(Builtin.ADDRESS, "nk_anchor", operands)
        return self.context.code.let("near", cast(anchor, replace(base.type, is_restrict=False)))

    def look_ahead(self, load: Load[Buffer]) -> None:
        """Prefetches beyond a vector load, if the plan says so: once for all rows that share it."""
        distance, across = self.context.plan.lookahead.get(load), self.context.tiling.across
        if distance and (self.rows[0] == 0 or across in load.symbols):
            place = cast(self.address(load), Builtin.ADDRESS)
            self.context.code.add(nodes.Prefetch(nodes.arithmetic("add", place, distance)))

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
        if isinstance(element, Reduction) or element is self.context.biased:
            assert self.total is not None
            return self.total
        if (element, is_vector) not in self._built:
            value = build(element)
            if not isinstance(value, Var) and (element in self.context.shared or _is_long(value)):
                value = self.context.code.let("v" if is_vector else "t", value)
            self._built[element, is_vector] = value
        return self._built[element, is_vector]

    def _table(self, entry: Load[Buffer]) -> Var:
        return self.context.parameters[self.context.plan.pointers[entry].parameter]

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
            case Apply(dtype, "look_up", (Load() as table, position)):
                at = cast(self._scalar(position), Builtin.INDEX)
                return nodes.Load(dtype, nodes.address(self._table(table), at))
            case Apply(dtype, "add", (Apply(_, "mul_high_word", factors), Number() as addend)):
                if "i32_add_high_word" in self.context.tiling.vector.intrinsics:
                    operands = tuple(map(self._scalar, (*factors, addend)))
                    return Intrinsic(dtype, "add_high_word", operands)
            case Apply(dtype, "bitcast", (operand,)):  # C takes the bits of a variable
                return Op(dtype, "bitcast", (self.context.code.let("t", self._scalar(operand)),))
        assert isinstance(element, Apply)
        function, args = lanewise.saturation(element) or lanewise.simplified(element)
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
            return self._applied(element)
        if isinstance(element, Count) and element.dtype == I32:
            step = sizes.stride(element.size, self.lanes.axis)
            if step is not None:
                return self._ramp(element, step)
        if isinstance(element, Load) and self.together(element) == QUAD:
            return self._transposed_load(element)
        if (
            isinstance(element, Load)
            and is_small_table(element)
            and self.context.tiling.vector.permutes
        ):
            (found,), pointer = lookups(element.address), self.context.plan.pointers[element]
            if pointer.parameter.packing is None:
                table = self.context.parameters[pointer.parameter]
                return Intrinsic(self.type_of(F32), "look_up", (table, self._vector(found.element)))
        if isinstance(element, Load):
            step = self._step(element)
            if step == 0:
                return self._splat(element.dtype, self._build_scalar(element))
            if step == 1 or (step is not None and element.dtype == F32):
                is_whole = self.context.plan.pointers[element].is_padded
                self.look_ahead(element)
                loaded = self._load(element.dtype, self.address(element), step, is_whole)
                is_held = step == 1 and self._meets_many_weights(element)
                return Intrinsic(loaded.type, "in_register", (loaded,)) if is_held else loaded
        code = self.context.code
        lanes = code.fresh(ArrayType(element.dtype, self.lanes.width), "lanes")
        code.add(nodes.Declare((lanes,), nodes.Aggregate(lanes.type, ())))
        # Unrolled, a gather's loads go straight into the lanes of a register.
        is_gather = isinstance(element, Load) and element.dtype == F32
        is_gather = is_gather and isinstance(self.lanes.active, int)
        for cell in self._each_lane(element, unroll=is_gather):
            value = cell._scalar(element)
            code.add(nodes.Store(nodes.address(lanes, cell._lane(self)), value))
        if is_gather:
            spacing = self.context.index(1), self.active_lanes()
            return nodes.Load(self.type_of(F32), nodes.address(lanes), *spacing)
        return self._load(element.dtype, nodes.address(lanes), 1, is_whole=True)

    def _applied(self, element: Apply) -> Expr:
        """By an instruction that spares vectors of constants, if the target has one."""
        assert self.lanes is not None
        axis, type = self.lanes.axis, self.type_of(element.dtype)
        function, args = lanewise.simplified(element)
        if function == "look_up" and isinstance(args[0], Load):
            helper = f"look_up_{short_name(element.dtype)}"
            return Intrinsic(type, helper, (self._table(args[0]), self._vector(args[1])))
        is_short = element.dtype == I32 and not self.context.holds_constants
        own = self.context.tiling.vector.intrinsics if is_short else {}
        if (clamp := lanewise.saturation(element)) and f"i32xN_{clamp[0]}" in own:
            return Intrinsic(type, clamp[0], tuple(map(self._vector, clamp[1])))
        for at in range(1, len(args)):
            name = f"{function}_{'n' * (len(args) - at)}"
            are_scalars = not any(axis in x.symbols or x.reduction for x in args[at:])
            if f"i32xN_{name}" in own and are_scalars:
                operands = (*map(self._vector, args[:at]), *map(self._scalar, args[at:]))
                return Intrinsic(type, name, operands)
        return lanewise.applied(function, element, tuple(map(self._vector, args)), self.lanes.width)

    def _ramp(self, count: Count, step: Size) -> Expr:
        """A count that grows by `step` from lane to lane."""
        type = self.type_of(I32)
        lanes: Expr = Intrinsic(type, "iota", ())
        if step != 1:
            lanes = Op(type, "mul", (lanes, self._splat(I32, self._scalar(Count(I32, step)))))
        return Op(type, "add", (self._splat(I32, self._build_scalar(count)), lanes))

    def _transposed_load(self, load: Load[Buffer]) -> Expr:
        """The four rows of a group build the same loads and zips, which therefore are made once."""
        code, type = self.context.code, self.type_of(F32)
        quads = [code.let("v", Intrinsic(type, "load_quads", where)) for where in self._quads(load)]
        return transposes.transposed(code, (quads * QUAD)[:QUAD])[self.rows[0] % QUAD]

    def _splat(self, dtype: DType, single: Expr) -> Expr:
        single = cast(single, F32) if dtype == F16 else single
        return Intrinsic(self.type_of(dtype), "splat", (single,))

    def _meets_many_weights(self, load: Load[Buffer]) -> bool:
        """Whether each row of the tile multiplies this data by a weight, as on planes.

        gcc would fold the load into each row's instruction, and it seldom lies in one cache line.
        """
        tiling, loads = self.context.tiling, self.context.nest.reduction_loads
        is_shared = self.rows[1] > 1 and load in loads and tiling.across not in load.symbols
        are_weights = [x.buffer.source is not None for x in loads if x is not load]
        is_data = load.dtype == F32 and load.buffer.source is None and are_weights == [True]
        return is_shared and is_data and "f32xN_in_register" in tiling.vector.intrinsics

    def _load(self, dtype: DType, address: Address, step: Size, is_whole: bool) -> Expr:
        type = self.type_of(I32 if dtype == BOOL else dtype)
        if step in range(2, MAX_SPACING + 1) and self.context.tiling.vector.permutes:
            spacing = self.context.index(step), self.active_lanes()
            return Intrinsic(type, "load_spaced", (address, *spacing))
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
        if isinstance(step := sizes.stride(offset, axis), int):
            return step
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
