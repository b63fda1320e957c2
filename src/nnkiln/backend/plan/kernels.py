"""Turns calls into C functions. Calls that differ only in their buffers share one."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnkiln.backend.c.expressions import Pointer
from nnkiln.backend.c.loops import emit_nest
from nnkiln.backend.c.syntax import C_TYPES, Writer, comment, words_in
from nnkiln.backend.plan.cost_model import choose_tiling
from nnkiln.backend.plan.loop_nest import Access, Buffer, LoopNest, Space, Store, normalized
from nnkiln.backend.plan.loop_order import order_loops
from nnkiln.backend.plan.packing import Packing, can_pack, packed
from nnkiln.backend.plan.statements import Call, reads, writes
from nnkiln.backend.plan.threads import WORTH_KEEPING_SHARED, WORTH_SHARING, shares_for
from nnkiln.ir import ops, sizes
from nnkiln.ir.elements import (
    Apply,
    Count,
    Element,
    Load,
    Lookup,
    Number,
    Reduction,
    extent,
    lookups,
)
from nnkiln.ir.sizes import Atom, Size, Symbol
from nnkiln.targets import Target

_MAX_CALLERS_NAMED = 6


class Parameter(NamedTuple):
    name: str
    source: int
    """Which of a call's buffers it points into."""
    packing: Packing | None = None
    start: int = 0
    """Where in that buffer the weights to be packed begin."""


@dataclass
class Kernel:
    name: str
    parameters: list[Parameter]
    declarations: list[str]
    body: list[str]
    shares: int
    """If more than one, its last parameter says which share of the work to do."""
    callers: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        notes = list(dict.fromkeys(self.callers))
        if len(notes) > _MAX_CALLERS_NAMED:
            notes[_MAX_CALLERS_NAMED:] = [f"and {len(notes) - _MAX_CALLERS_NAMED} more"]
        head = f"NK_KERNEL void {self.name}("
        joined = ", ".join(d.replace(" ", "\0") for d in self.declarations)
        wrapped = textwrap.wrap(f"{joined})", 100 - len(head), break_long_words=False)
        signature = head + f"\n{' ' * len(head)}".join(wrapped).replace("\0", " ")
        return "\n".join((*map(comment, notes), signature, "{", *self.body, "}"))


class Binding(NamedTuple):
    """What one call passes to its kernel."""

    kernel: Kernel
    buffers: list[tuple[Buffer, Size]]
    """Each with the offset that the kernel counts from."""
    sizes: list[Symbol]


class KernelTable:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.kernels: dict[str, Kernel] = {}
        self._names: Counter[str] = Counter()
        self._spread: set[Buffer] = set()
        """The buffers that several threads have written."""

    def bind(self, call: Call, name: str, description: str, threads: int) -> Binding:
        frame = _Frame([normalized(nest) for nest in call.nests()])
        if call.main and isinstance(call.main.op, ops.Update):
            threads = 1
        is_spread = threads > 1 and not self._spread.isdisjoint(reads(call))
        worth = WORTH_KEEPING_SHARED if is_spread else WORTH_SHARING
        key = f"{threads} {worth} {frame.fingerprint()}"
        if key not in self.kernels:
            self._names[name] += 1
            name += f"_v{self._names[name]}" if self._names[name] > 1 else ""
            self.kernels[key] = frame.emit(name, self.target, threads, worth)
        if self.kernels[key].shares > 1:
            self._spread.update(writes(call))
        self.kernels[key].callers.append(description)
        return Binding(self.kernels[key], list(frame.bases.items()), frame.sizes)


class _Frame:
    """A call's nests, seen from inside the kernel: buffers and outer sizes become parameters."""

    def __init__(self, nests: Sequence[LoopNest]) -> None:
        self.nests = nests
        self.axes = [axis for nest in nests for axis in nest.all_axes]
        starts: dict[Buffer, list[Size]] = {}
        for nest in nests:
            for access in nest.accesses:
                zeros = dict.fromkeys((*nest.all_axes, *lookups(access.address)), 0)
                start = sizes.substitute(access.address, zeros)
                starts.setdefault(access.buffer.memory, []).append(start)
        self.bases = {buffer: _common_start(found) for buffer, found in starts.items()}
        self.sources = {buffer: number for number, buffer in enumerate(self.bases)}
        free = {
            atom
            for nest in nests
            for size in (*map(self._address, nest.accesses), *self._counts(nest))
            for atom in sizes.atoms_in(size)
            if isinstance(atom, Symbol) and not isinstance(atom, Lookup)
        }
        self.sizes = sorted(free.difference(self.axes), key=lambda symbol: symbol.key)

    def _counts(self, nest: LoopNest) -> list[Size]:
        return [
            *map(extent, nest.all_axes),
            *(e.size for e in nest.elements if isinstance(e, Count)),
        ]

    def _address(self, access: Access) -> Size:
        return access.address - self.bases[access.buffer.memory]

    def fingerprint(self) -> str:
        """A text that is equal for two calls if one kernel can serve both."""
        numbers: dict[Element, int] = {}
        symbols = {
            symbol: f"s{at}{symbol.bounds}" for at, symbol in enumerate(self.sizes + self.axes)
        }

        def name_of(atom: Atom) -> str:
            if isinstance(atom, Lookup):
                return f"e{numbers[atom.element]}"
            return symbols[atom] if isinstance(atom, Symbol) else atom.spell(name_of)

        def described(item: Element | Store, nest: LoopNest) -> object:
            match item:
                case Load() | Store():
                    buffer = item.buffer.memory
                    is_packed = (
                        item in nest.reduction_loads
                        and isinstance(item, Load)
                        and can_pack(item, nest)
                    )
                    stored = numbers[item.value] if isinstance(item, Store) else is_packed
                    return (
                        self.sources[buffer],
                        buffer.dtype.str,
                        sizes.text(self._address(item), name_of),
                        stored,
                    )
                case Apply(dtype, function, args):
                    return dtype.str, function, [numbers[arg] for arg in args]
                case Reduction(_, function, axes, term):
                    return function, len(axes), numbers[term]
                case Count(dtype, size):
                    return dtype.str, sizes.text(size, name_of)
            assert isinstance(item, Number)
            return item.dtype.str, item.value

        parts: list[object] = []
        for nest in self.nests:
            numbers.update((element, at) for at, element in enumerate(nest.elements))
            parts += ([sizes.text(extent(a), name_of), a in nest.ordered] for a in nest.all_axes)
            items: list[Element | Store] = [*nest.elements, *nest.stores]
            parts += (described(item, nest) for item in items)
        return repr(parts)

    def emit(self, name: str, target: Target, threads: int, worth: int) -> Kernel:
        """From `worth` cycles on, the threads share it."""
        c, parameters = Writer(), dict[object, Parameter]()
        written = {store.buffer.memory for nest in self.nests for store in nest.stores}
        stems: Counter[str] = Counter()

        def parameter(buffer: Buffer, packing: Packing | None = None, start: int = 0) -> str:
            if (buffer, packing, start) not in parameters:
                stem = "y" if buffer in written else "w" if buffer.space is Space.WEIGHTS else "x"
                stems[stem] += 1
                label = stem + (str(stems[stem]) if stems[stem] > 1 else "")
                parameters[buffer, packing, start] = Parameter(
                    label, self.sources[buffer], packing, start
                )
            return parameters[buffer, packing, start].name

        names = {symbol: f"n{at}" for at, symbol in enumerate(self.sizes)}
        tilings = [choose_tiling(nest, target) for nest in self.nests]
        cycles = sum(tiling.cycles for tiling in tilings)
        threads = threads if cycles >= worth else 1
        orders, shares = order_loops(tilings, target, threads, shares_for(cycles, threads))
        for tiling, order in zip(tilings, orders, strict=True):
            nest, lanes = tiling.nest, tiling.vector.lanes
            pointers: dict[Access, Pointer] = {}
            for access in nest.accesses:
                buffer, address = access.buffer.memory, self._address(access)
                if (
                    isinstance(access, Load)
                    and access in nest.reduction_loads
                    and can_pack(access, nest)
                ):
                    depth = tiling.dot.depth if tiling.dot else 1
                    packing, new = packed(
                        access, nest, tiling.along, tiling.vectors * lanes, lanes, depth
                    )
                    label = parameter(buffer, packing, sizes.constant_term(address))
                    pointers[access] = Pointer(label, new, is_padded=packing.lanes > 1)
                else:
                    pointers[access] = Pointer(parameter(buffer), address)
            emit_nest(c, tiling, order, target, pointers, names, shares)

        c.drop_unused()
        buffers = list(self.bases)
        ordered = sorted(parameters.values(), key=lambda p: "xwy".index(p.name[0]))
        declarations = [
            f"{'' if buffers[p.source] in written else 'const '}"
            f"{C_TYPES[buffers[p.source].dtype]} *NK_RESTRICT {p.name}"
            for p in ordered
        ]
        declarations += (f"ptrdiff_t {label}" for label in names.values())
        declarations += ["ptrdiff_t share"] if shares > 1 else []
        words = words_in("\n".join(c.lines))
        unused = [f"    (void){d.split()[-1]};" for d in declarations if d.split()[-1] not in words]
        return Kernel(name, ordered, declarations, unused + c.lines, shares)


def _common_start(starts: Sequence[Size]) -> Size:
    """The lowest of the starts, if they are fixed distances apart."""
    distances = [start - starts[0] for start in starts]
    fixed = [distance for distance in distances if isinstance(distance, int)]
    return starts[0] + min(fixed) if len(fixed) == len(starts) else 0
