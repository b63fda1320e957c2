"""Lowers a schedule to a module: its kernels, and the entry function that calls them in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.builder import Builder
from nnkiln.backend.kernel.context import not_negative, share_of
from nnkiln.backend.kernel.lower_tile import lower_kernel
from nnkiln.backend.kernel.nodes import PART, SHARE, THREADS, Const, Expr, Function, Op, Var, cast
from nnkiln.backend.kernel.types import Builtin, PointerType, Type
from nnkiln.backend.plan.kernels import Kernel
from nnkiln.backend.plan.loop_nest import Space
from nnkiln.backend.plan.schedule import (
    Action,
    Check,
    Conditional,
    Iteration,
    Launch,
    Location,
    Measure,
    Schedule,
    launches,
)
from nnkiln.backend.plan.summary import identifier
from nnkiln.ir.elements import extent
from nnkiln.ir.model import Model
from nnkiln.ir.ops import Fault
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.ir.types import BOOL, I64
from nnkiln.passes.options import CodeOptions

ENTRY = "run_steps"
_WEIGHTS = Var(PointerType(Builtin.BYTE, is_const=True), "weights")
_ARENA = Var(PointerType(Builtin.BYTE), "arena")
_MIN_POLLED_WORK, _MAX_POLLED_WORK = 2**22, 2**30
"""A poll after every small step would take the C compiler minutes in a deep model."""


def arguments_of(model: Model) -> tuple[Var, ...]:
    """The inputs, the outputs, the given sizes, and pointers for the measured sizes.

    Prefixes keep the user's names apart from keywords, macros and our own names.
    """
    wanted: list[tuple[str, str, Type]] = [
        *(("in", x.name, PointerType(x.type.dtype, is_const=True)) for x in model.inputs),
        *(("out", x.name, PointerType(x.type.dtype)) for x in model.outputs),
        *(("size", x.name, Builtin.SIZE) for x in model.given_sizes),
        *(("size", x.name, PointerType(Builtin.SIZE)) for x in model.measured_sizes),
    ]
    taken, arguments = {"size_t", "size_min", "size_div"}, []
    for prefix, text, type in wanted:
        name = stem = f"{prefix}_{identifier(text) or 'unnamed'}"
        repeat = 1
        while name in taken:
            repeat += 1
            name = f"{stem}_{repeat}"
        taken.add(name)
        arguments.append(Var(type, name))
    return tuple(arguments)


def lower_kernels(schedule: Schedule) -> Iterator[Function]:
    """Each has a comment that says what it computes, and for which layer."""
    callers: defaultdict[Kernel | str, list[Launch]] = defaultdict(list)
    for call in launches(schedule.actions):
        callers[call.function].append(call)
    for kernel in schedule.kernels:
        first, others = callers[kernel][0], len({call.layer for call in callers[kernel]}) - 1
        layers = first.layer + f" and {others} more" * bool(others)
        yield lower_kernel(
            kernel, f"{layers}: {first.description}" if layers else first.description
        )


def lower_entry(
    schedule: Schedule, model: Model, options: CodeOptions, has_hooks: bool = False
) -> Function:
    entry = _Entry(model, options, has_hooks)
    if options.interruptible:
        entry.code.add(nodes.Call("NK_START_POLLING", ()))
    entry.lower(schedule.actions)
    for symbol, pointer in entry.measured.items():
        size = cast(entry.values[symbol], Builtin.SIZE)
        entry.code.add(nodes.Store(nodes.address(pointer), size))
    entry.code.add(nodes.Return(Const(Builtin.INT, 0)))
    parameters = (_WEIGHTS, _ARENA, *[THREADS] * (options.threads > 1), *entry.arguments)
    return Function(ENTRY, parameters, entry.code.body, Builtin.INT)


class _Entry:
    def __init__(self, model: Model, options: CodeOptions, has_hooks: bool) -> None:
        self.options, self.code, self.arguments = options, Builder(), arguments_of(model)
        self.has_hooks = has_hooks
        sizes = iter(self.arguments[len(model.inputs) + len(model.outputs) :])
        given = zip(model.given_sizes, sizes, strict=False)
        self.values: dict[Symbol, Expr] = {x: cast(var, Builtin.INDEX) for x, var in given}
        self.measured = dict(zip(model.measured_sizes, sizes, strict=True))
        self._is_parallel, self._unpolled = False, 0
        self._layer = ""
        """The layer that the last comment named."""

    def lower(self, actions: Iterable[Action]) -> None:
        for action in actions:
            match action:
                case Launch():
                    self._launch(action)
                case Check(condition, fault):
                    self._stop_if(Op(BOOL, "not", (self._value(condition),)), fault)
                case Measure():
                    self._measure(action)
                case Conditional(condition, then, otherwise):
                    with self.code.inside(nodes.If(self._value(condition))):
                        self.lower(then)
                    with self.code.otherwise():
                        self.lower(otherwise)
                case Iteration():
                    self._iterate(action)

    def _launch(self, call: Launch) -> None:
        code, function = self.code, call.function
        name, shares = (
            (function, 1) if isinstance(function, str) else (function.name, function.shares)
        )
        sizes = (nodes.index(size, self.values) for size in call.sizes)
        arguments = (*map(self._pointer, call.pointers), *sizes, *[SHARE] * (shares > 1))
        if call.layer and call.layer != self._layer:
            code.add(nodes.Comment(call.layer))
        self._layer = call.layer
        with self._on_threads(shares, call.parallel_guard):
            code.add(nodes.Call(name, arguments, call.step if self.has_hooks else None))
        self._unpolled += call.work * (not self._is_parallel)
        if self._unpolled >= _MIN_POLLED_WORK:
            self._poll(0)

    def _measure(self, measure: Measure) -> None:
        size, (low, high) = Var(I64, f"measured{len(self.values)}"), measure.symbol.bounds
        self.values[measure.symbol] = cast(size, Builtin.INDEX)
        read = nodes.Intrinsic(I64, "from_bits", (self._pointer(measure.value),))
        self.code.add(nodes.Let(size, read))
        outside = (Op(BOOL, "lt", x) for x in ((size, Const(I64, low)), (Const(I64, high), size)))
        if measure.can_fail:
            self._stop_if(Op(BOOL, "or", tuple(outside)), Fault.BAD_SIZE)

    def _iterate(self, loop: Iteration) -> None:
        if upper(trips := extent(loop.counter)) == 1 and not loop.condition:
            self.values[loop.counter] = nodes.index(0, {})
            test = not_negative(trips - 1, self.values)
            with self.code.inside(nodes.If(test) if test else nodes.Block()):
                self.lower(loop.body)
            return
        counter = self.values[loop.counter] = Var(Builtin.INDEX, f"t{len(self.values)}")
        start, end = share_of(nodes.index(extent(loop.counter), self.values), loop.shares)
        condition = self._value(loop.condition) if loop.condition else None
        header = nodes.For(counter, start, end, condition)
        with self._on_threads(loop.shares, extent(loop.counter) - 2), self.code.inside(header):
            self.lower(loop.body)
            self._poll(1)
        if loop.shares > 1:
            self._poll(_work(loop))

    @contextmanager
    def _on_threads(self, shares: int, guard: Size) -> Iterator[None]:
        """With more than one share, what is added inside runs once for each.

        Other threads take part only where `guard` is not negative.
        """
        if shares == 1:
            yield
            return
        self._is_parallel = True
        with self.code.inside(nodes.Parallel(shares, not_negative(guard, self.values))):
            yield
        self._is_parallel = False

    def _stop_if(self, test: Expr, fault: Fault) -> None:
        with self.code.inside(nodes.If(test)):
            self.code.add(nodes.Return(nodes.Global(Builtin.INT, f"NK_{fault.name}")))

    def _poll(self, work: int) -> None:
        """Reports this work, and that of the steps since the last poll."""
        if self.options.interruptible and not self._is_parallel:
            work, self._unpolled = min(work + self._unpolled, _MAX_POLLED_WORK), 0
            self.code.add(nodes.Call("NK_POLL", (Const(Builtin.INT, work),)))

    def _value(self, at: Location) -> Expr:
        return nodes.Load(at.dtype, self._pointer(at))

    def _pointer(self, at: Location) -> nodes.Address:
        base: Expr
        if at.space is Space.ARGUMENT:
            base = self.arguments[at.position]
        else:
            is_weights, thread = (
                at.space is Space.WEIGHTS,
                Symbol("thread", 0, self.options.threads),
            )
            position = thread.size * at.thread_stride + at.position
            start = nodes.index(position, {thread: cast(PART, Builtin.INDEX)})
            region = nodes.address(_WEIGHTS if is_weights else _ARENA, start)
            base = cast(region, PointerType(at.dtype, is_const=is_weights))
        return nodes.address(base, nodes.index(at.offset, self.values))


def _work(action: Action) -> int:
    if isinstance(action, Iteration):
        return upper(extent(action.counter)) * sum(map(_work, action.body))
    return action.work if isinstance(action, Launch) else 1
