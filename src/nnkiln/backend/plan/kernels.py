"""Plans a kernel for each call. Calls that differ only in their buffers share one kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nnkiln.backend.plan import threads
from nnkiln.backend.plan.block_moves import BlockMove, block_move
from nnkiln.backend.plan.layouts import Layouts
from nnkiln.backend.plan.loop_nest import Access, Buffer, LoopNest, Space, Store, normalized
from nnkiln.backend.plan.loop_order import LoopOrder, order_loops
from nnkiln.backend.plan.roles import role
from nnkiln.backend.plan.statements import Call, reads, writes
from nnkiln.backend.plan.streams import Stream
from nnkiln.backend.plan.tile_search import Surcharge
from nnkiln.backend.plan.tiling import Tiling
from nnkiln.backend.plan.versions import choose_versions
from nnkiln.backend.plan.weights import (
    Packing,
    can_pack,
    in_shared_layout,
    packed,
    shared_by_columns,
)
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
from nnkiln.ir.types import DType
from nnkiln.targets import Target

_STREAM_AHEAD_BYTES = 4096


class Parameter(NamedTuple):
    """A pointer that a kernel takes."""

    name: str
    dtype: DType
    is_written: bool
    buffer: int
    """Which of a call's buffers it points into."""
    packing: Packing | None = None
    start: int = 0
    """Where in that buffer the weights to be packed begin."""


class Pointer(NamedTuple):
    """How a kernel reaches one load or store: a parameter, and an offset in elements from there."""

    parameter: Parameter
    offset: Size

    @property
    def is_padded(self) -> bool:
        """Whether whole vectors can be read, even at the end of an axis."""
        return self.parameter.packing is not None and self.parameter.packing.lanes > 1


@dataclass(frozen=True, eq=False)
class NestPlan:
    tiling: Tiling
    order: LoopOrder
    keeps_loops: bool
    """Whether the C compiler is told to unroll nothing of its own accord."""
    pointers: Mapping[Access, Pointer]
    lookahead: Mapping[Access, int]
    """Loads beside which the kernel prefetches, and how many bytes further on."""
    guard: Size = 0
    """Of several versions of one nest, the one runs whose guard is not negative."""
    move: BlockMove | None = None
    """If set, a helper does the work, and the tiling is not used."""


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    parameters: tuple[Parameter, ...]
    sizes: tuple[Symbol, ...]
    """The dynamic sizes and outer loop counters that it takes after its pointers."""
    nests: tuple[NestPlan, ...]
    shares: int
    """Into how many parts its work is cut for threads. One call does one part."""
    signature: str
    """All that it computes, literals included, and no name from the model."""
    parallel_guard: Size = 0
    """A formula of `sizes` that is negative where the work is too small for threads."""


class Binding(NamedTuple):
    """A kernel, and what one call passes to it."""

    kernel: Kernel
    buffers: list[tuple[Buffer, Size]]
    """Each with the offset that the kernel counts from."""
    sizes: tuple[Symbol, ...]


class KernelTable:
    def __init__(
        self,
        target: Target,
        calls: Sequence[tuple[Call, int]],
        streams: Mapping[Call, Stream],
        byte_cycles: float,
    ) -> None:
        """`calls` has each with how often a run makes it. `byte_cycles` is the price of flash."""
        self.target, self._repeats = target, dict(calls)
        self.kernels: dict[tuple[str, int, int], Kernel] = {}
        self._bodies = {call: Body(call, streams.get(call)) for call, _ in calls}
        self._names: Counter[str] = Counter()
        self._written_in_parallel: set[Buffer] = set()
        if target.machine.small_code:  # All the calls of a kernel pay for its flash together.
            runs = Counter[str]()
            for call, repeats in calls:
                runs[self._bodies[call].signature] += repeats
            self._repeats = {call: runs[body.signature] for call, body in self._bodies.items()}
        priced = self._bodies.items() if byte_cycles else ()
        nests = [(nest, self._repeats[call]) for call, body in priced for nest in body.nests]
        self._layouts = Layouts(nests, target, byte_cycles)

    def bind(self, call: Call, name: str, thread_count: int) -> Binding:
        """`name` is for a kernel that is planned anew."""
        body, repeats = self._bodies.pop(call), self._repeats[call]
        if call.main and isinstance(call.main.op, ops.Update):
            thread_count = 1  # Its second nest overwrites parts of what its first has written.
        is_spread = not self._written_in_parallel.isdisjoint(reads(call)) and thread_count > 1
        limit = threads.MIN_CYCLES_TO_STAY_PARALLEL if is_spread else threads.MIN_PARALLEL_CYCLES
        key = (body.signature, thread_count, limit)
        if key not in self.kernels:
            name = _numbered(name, self._names, "_v")
            surcharge = (
                self._layouts.surcharge if any(map(self._layouts.concern, body.nests)) else None
            )
            self.kernels[key] = body.plan(
                name, self.target, thread_count, limit, repeats, surcharge
            )
        if self.kernels[key].shares > 1:
            self._written_in_parallel.update(writes(call))
        return Binding(self.kernels[key], list(body.bases.items()), body.sizes)


def _numbered(name: str, counts: Counter[str], separator: str = "") -> str:
    """The name itself the first time, and then with 2, 3 and so on."""
    counts[name] += 1
    return name if counts[name] == 1 else f"{name}{separator}{counts[name]}"


class Body:
    """A call's nests, seen from inside the kernel: buffers and outer sizes become parameters."""

    def __init__(self, call: Call, stream: Stream | None = None) -> None:
        self.nests = nests = [normalized(nest) for nest in call.nests()]
        self.axes = tuple(axis for nest in nests for axis in nest.all_axes)
        starts: dict[Buffer, list[Size]] = {}
        for nest in nests:
            for access in nest.accesses:
                zeros = dict.fromkeys((*nest.all_axes, *lookups(access.address)), 0)
                start = sizes.substitute(access.address, zeros)
                starts.setdefault(access.buffer.memory, []).append(start)
        self.bases = {buffer: _common_start(found) for buffer, found in starts.items()}
        """Where in each buffer the caller's pointer points."""
        self.numbers = {buffer: number for number, buffer in enumerate(self.bases)}
        free = {
            atom
            for nest in nests
            for size in (*map(self._offset, nest.accesses), *_counts(nest))
            for atom in sizes.atoms_in(size)
            if isinstance(atom, Symbol) and not isinstance(atom, Lookup)
        }
        self.sizes = tuple(sorted(free.difference(self.axes), key=lambda symbol: symbol.key))
        self.lookahead = {
            x: stream.step(at) for x, at in self.bases.items() if stream and x in stream.buffers
        }
        """For some buffers, how many elements further on the loop around the call reads next."""
        self.signature = self._signature()

    def _offset(self, access: Access) -> Size:
        return access.address - self.bases[access.buffer.memory]

    def _signature(self) -> str:
        """Equal for two calls if one kernel can serve both: symbols and elements go by number."""
        numbers: dict[Element, int] = {}
        symbols = {x: f"s{at}{x.bounds}" for at, x in enumerate(self.sizes + self.axes)}

        def name_of(atom: Atom) -> str:
            if isinstance(atom, Lookup):
                return f"e{numbers[atom.element]}"
            return symbols[atom] if isinstance(atom, Symbol) else atom.spell(name_of)

        def described(item: Element | Store, nest: LoopNest) -> object:
            match item:
                case Load() | Store():
                    buffer, offset = item.buffer.memory, sizes.text(self._offset(item), name_of)
                    what = numbers[item.value] if isinstance(item, Store) else can_pack(item, nest)
                    return (
                        self.numbers[buffer],
                        buffer.dtype.name,
                        buffer.has_small_weights,
                        buffer.is_in_panels,
                        *(
                            [buffer.source.type.shape, buffer.source.panel]
                            if isinstance(buffer.source, ops.Shared)
                            else []
                        ),
                        offset,
                        what,
                    )
                case Apply(dtype, function, args):
                    return dtype.name, function, [numbers[arg] for arg in args]
                case Reduction(_, function, axes, _, support):
                    limits = (sizes.text(formula, name_of) for formula in support)
                    parts = (numbers[x] for x in item.parts)
                    return function, len(axes), *parts, *limits, *["headroom"] * item.has_headroom
                case Count(dtype, size):
                    return dtype.name, sizes.text(size, name_of)
            assert isinstance(item, Number)
            return item.dtype.name, item.value

        parts: list[object] = [(self.numbers[x], step) for x, step in self.lookahead.items()]
        for nest in self.nests:
            numbers.update((element, at) for at, element in enumerate(nest.elements))
            parts += ([sizes.text(extent(a), name_of), a in nest.ordered] for a in nest.all_axes)
            items: list[Element | Store] = [*nest.elements, *nest.stores]
            parts += (described(item, nest) for item in items)
        return repr(parts)

    def plan(
        self,
        name: str,
        target: Target,
        thread_count: int,
        min_cycles: int,
        repeats: int,
        surcharge: Surcharge | None = None,
    ) -> Kernel:
        """The kernel is split among the threads if it takes at least `min_cycles`."""
        versions = [
            x for nest in self.nests for x in choose_versions(nest, target, repeats, surcharge)
        ]
        tilings = [version.tiling for version in versions]
        cycles = sum(tiling.cycles for tiling in tilings)
        thread_count = thread_count if cycles >= min_cycles else 1
        max_shares = threads.shares_for(cycles, thread_count)
        orders, shares = order_loops(tilings, target.machine, thread_count, max_shares)
        parameters, pointers = self._pointers(tilings, target.lanes)
        nests = (
            NestPlan(
                tiling,
                order,
                target.machine.small_code,
                pointers,
                self._ahead(tiling),
                guard,
                block_move(tiling.nest, target.machine) if shares == 1 else None,
            )
            for (tiling, guard), order in zip(versions, orders, strict=True)
        )
        worth = threads.parallel_guard(tilings, target.machine, min_cycles) if shares > 1 else 0
        return Kernel(name, parameters, self.sizes, tuple(nests), shares, self.signature, worth)

    def _ahead(self, tiling: Tiling) -> dict[Access, int]:
        """One load of each buffer to look ahead in, if it is of whole, contiguous vectors."""
        if tiling.streamed:
            return dict.fromkeys(tiling.streamed, _STREAM_AHEAD_BYTES)
        loads = (
            x
            for x in tiling.nest.loads
            if tiling.along and sizes.stride(x.address, tiling.along) == 1
        )
        chosen = {x.buffer.memory: x for x in loads if self.lookahead.get(x.buffer.memory)}
        return {x: self.lookahead[buffer] * x.dtype.itemsize for buffer, x in chosen.items()}

    def _suits_shared_layout(self, load: Access, tiling: Tiling) -> bool:
        """Otherwise the kernel gets a copy of its own: a product, if its lanes lie across it."""
        is_product = load in tiling.nest.reduction_loads and not lookups(load.address)
        is_along = not is_product or shared_by_columns(load, tiling) is not None
        return is_along and self.bases[load.buffer.memory] == 0

    def _pointers(
        self, tilings: Sequence[Tiling], lanes: int
    ) -> tuple[tuple[Parameter, ...], dict[Access, Pointer]]:
        """One parameter for each buffer in each layout: data first, then weights, then results."""
        written = {store.buffer.memory for nest in self.nests for store in nest.stores}
        parameters, pointers, names = dict[object, Parameter](), {}, Counter[str]()
        for tiling in tilings:
            for access in tiling.nest.accesses:
                buffer, offset, packing, start = access.buffer.memory, self._offset(access), None, 0
                if isinstance(buffer.source, ops.Shared) and self._suits_shared_layout(
                    access, tiling
                ):
                    packing, offset = in_shared_layout(access, tiling, lanes)
                elif isinstance(access, Load) and can_pack(access, tiling.nest):
                    start = sizes.constant_term(offset)
                    packing, offset = packed(access, tiling)
                if (key := (buffer, packing, start)) not in parameters:
                    is_written = buffer in written
                    name = _numbered("y" if is_written else role(access, tiling.nest), names)
                    number = self.numbers[buffer]
                    parameters[key] = Parameter(name, buffer.dtype, is_written, number, *key[1:])
                pointers[access] = Pointer(parameters[key], offset)
        are_weights = [buffer.space is Space.WEIGHTS for buffer in self.bases]
        ordered = sorted(parameters.values(), key=lambda x: (x.is_written, are_weights[x.buffer]))
        return tuple(ordered), pointers


def _counts(nest: LoopNest) -> list[Size]:
    """The formulas of a nest that are not addresses."""
    others = (size for e in nest.elements if not isinstance(e, Load) for size in e.formulas)
    return [*map(extent, nest.axes), *others]


def _common_start(starts: Sequence[Size]) -> Size:
    """The lowest of the starts, if they are fixed distances apart; otherwise 0."""
    distances = [start - starts[0] for start in starts]
    fixed = [distance for distance in distances if isinstance(distance, int)]
    return starts[0] + min(fixed) if len(fixed) == len(starts) else 0
