"""Makes every decision about a model's code, and gives the result as plain data.

The order is: bufferization, the memory plan, and then a kernel and its weights for each call.
Nothing here knows C. `backend/emit.py` turns a plan into code, and decides nothing.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nnkiln.backend.plan import dump, summary
from nnkiln.backend.plan.boundary import Boundary
from nnkiln.backend.plan.flash_price import cycles_a_byte, with_price_of_code
from nnkiln.backend.plan.kernels import KernelTable
from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.memory import plan_memory
from nnkiln.backend.plan.rings import RingRegion
from nnkiln.backend.plan.schedule import (
    Action,
    Check,
    Conditional,
    Iteration,
    Launch,
    Location,
    Measure,
    Schedule,
    Step,
)
from nnkiln.backend.plan.statements import (
    Branch,
    Call,
    Guard,
    Repeat,
    RoutineCall,
    Statement,
    children,
)
from nnkiln.backend.plan.streams import mark_cold, streams
from nnkiln.backend.plan.threads import parallel_loops
from nnkiln.backend.plan.weights import Block, Packing, Weights
from nnkiln.ir import ops
from nnkiln.ir.elements import Load
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Size, fixed, substitute
from nnkiln.ir.types import short_name
from nnkiln.ir.values import types_of
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.targets import Target


@dataclass(frozen=True)
class Region:
    """Where in the arena a state lives."""

    offset: int
    """-1 for a history, which is in rings."""
    size: int
    initial: Block | None
    """Its value after a reset; None for zeros."""
    is_cache: bool = False
    """A reset empties a cache by its counter, and leaves its memory alone."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: Model
    target: Target
    options: CodeOptions = DEFAULT
    schedules: tuple[Schedule, ...] = ()
    """One, or one for each family of the target's variants. They share the weights and states."""
    steps: tuple[Step, ...] = ()
    """Those of the first schedule."""
    blocks: tuple[Block, ...] = ()
    """In rising order of offset."""
    weights_bytes: int = 0
    arena_bytes: int = 0
    states: tuple[Region, ...] = ()
    rings: tuple[RingRegion, ...] = ()
    cycles: float = 0
    """What the cost model expects of the first schedule's kernels, with their data in the cache."""
    input_offsets: tuple[int, ...] = ()
    """With `inputs_in_arena`, where in the arena the caller may put each input."""

    @cached_property
    def digest(self) -> str:
        """Of what each kernel computes and where each buffer is, but of no name or weight."""
        digest = hashlib.sha256()
        for schedule in self.schedules:
            for line in dump.anonymous(schedule):
                digest.update(f"{line}\n".encode())
        return digest.hexdigest()


def plan(
    optimized: Callable[[Target], Model], target: Target, options: CodeOptions = DEFAULT
) -> Plan:
    """`optimized` gives the model as it is after the passes for a target."""
    # Each family has steps of its own, so only one can be timed.
    families = target.variants if target.variants and not options.timed else ((target,),)
    weights = Weights(target.isa.alignment)
    parts: list[Plan] = []
    for family, later in itertools.zip_longest(families, families[1:]):
        # A family that is tuned like the next one is there only for its integer dot products.
        is_optional = parts and later and family[0].machine is later[0].machine
        if not is_optional or _has_integer_dots(parts[0]):
            offsets = parts[0].input_offsets if parts else ()
            weights.start_variant()
            model, lanes = optimized(family[0]), families[0][0].lanes
            parts.append(Planner(model, family, options, weights, offsets, lanes).plan())
    assert all((part.states, part.rings) == (parts[0].states, parts[0].rings) for part in parts)
    return replace(
        parts[0],
        target=target,
        schedules=tuple(schedule for part in parts for schedule in part.schedules),
        blocks=tuple(weights.blocks),
        weights_bytes=weights.size,
        arena_bytes=max(part.arena_bytes for part in parts),
    )


def arena_bytes(model: Model, target: Target, options: CodeOptions) -> int:
    """That of the plan, without the time that its kernels take to plan."""
    return Planner(model, (target,), options, Weights(target.isa.alignment)).memory.size


def _has_integer_dots(planned: Plan) -> bool:
    nests = (nest for kernel in planned.schedules[0].kernels for nest in kernel.nests)
    tilings = (nest.tiling for nest in nests)
    return any((x.dot or x.word_dot) in x.vector.integer_dots for x in tilings)


def _repeated(statements: Iterable[Statement], repeats: float = 1) -> Iterator[tuple[Call, int]]:
    """Each call, and how often a run makes it."""
    for statement in statements:
        if isinstance(statement, Call):
            yield statement, round(repeats)
        trips = statement.trips if isinstance(statement, Repeat) else 1
        yield from _repeated(children(statement), repeats * trips)


class Planner:
    """Plans a model for one family of targets, and adds its weights to `weights`."""

    def __init__(
        self,
        model: Model,
        family: tuple[Target, ...],
        options: CodeOptions,
        weights: Weights,
        input_offsets: Sequence[int] = (),
        lanes: int = 0,
    ) -> None:
        """`input_offsets` and `lanes` are those of a family that has the same arena."""
        self.model, self.family, self.options, self.weights = model, family, options, weights
        self.boundary = boundary = Boundary(model, lanes or family[0].lanes)
        graph, inputs, self.statements = model.graph, boundary.inputs, boundary.statements()
        self.arguments = {x.buffer: number for number, x in enumerate(inputs + boundary.outputs)}
        self.shares = dict(parallel_loops(self.statements, options.threads))
        parallel = dict.fromkeys(self.shares, options.threads)
        self.placed_inputs = [view.buffer for view in inputs if options.inputs_in_arena]
        self.memory = plan_memory(
            self.statements,
            list(boundary.state_buffers),
            weights.alignment,
            parallel,
            dict(itertools.zip_longest(self.placed_inputs, input_offsets)),
            is_tight=options.favours_memory(family[0]),
        )
        mark_cold(self.statements, family[0].machine)
        self.streams = dict(streams(self.statements, family[0].machine))
        calls = list(_repeated(self.statements))
        self.calls = [call for call, _ in calls]
        macs = sum(call.macs * repeats for call, repeats in calls)
        price = cycles_a_byte(family[0], graph, macs, options)
        priced = with_price_of_code(family[0], price, len(calls))
        self.table = KernelTable(priced, calls, self.streams, price)
        self.steps: list[Step] = []
        self.cycles = 0.0

    def plan(self) -> Plan:
        actions = self._actions(self.statements, 1, self.options.threads)
        schedule = Schedule(
            self.family,
            actions,
            tuple(self.table.kernels.values()),
            quantizes=any(call.quantizes for call in self.calls),
            has_doubles=any(call.has_doubles for call in self.calls),
        )
        regions, rings, offsets = [], list[RingRegion](), self.memory.offsets
        kept = zip(self.model.states, self.boundary.states, self.boundary.rings, strict=True)
        for number, (state, view, own) in enumerate(kept):
            is_zero = not any(state.initial.tobytes())
            initial = None if is_zero else self.weights.add(ops.Constant(state.initial))
            offset = -1 if own else offsets[view.buffer]
            regions.append(Region(offset, state.room.max_bytes, initial, bool(state.growth)))
            rings += (ring.region(number, offsets) for ring in own)
        return Plan(
            model=self.model,
            target=self.family[0],
            options=self.options,
            schedules=(schedule,),
            steps=tuple(self.steps),
            arena_bytes=self.memory.size,
            states=tuple(regions),
            cycles=self.cycles,
            rings=tuple(rings),
            input_offsets=tuple(self.memory.offsets[x] for x in self.placed_inputs),
        )

    def _actions(
        self, statements: Iterable[Statement], repeats: float, threads: int
    ) -> tuple[Action, ...]:
        """The statements run `repeats` times in all, and each kernel may use `threads`."""
        return tuple(self._action(statement, repeats, threads) for statement in statements)

    def _action(self, statement: Statement, repeats: float, threads: int) -> Action:
        match statement:
            case Call():
                return self._kernel_call(statement, round(repeats), threads)
            case RoutineCall():
                return self._routine_call(statement)
            case Guard(ops.Check(fault), operand):
                return Check(self._at(operand), fault)
            case Guard(ops.Measure(symbol, can_fail), operand):
                return Measure(self._at(operand), symbol, can_fail)
            case Branch(condition, then, otherwise):
                test = self._at(condition)
                return Conditional(
                    test, *(self._actions(arm, repeats, threads) for arm in (then, otherwise))
                )
        assert isinstance(statement, Repeat)
        shares = self.shares.get(statement, 1)
        goes_on = self._at(statement.condition) if statement.condition else None
        repeats *= statement.trips
        body = self._actions(statement.body, repeats, threads if shares == 1 else 1)
        return Iteration(statement.counter, goes_on, body, shares)

    def _kernel_call(self, call: Call, repeats: int, threads: int) -> Launch:
        kinds = self.model.layer_kinds
        name = summary.kernel_name(call, kinds)
        kernel, buffers, sizes = self.table.bind(call, name, threads)
        each = (
            x.move.cycles(self.table.target) if x.move else x.tiling.cycles for x in kernel.nests
        )
        self.cycles += repeats * (sum(each) + self.table.target.machine.call_cycles)
        pointers, blocks, given = [], list[Block](), tuple(symbol.size for symbol in sizes)
        for parameter in kernel.parameters:
            (buffer, offset), start = buffers[parameter.buffer], 0
            if parameter.packing:
                offset, start = 0, fixed(offset) + parameter.start
            pointers.append(self._locate(buffer, offset, blocks, parameter.packing, start))
        step = Step(
            summary.operation(call),
            kernel.name,
            summary.layers(call),
            types_of(summary.operands(call)),
            call.result.type,
            *summary.window(call),
            macs=call.macs * repeats,
        )
        return Launch(
            self._add_step(call, step, blocks),
            kernel,
            tuple(pointers),
            given,
            call.macs + call.result.type.max_size,
            summary.short_layer(call.main.origin if call.main else (), step.layers),
            summary.description(call, kinds),
            substitute(kernel.parallel_guard, dict(zip(kernel.sizes, given, strict=True))),
        )

    def _routine_call(self, call: RoutineCall) -> Launch:
        node, operands, blocks = call.node, types_of(call.node.args), list[Block]()
        name = f"{short_name(operands[0].dtype)}_{node.op.name}"
        loads = (*call.operands, call.result)
        pointers = tuple(self._locate(x.buffer.memory, x.address, blocks) for x in loads)
        step = Step(node.op.name, name, node.origin, operands, node.results[0].type)
        number, layer = self._add_step(call, step, blocks), summary.short_layer(node.origin)
        return Launch(number, name, pointers, call.arguments, operands[0].max_size, layer, name)

    def _add_step(self, call: Statement, step: Step, blocks: Sequence[Block]) -> int:
        live, occupied = self.memory.live_bytes[call], tuple(self.memory.occupied[call])
        self.steps.append(replace(step, blocks=tuple(blocks), live_bytes=live, occupied=occupied))
        return len(self.steps) - 1

    def _at(self, load: Load[Buffer]) -> Location:
        return self._locate(load.buffer.memory, load.address, [])

    def _locate(
        self,
        buffer: Buffer,
        offset: Size,
        blocks: list[Block],
        packing: Packing | None = None,
        start: int = 0,
    ) -> Location:
        """If the buffer holds weights, their block is added to `blocks`."""
        if buffer.space is Space.ARGUMENT:
            return Location(buffer.space, self.arguments[buffer], buffer.dtype, offset)
        if buffer.source is None:
            position = self.memory.offsets[buffer]
        else:
            blocks.append(self.weights.add(buffer.source, packing, start))
            position = blocks[-1].offset
        if isinstance(offset, int):
            position, offset = position + offset * buffer.dtype.itemsize, 0
        stride = self.memory.private.get(buffer, 0)
        return Location(buffer.space, position, buffer.dtype, offset, stride)
