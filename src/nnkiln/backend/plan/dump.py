"""A schedule as text: for `--dump-ir`, and without names for the model hash."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from nnkiln.backend.plan.kernels import Kernel, NestPlan
from nnkiln.backend.plan.schedule import (
    Action,
    Check,
    Conditional,
    Iteration,
    Launch,
    Location,
    Measure,
    Schedule,
)
from nnkiln.ir import sizes
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import Atom, Size, Symbol
from nnkiln.ir.types import short_name


def readable(schedule: Schedule) -> Iterator[str]:
    yield f"schedule for {', '.join(target.name for target in schedule.targets)}"
    for kernel in schedule.kernels:
        shares = f" in {kernel.shares} shares" if kernel.shares > 1 else ""
        yield f"  kernel {kernel.name}({', '.join(x.name for x in kernel.parameters)}){shares}"
        for nest in kernel.nests:
            yield from (f"    {line}" for line in _nest(nest))
        yield from (f"    {x.name}: {x.packing}" for x in kernel.parameters if x.packing)
    yield "  run"
    yield from _Actions(lambda call: _name(call.function)).lines(schedule.actions, "    ")


def anonymous(schedule: Schedule) -> Iterator[str]:
    """All that code and parameter file have to agree on."""
    for kernel in schedule.kernels:
        layouts = [(x.buffer, x.packing, x.start) for x in kernel.parameters]
        yield f"{kernel.signature} {layouts} {kernel.shares}"
    numbers: dict[Kernel | str, int] = {kernel: at for at, kernel in enumerate(schedule.kernels)}
    actions = _Actions(lambda call: str(numbers.get(call.function, call.function)))
    yield from actions.lines(schedule.actions, "")


def _name(function: Kernel | str) -> str:
    return function if isinstance(function, str) else function.name


def _nest(plan: NestPlan) -> Iterator[str]:
    tiling, order, nest = plan.tiling, plan.order, plan.tiling.nest
    names = {axis: f"{axis.name}{at}" for at, axis in enumerate(nest.all_axes)}
    axes = ", ".join(f"{name} < {extent(axis)!a}" for axis, name in names.items())
    yield f"nest {axes}" + f", where {plan.guard!a} >= 0" * (plan.guard != 0)
    if plan.move:
        yield f"  block move of {plan.move.bytes!a} bytes"
        return
    tile = [f"{tiling.rows} along {names[tiling.across]}"] if tiling.across else []
    if tiling.along:
        tile.append(f"{tiling.vectors} x {tiling.vector.lanes} lanes along {names[tiling.along]}")
    tile += [f"{tiling.ways} accumulators a cell"] * (tiling.ways > 1)
    tile += [tiling.dot.helper] if tiling.dot else ["sliding window"] * bool(tiling.slides)
    yield f"  tile: {', '.join(tile) or 'one element'}; about {tiling.cycles:.0f} cycles"
    loops = (
        f"{names[x.axis]} by {x.runs * x.width}{' (parallel)' * (x.shares > 1)}"
        for x in order.loops
    )
    yield f"  loops: {', '.join(loops) or 'none'}"
    if order.prefetch:
        yield f"  prefetch: {order.prefetch.distance} bytes ahead"


class _Actions:
    def __init__(self, callee: Callable[[Launch], str]) -> None:
        self._callee = callee
        self._numbers: dict[Symbol, int] = {}

    def lines(self, actions: Iterable[Action], indent: str) -> Iterator[str]:
        for action in actions:
            match action:
                case Launch(pointers=pointers, sizes=numbers):
                    arguments = (*map(self._pointer, pointers), *map(self._size, numbers))
                    yield f"{indent}{self._callee(action)}({', '.join(arguments)})"
                case Check(condition, fault):
                    yield f"{indent}stop with {fault.name} unless {self._pointer(condition)}"
                case Measure(value, symbol):
                    measured = f"{self._atom(symbol)} in {symbol.bounds}"
                    yield f"{indent}{measured} = {self._pointer(value)}"
                case Conditional(condition, then, otherwise):
                    yield f"{indent}if {self._pointer(condition)}"
                    yield from self.lines(then, f"{indent}  ")
                    yield f"{indent}else"
                    yield from self.lines(otherwise, f"{indent}  ")
                case Iteration(counter, test, body, shares):
                    head = f"for {self._atom(counter)} < {self._size(extent(counter))}"
                    head += f" while {self._pointer(test)}" if test else ""
                    yield indent + head + f" in {shares} shares" * (shares > 1)
                    yield from self.lines(body, f"{indent}  ")

    def _pointer(self, at: Location) -> str:
        start = f"{at.position}" + f" + thread * {at.thread_stride}" * bool(at.thread_stride)
        offset = f" + {self._size(at.offset)}" if at.offset != 0 else ""
        return f"{short_name(at.dtype)} {at.space.name.lower()}[{start}]{offset}"

    def _size(self, size: Size) -> str:
        return sizes.text(size, self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return f"n{self._numbers.setdefault(atom, len(self._numbers))}"
        return atom.spell(self._atom)
