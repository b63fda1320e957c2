"""Elements as C expressions, at one cell of a tile."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnkiln.backend.c import intrinsics
from nnkiln.backend.c.intrinsics import LANE_TYPES, call
from nnkiln.backend.c.syntax import C_TYPES, Writer, bare, number
from nnkiln.backend.plan.loop_nest import Access, Store
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Count, Element, Load, Number, Reduction, lookups
from nnkiln.ir.sizes import Atom, Minimum, Quotient, Size, Symbol
from nnkiln.ir.types import BOOL, F16, F32, I32, U8, DType, short_name
from nnkiln.targets import Target

OUTER, INNER = "i", "k"
"""What the counters of the loops around a tile, and of those of its fold, are called."""
_LONGEST = 72
"""An expression that is longer gets a name."""


class Pointer(NamedTuple):
    """How a kernel reaches one load or store: a parameter, and an address from there."""

    name: str
    address: Size
    is_padded: bool = False
    """Whole vectors can be read, even at the end of an axis."""


def index_text(size: Size, names: Mapping[Symbol, str]) -> str:
    def name_of(atom: Atom) -> str:
        match atom:
            case Quotient(numerator=a, denominator=b):
                if sizes.lower(b) > 0 and sizes.at_most(0, a):
                    return atom.spell(name_of)
                return call("size_div", sizes.text(a, name_of), sizes.text(b, name_of))
            case Minimum(a=a, b=b):
                return call("size_min", sizes.text(a, name_of), sizes.text(b, name_of))
        assert isinstance(atom, Symbol)
        return names[atom]

    return sizes.text(size, name_of)


def offset_text(pointer: str, offset: Size, names: Mapping[Symbol, str]) -> str:
    if offset == 0:
        return pointer
    text = index_text(offset, names)
    # Added term by term, a difference could take the pointer out of its buffer on the way.
    return f"{pointer} + ({text})" if "-" in text else f"{pointer} + {text}"


def loop_header(
    name: str, count: Size, shares: int, names: Mapping[Symbol, str], also: str = ""
) -> str:
    """With `shares`, the loop covers the one numbered `share`. The last is a largest one."""
    first, end = "0", index_text(count, names)
    if shares > 1:
        whole = end if isinstance(count, int) else f"({end})"
        first, end = f"share * {whole} / {shares}", f"(share + 1) * {whole} / {shares}"
    return f"for (ptrdiff_t {name} = {first}; {name} < {end}{also and ' && '}{also}; {name}++)"


@dataclass
class Context:
    """What all the cells of one nest share."""

    c: Writer
    target: Target
    names: dict[Symbol, str]
    pointers: Mapping[Access, Pointer]
    shared: set[Element]
    """The elements that get a name, since more than one expression or cell uses them."""
    inner: set[Symbol] = field(default_factory=set)
    """The counters that move inside a tile."""
    names_pointers: bool = False

    @contextmanager
    def loop(self, stem: str, count: Size, shares: int = 1) -> Iterator[Size]:
        """A C loop, over one of its `shares`. If it would run once there is none."""
        if count == 1 == shares:
            yield 0
            return
        counter, name = Symbol(stem, 0, count - 1), self.c.fresh(stem)
        self.names[counter] = name
        if stem != OUTER:
            self.inner.add(counter)
        if self.target.machine.small_code:
            self.c.line("NK_ROLLED")
        with self.c.block(loop_header(name, count, shares, self.names)):
            yield counter.size

    def text(self, size: Size) -> str:
        return index_text(size, self.names)


class Lanes(NamedTuple):
    """The part of an axis that one vector covers: `active` lanes from where the axis is bound."""

    axis: Symbol
    width: int
    active: Size


@dataclass(frozen=True)
class Cell:
    context: Context
    bindings: Mapping[Symbol, Size]
    lanes: Lanes | None = None
    """None for a cell of one element."""
    folded: str = ""
    """The C value of the nest's fold."""
    _texts: dict[tuple[Element, bool], str] = field(default_factory=dict, init=False)

    def value(self, element: Element) -> str:
        """The element in the cell's own width."""
        return self._vector(element) if self.lanes else self._scalar(element)

    def type_of(self, dtype: DType) -> str:
        return f"{LANE_TYPES[dtype]}x{self.lanes.width}" if self.lanes else C_TYPES[dtype]

    def combine(self, function: str, dtype: DType, a: str, b: str) -> str:
        """A function of two C values of the cell's width."""
        if self.lanes:
            return call(f"{self.type_of(dtype)}_{function}", a, b)
        return intrinsics.scalar(function, dtype, dtype, (a, b))

    def store(self, store: Store) -> None:
        c, dtype = self.context.c, store.value.dtype
        if self.lanes is None:
            value = bare(self._scalar(store.value))
            c.line(f"{self._subscript(store)} = {value};")
            return
        step = self._step(store)
        if dtype not in LANE_TYPES:
            for cell in self._each_lane(store.value):
                cell.store(store)
        elif step == 1 or (step is not None and dtype == F32):
            value = self._vector(store.value)
            c.line(f"{self._store_vector(dtype, self.pointer(store), value, step)};")
        else:
            lanes = self._spill(dtype, self._vector(store.value))
            if isinstance(self.lanes.active, int) and self.lanes.active > 1:
                c.line("NK_UNROLL")
            for cell in self._each_lane():
                c.line(f"{cell._subscript(store)} = {lanes}[{cell._lane(self)}];")

    def pointer(self, access: Access) -> str:
        """A C pointer to what the access touches; to its first lane, in a vector."""
        return offset_text(*self.located(access), self.context.names)

    def located(self, access: Access) -> tuple[str, Size]:
        """A C pointer, and the offset from it. What is fixed within a tile is added to it once."""
        context, (name, address, _) = self.context, self.context.pointers[access]
        address = self._bound(address)
        fixed = sizes.separate(address, context.inner)[1]
        fixed -= sizes.constant_term(fixed)
        if fixed == 0 or not context.names_pointers or sizes.lower(address - fixed) < 0:
            return name, address
        c_type = f"{'' if isinstance(access, Store) else 'const '}{C_TYPES[access.buffer.dtype]} *"
        base = context.c.let(c_type, f"{name}_", offset_text(name, fixed, context.names))
        return base, address - fixed

    def _bound(self, size: Size) -> Size:
        """The formula at this cell, with each position that it reads from data given a name."""
        context, bindings = self.context, dict(self.bindings)
        for lookup in lookups(size):
            position = Symbol("at", 0, lookup.high)
            found = f"(ptrdiff_t){replace(self, lanes=None)._scalar(lookup.element)}"
            context.names[position] = context.c.let("ptrdiff_t", "at", found)
            context.inner.add(position)
            bindings[lookup] = position.size
        return sizes.substitute(size, bindings)

    # One element

    def _scalar(self, element: Element) -> str:
        match element:
            case Number(dtype, value):
                return f"({text})" if (text := number(value, dtype)).startswith("-") else text
            case Reduction():
                return self.folded
        return self._named(element, False, self._spell_scalar)

    def _spell_scalar(self, element: Element) -> str:
        match element:
            case Count(dtype, size):
                position = self.context.text(self._bound(size))
                return f"(({C_TYPES[dtype]})({position}))"
            case Load():
                return self._subscript(element)
            case Apply(dtype, "bitcast", (operand,)):
                bits = self.context.c.let(C_TYPES[operand.dtype], "t", self._scalar(operand))
                return call(f"{short_name(dtype)}_from_bits", f"&{bits}")
        assert isinstance(element, Apply)
        function, args = intrinsics.simplified(element)
        return intrinsics.scalar(
            function, args[-1].dtype, element.dtype, list(map(self._scalar, args))
        )

    def _subscript(self, access: Access) -> str:
        base, offset = self.located(access)
        return f"{base}[{self.context.text(offset)}]"

    def _named(self, element: Element, wide: bool, spell: Callable[[Element], str]) -> str:
        if (element, wide) not in self._texts:
            text = spell(element)
            if not text.isidentifier() and (element in self.context.shared or len(text) > _LONGEST):
                c_type = self.type_of(element.dtype) if wide else C_TYPES[element.dtype]
                text = self.context.c.let(c_type, "v" if wide else "t", text)
            self._texts[element, wide] = text
        return self._texts[element, wide]

    # A vector

    def _vector(self, element: Element) -> str:
        return (
            self.folded
            if isinstance(element, Reduction)
            else self._named(element, True, self._spell_vector)
        )

    def _spell_vector(self, element: Element) -> str:
        assert self.lanes is not None
        target = self.context.target
        if self.lanes.axis not in element.symbols and not element.reduction:
            # Unnamed, so that the compiler can load it straight into every lane.
            single = self._spell_scalar if isinstance(element, Load) else self._scalar
            return self._splat(element.dtype, single(element))
        if isinstance(element, Apply) and intrinsics.has_vector_form(element, target):
            function, args = intrinsics.simplified(element)
            operands = list(map(self._vector, args))
            return intrinsics.vector(function, element, operands, self.lanes.width, target)
        if isinstance(element, Load):
            step = self._step(element)
            if step == 0:
                return self._splat(element.dtype, self._subscript(element))
            if step == 1 or (step is not None and element.dtype == F32):
                is_whole = self.context.pointers[element].is_padded
                return self._load_vector(element.dtype, self.pointer(element), step, is_whole)
        lanes = self.context.c.fresh("lanes")
        self.context.c.line(f"{C_TYPES[element.dtype]} {lanes}[{self.lanes.width}] = {{0}};")
        for cell in self._each_lane(element):
            value = bare(cell._scalar(element))
            self.context.c.line(f"{lanes}[{cell._lane(self)}] = {value};")
        return self._load_vector(element.dtype, lanes, 1, is_whole=True)

    def _splat(self, dtype: DType, single: str) -> str:
        single = call("f32_from_f16", single) if dtype == F16 else single
        return call(f"{self.type_of(dtype)}_splat", single)

    def _step(self, access: Access) -> Size | None:
        """The distance between the lanes of an access, if it is even."""
        assert self.lanes is not None
        axis, address = self.lanes.axis, self.context.pointers[access].address
        if any(axis in lookup.symbols for lookup in lookups(address)):
            return None
        lane = Symbol("lane", 0, min(sizes.upper(self.lanes.active), self.lanes.width) - 1)
        bindings = {**self.bindings, axis: self.bindings[axis] + lane.size}
        return sizes.stride(sizes.substitute(address, bindings), lane)

    def _each_lane(self, reading: Element | None = None) -> Iterator[Cell]:
        """The cell of one lane, in a C loop over them: the way out for all that is irregular."""
        assert self.lanes is not None
        axis, context = self.lanes.axis, self.context
        reduction = reading.reduction if reading else None
        sums = self._spill(reduction.dtype, self.folded) if reduction else ""
        with context.loop("lane", self.lanes.active) as lane:
            bindings = {**self.bindings, axis: self.bindings[axis] + lane}
            yield Cell(context, bindings, None, f"{sums}[{context.text(lane)}]")

    def _lane(self, whole: Cell) -> str:
        assert whole.lanes is not None
        return self.context.text(self.bindings[whole.lanes.axis] - whole.bindings[whole.lanes.axis])

    def _spill(self, dtype: DType, vector: str) -> str:
        assert self.lanes is not None
        c = self.context.c
        lanes = c.fresh("lanes")
        c.line(f"{C_TYPES[dtype]} {lanes}[{self.lanes.width}];")
        c.line(f"{self._store_vector(dtype, lanes, vector, 1, is_whole=True)};")
        return lanes

    def _load_vector(self, dtype: DType, pointer: str, step: Size, is_whole: bool) -> str:
        if dtype in (F32, I32):
            return self._move(self.type_of(dtype), "load", pointer, step, is_whole)
        source = U8 if dtype == BOOL else dtype
        loaded = self._move(
            self.type_of(source), f"load_{short_name(source)}", pointer, step, is_whole
        )
        return call(f"{self.type_of(BOOL)}_from_i32", loaded) if dtype == BOOL else loaded

    def _store_vector(
        self, dtype: DType, pointer: str, vector: str, step: Size, is_whole: bool = False
    ) -> str:
        if dtype in (F32, I32):
            return self._move(self.type_of(dtype), "store", pointer, step, is_whole, vector)
        kind = self.type_of(U8 if dtype == BOOL else dtype)
        vector = call(f"{kind}_from_bool", vector) if dtype == BOOL else vector
        return self._move(kind, f"store_{dtype.itemsize * 8}", pointer, step, is_whole, vector)

    def _move(
        self, kind: str, verb: str, pointer: str, step: Size, is_whole: bool, *vector: str
    ) -> str:
        assert self.lanes is not None
        active = self.lanes.active
        count = str(active) if isinstance(active, int) else f"(int)({self.context.text(active)})"
        if step != 1:
            return call(f"{kind}_{verb}_strided", pointer, self.context.text(step), *vector, count)
        if is_whole or active == self.lanes.width:
            return call(f"{kind}_{verb}", pointer, *vector)
        return call(f"{kind}_{verb}_first", pointer, *vector, count)
