"""The cost model of a microcontroller, where a kernel takes as long as it has instructions.

Nothing overlaps there, so widening an operand, counting a loop and reaching a far address all show.
Each tile also gets the unrolling whose saving is worth its flash.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, cached_property

from nnkiln.backend.plan.cost_model import Cost, CostModel, Read, Shape
from nnkiln.backend.plan.tiling import (
    MAX_UNROLLED_TAPS,
    WORD_BYTES,
    Tiling,
    Unrolling,
    dot_operands,
)
from nnkiln.backend.plan.weights import can_pack
from nnkiln.ir import sizes
from nnkiln.ir.elements import Apply, Element, Load, extent, walk
from nnkiln.ir.sizes import Symbol
from nnkiln.targets import Machine

_INNER_LOOP, _OUTER_LOOP = 4, 8
"""The instructions of an iteration. Only the innermost loop keeps its counter in a register."""
_TILE = 5
"""Those that find a tile's operands."""
_FAR_TAP = 2
"""Those that put a long offset into a register."""
_CROWDING = 2.5
"""How much a nest with more operands than vector registers grows by spills and addresses."""
_MAX_STEPS = 32
_MAX_UNROLLED_LOOP = 16


class InstructionCount(CostModel):
    def __init__(self, plain: Tiling, machine: Machine, instruction_price: float = 0) -> None:
        super().__init__(plain, machine, instruction_price)
        self.dot = plain.dot
        self._epilogue = cache(self._epilogue_parts)

    @property
    def lower_bound(self) -> float:
        return 0 if self.nest.reduction else super().lower_bound

    def ways_for(self, cells: int, slides: int) -> int:
        return 1

    def fits_registers(self, shape: Shape) -> bool:
        vectors, across, rows, _, slides = shape
        cells = rows * vectors
        if self.dot and self.dot.scalar_sums:
            return cells * self.lanes <= self.dot.scalar_sums
        if self.dot:  # With one row, the weights of one load at a time are in registers.
            held = (vectors if rows > 1 else self.dot.interleaved) * self.dot.parts
            needed = cells + held + self.dot.parts
        elif self.plain.bytewise:
            needed = cells // WORD_BYTES + 2
        elif self.plain.gathered:
            needed = cells + (self._window_steps if slides else 1) + 2
        elif self.plain.scalar_factor:
            needed = cells + (vectors if rows > 1 else 1)
        else:
            return super().fits_registers(shape) and not self._far_pointers(across, rows)
        return needed + self._far_pointers(across, rows) <= self.plain.vector.registers

    def _far_pointers(self, across: Symbol | None, rows: int) -> int:
        """How many more pointers it takes to reach all the rows."""
        reach = self.plain.vector.max_offset
        if across is None or reach is None or self.lanes > 1:
            return 0
        strides = ((sizes.stride(x.load.address, across), x.load.dtype) for x in self.reads)
        steps = (reach if x is None else sizes.upper(x) * dtype.itemsize for x, dtype in strides)
        return sum(min(abs(step) * (rows - 1) // reach, rows - 1) for step in steps)

    def cost(self, shape: Shape) -> Cost:
        if not self.nest.reduction or self.plain.is_horizontal or self.nest.outer_reduction:
            usual = super().cost(shape)
            is_crowded = self.lanes > 1 and len(self.nest.accesses) > self.plain.vector.registers
            factor = _CROWDING if is_crowded else 1
            return usual._replace(
                cycles=usual.cycles * factor, instructions=usual.instructions * factor
            )
        across, price = shape.across, self.instruction_price
        outer = math.prod(self.lengths[x] for x in self.nest.axes if x not in (across, self.along))
        cycles, instructions, looped, unrollings = 0.0, 0.0, set(), {}
        for rows, down in self._sizes(across, shape.rows, 1):
            for vectors, over in self._sizes(self.plain.columns, shape.vectors, self.lanes):
                tile = shape._replace(vectors=vectors or 1, rows=rows)
                count, key = outer * down * over, (rows, tile.vectors)
                sums = ((*self._summing(tile, way), way) for way in self._unrollings(tile))
                run, length, way = min(sums, key=lambda x: count * x[0] + price * x[1])
                unrollings[key] = self._with_reloads(tile, way)
                shared, own = (tile.vectors * part for part in self._epilogue(across))
                own += self.machine.division_cycles * (across in self.irregular_axes)
                looping = 2 * tile.vectors + _INNER_LOOP
                is_looped = count * rows * looping < price * ((rows - 1) * own - rows * looping)
                looped |= {key} if is_looped else set()
                cycles += count * (run + shared + rows * (own + is_looped * looping) + _TILE)
                instructions += length + shared + _TILE + _OUTER_LOOP
                instructions += own + rows * looping if is_looped else rows * own
        return Cost(cycles, instructions, frozenset(looped), unrollings)

    def _unrollings(self, shape: Shape) -> Iterator[Unrolling]:
        *outer, last = self.nest.reduction_axes
        if not all(isinstance(extent(axis), int) for axis in (*outer, last)):
            yield Unrolling(self._window_steps if shape.slides else 1)
            return
        total = self._steps(last)
        counts = {min(total, 1 << n) for n in range(_MAX_STEPS.bit_length())}
        counts |= {n for n in range(1, _MAX_STEPS) if total % n == 0}
        counts = {self._window_steps} if shape.slides else counts - {0}
        # A scalar tile writes out no more steps than one pointer reaches the packed weights of.
        reach = self.plain.vector.max_offset if self.lanes == 1 and not shape.slides else None
        most = (reach + 1) // shape.vectors if reach else math.inf
        yield from map(Unrolling, sorted(n for n in counts if n <= most) or [1])
        trips = [self._steps(axis) for axis in outer]
        is_short = trips and max(trips) <= _MAX_UNROLLED_LOOP and total * math.prod(trips) <= most
        if total in counts and is_short:
            yield Unrolling(total, is_whole=True)

    def _with_reloads(self, shape: Shape, unrolling: Unrolling) -> Unrolling:
        """A tile with no loop loads an operand that the one before it has too, and rows whose
        windows overlap load the same data. gcc would keep those on the stack, and spill more."""
        *outer, last = self.nest.reduction_axes
        if shape.slides or (self.lanes > 1 and self.dot):
            return unrolling
        trips, rest = divmod(self._steps(last), unrolling.steps)
        has_loop = trips > 1 or (not unrolling.is_whole and any(self._steps(x) > 1 for x in outer))
        steps = unrolling.steps + rest * (trips == 1)
        terms = self.plain.terms_along(last)
        strides = (
            [sizes.upper(sizes.stride(read.load.address, x) or 0) for x in (shape.across, last)]
            for read in self.reads
            if shape.across and shape.rows > 1
        )
        overlaps = any(terms * step < row < steps * terms * step for row, step in strides)
        return unrolling._replace(reloads_shared=not has_loop, reloads_data=overlaps)

    def _summing(self, shape: Shape, unrolling: Unrolling) -> tuple[float, float]:
        """The instructions that a tile's reduction runs, and those that it is written in."""
        *outer, last = self.nest.reduction_axes
        trips, rest = divmod(self._steps(last), unrolling.steps)
        body, tail = self._run(shape, unrolling.steps), self._run(shape, rest)
        loop = _INNER_LOOP * (trips > 1)
        run, length = trips * (body + loop) + tail, body + loop + tail
        for axis in reversed(outer):
            steps = self._steps(axis)
            if unrolling.is_whole or steps == 1:
                run, length = run * steps, length * steps
            else:
                overhead, loop = _OUTER_LOOP if loop else _INNER_LOOP, _INNER_LOOP
                run, length = (run + overhead) * steps, length + overhead
        if (pairs := self.plain.gathered) and not self.dot and self.lengths[pairs] % 2:
            run -= self._unpaired_saving(shape) * self.steps / self.lengths[pairs]
        start = shape.rows * shape.vectors * (self.lanes * bool(loop) if self._sums_across else 1)
        return run + start, length + start

    def _run(self, shape: Shape, steps: int) -> float:
        """The instructions of so many steps in a row."""
        vectors, across, rows, _, slides = shape
        if self.plain.bytewise:  # A load, a comparison and a selection.
            return 3 * steps * rows * vectors / WORD_BYTES
        total = steps * vectors * (rows * self._term + self.decoding_cycles)
        for read in self.reads if steps else ():
            loads = steps * (rows if across in read.load.symbols else 1)
            if slides and read is self.window:
                span = (steps - 1) * self.plain.terms_along(self.reduction.axes[-1]) + 1
                loads = min(loads, (rows - 1) * slides + span)
            total += loads * (vectors if read.in_lanes else 1) * self._operand(read)
            total += loads * self._anchors(read, across)
            total += 0 if slides else loads * vectors * _FAR_TAP * self._has_far_taps(read)
        return total

    def _has_far_taps(self, read: Read) -> bool:
        """Whether a scalar's pointer cannot reach the other taps of a window's row."""
        reach, last = self.plain.vector.max_offset, self.reduction.axes[-1]
        if reach is None or self.lanes > 1 or read is not self.window or self.dot:
            return False
        step = sizes.upper(sizes.stride(read.load.address, last) or 0)
        return not can_pack(read.load, self.nest) and step * min(self.taps, 4) > reach

    def _anchors(self, read: Read, across: Symbol | None) -> float:
        """The share of a vector's loads that are too far from the last to use its pointer."""
        reach, axes = self.plain.vector.max_offset, (across, self.reduction.axes[-1])
        if reach is None or self.lanes == 1 or self.dot or can_pack(read.load, self.nest):
            return 0
        steps = (sizes.upper(sizes.stride(read.load.address, x) or 0) for x in axes if x)
        return min(max(map(abs, steps)) / reach / 2, 1) * read.in_lanes

    def _operand(self, read: Read) -> float:
        """The instructions that load one operand and make it fit for its multiplication."""
        if self.plain.gathered and not (self.dot and read.in_lanes):
            return 3  # Two loads and a pack. The words of a vector serve several tiles.
        if self.lanes > 1 and not (self.dot or read.in_lanes):
            return 1 if self.plain.scalar_factor else 2  # A load, and a broadcast.
        if self.dot is None:
            return (
                self.vector_cycles
                if can_pack(read.load, self.nest)
                else self._access_cycles(read.load)
            )
        widening = self.dot.parts * (self.dot.parts > 1)
        if not read.in_lanes:
            return 1 + widening
        if self._sums_across:
            return self.lanes
        picking = (self.dot.interleaved > 1) / (1 + self.dot.needs_headroom)
        return 1 / self.dot.interleaved + picking + widening

    def _unpaired_saving(self, shape: Shape) -> float:
        """The last of an odd number of terms loads one number for each operand, and packs none."""
        steps = self._window_steps if shape.slides else 1
        return (self._run(shape, steps) - steps * shape.vectors * shape.rows) / steps * 2 / 3

    def _step_cycles(self, shape: Shape) -> float:
        return self._run(shape, 1) + 1

    def _steps(self, axis: Symbol) -> int:
        return -(-self.lengths[axis] // self.plain.terms_along(axis))

    @cached_property
    def _window_steps(self) -> int:
        """The steps of a sliding window that are written out together."""
        return min(self._steps(self.reduction.axes[-1]), MAX_UNROLLED_TAPS)

    @cached_property
    def _sums_across(self) -> bool:
        return bool(self.dot and self.dot.scalar_sums)

    @cached_property
    def _term(self) -> float:
        if self._sums_across:
            return self.lanes
        if self.dot or not dot_operands(self.reduction):
            return self.term_cycles
        return 1 if self.plain.vector.multiplies_and_adds else 2

    @cached_property
    def temporaries(self) -> int:
        is_product = dot_operands(self.reduction) is not None
        return 1 + (self.lanes > 1) if is_product else super().temporaries

    def _epilogue_parts(self, across: Symbol | None) -> tuple[float, float]:
        """The instructions of a column's epilogue that its rows share, and those of each row."""
        elements = walk(*(store.value for store in self.nest.stores), into_reductions=False)
        loads = [x for x in elements if isinstance(x, Load) and across not in x.symbols]
        shared = sum(map(self._access_cycles, loads))
        own = self.epilogue_cycles - shared - sum(map(_is_free, elements))
        own += bool(self.dot and self.dot.needs_headroom)
        # A scalar's constants come from the stack, or by a pointer from there.
        return shared * (2 if self.lanes == 1 else 1), max(own, 1) + 2 * self._sums_across


def _is_free(element: Element) -> bool:
    """A load or a store converts between integers as it goes."""
    is_cast = isinstance(element, Apply) and element.function == "cast"
    return is_cast and all(x.dtype.kind in "iu" for x in (element, *element.parts))
