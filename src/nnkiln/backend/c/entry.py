"""Writes `run_steps`, the inference sequence, and collects the kernels and weights that it uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nnkiln.backend.c import sharing
from nnkiln.backend.c.expressions import index_text, loop_header, offset_text
from nnkiln.backend.c.syntax import C_TYPES, Writer, comment, declaration, words_in
from nnkiln.backend.plan import summary
from nnkiln.backend.plan.kernels import KernelTable
from nnkiln.backend.plan.loop_nest import Buffer, Space
from nnkiln.backend.plan.memory import MemoryPlan
from nnkiln.backend.plan.packing import Packing
from nnkiln.backend.plan.plan import Argument, Block, Step
from nnkiln.backend.plan.statements import Branch, Call, Guard, Repeat, RoutineCall, Statement
from nnkiln.backend.plan.threads import Tasks
from nnkiln.backend.plan.weights import Weights
from nnkiln.ir import ops
from nnkiln.ir.elements import Load, extent
from nnkiln.ir.sizes import Size, Symbol, fixed, upper
from nnkiln.ir.types import short_name
from nnkiln.ir.values import types_of
from nnkiln.passes.options import CodeOptions
from nnkiln.targets import Target

_MAX_WORK = 2**30


def _work(statement: Statement) -> int:
    match statement:
        case Call():
            return statement.macs + statement.result.type.max_size
        case RoutineCall(node):
            return node.args[0].type.max_size
        case Repeat(counter, body=body):
            return upper(extent(counter)) * sum(map(_work, body))
    return 1


class Entry:
    def __init__(
        self,
        target: Target,
        options: CodeOptions,
        plan: MemoryPlan,
        weights: Weights,
        shared: Mapping[Repeat, int],
        arguments: Sequence[Argument],
        sizes: dict[Symbol, str],
    ) -> None:
        """`shared` has the loops that threads share, and in how many shares.

        `sizes` has the C value of each given size.
        """
        self.options, self.plan, self.shared, self.sizes = options, plan, shared, sizes
        self.kernels, self.weights = KernelTable(target), weights
        self.steps: list[Step] = []
        self.c, self._tasks = Writer(), Tasks(options.threads)
        self._parameters = {"weights": "const unsigned char *", "arena": "unsigned char *"}
        if options.threads > 1:
            self._parameters["threads"] = "nk_threads *"
        self._parameters |= {argument.name: argument.c_type for argument in arguments}
        self._variables = dict(self._parameters)
        self._is_in_task = False
        self._blocks: list[Block] = []

    def functions(self) -> list[str]:
        tasks = self._tasks.definitions()
        words = words_in("\n".join(self.c.lines))
        declared = ",\n    ".join(declaration(t, name) for name, t in self._parameters.items())
        body = [f"    (void){name};" for name in self._parameters if name not in words]
        body += ["    nk_frame frame;"] if tasks else []
        body += ["    NK_START_POLLING;"] if self.options.interruptible else []
        body += [*self.c.lines, "    return 0;"]
        run = "\n".join((f"NK_KERNEL int run_steps(\n    {declared})", "{", *body, "}"))
        kernels, is_small = self.kernels.kernels.values(), self.kernels.target.machine.small_code
        return [*(sharing.shared(kernels) if is_small else map(str, kernels)), *tasks, run]

    def emit(self, statements: Iterable[Statement], repeats: int = 1) -> None:
        for statement in statements:
            self._blocks = []
            match statement:
                case Call():
                    self._call(statement, repeats)
                case RoutineCall():
                    self._routine(statement)
                case Guard(ops.Check(fault), operand):
                    self._stop_if(f"!*({self._at(operand)})", fault)
                case Guard(ops.Measure(symbol), operand):
                    name, (low, high) = self._declare("measured", "int64_t", symbol), symbol.bounds
                    self.c.line(f"const int64_t {name} = i64_from_bits({self._at(operand)});")
                    self._stop_if(f"{name} < {low} || {name} > {high}", ops.Fault.BAD_SIZE)
                case Branch(condition, then, otherwise):
                    with self.c.block(f"if (*({self._at(condition)}))"):
                        self.emit(then, repeats)
                    with self.c.block("else"):
                        self.emit(otherwise, repeats)
                case Repeat():
                    self._repeat(statement, repeats)
            if not isinstance(statement, Branch | Repeat) or statement in self.shared:
                self._poll(_work(statement))

    def _poll(self, work: int) -> None:
        if self.options.interruptible and not self._is_in_task:
            self.c.line(f"NK_POLL({min(work, _MAX_WORK)});")

    def _declare(self, stem: str, c_type: str, symbol: Symbol) -> str:
        name = f"{stem}{len(self.sizes)}"
        self.sizes[symbol] = name if c_type == "ptrdiff_t" else f"(ptrdiff_t){name}"
        if not self._is_in_task:
            self._variables[name] = c_type
        return name

    def _stop_if(self, test: str, fault: ops.Fault) -> None:
        self.c.line(f"if ({test}) return NK_{fault.name};")

    @contextmanager
    def _task(self, shares: int) -> Iterator[None]:
        """With more than one share, what is written inside runs in a task, once for each."""
        if shares == 1:
            yield
            return
        caller, self.c, self._is_in_task = self.c, Writer(), True
        with self._tasks.each_share(self.c, shares):
            yield
        body, self.c, self._is_in_task = self.c.lines, caller, False
        for line in self._tasks.add(body, self._variables):
            self.c.line(line)

    def _repeat(self, loop: Repeat, repeats: int) -> None:
        trips, shares = extent(loop.counter), self.shared.get(loop, 1)
        with self._task(shares):
            name = self._declare("t", "ptrdiff_t", loop.counter)
            test = f"*({self._at(loop.condition)})" if loop.condition else ""
            with self.c.block(loop_header(name, trips, shares, self.sizes, test)):
                self.emit(loop.body, repeats * (1 if loop.condition else upper(trips)))
                self._poll(1)

    def _call(self, call: Call, repeats: int) -> None:
        description = summary.description(call)
        threads = 1 if self._is_in_task else self.options.threads
        kernel, buffers, sizes = self.kernels.bind(
            call, summary.kernel_name(call), description, threads
        )
        arguments = []
        for parameter in kernel.parameters:
            buffer, offset = buffers[parameter.source]
            if parameter.packing:
                start = fixed(offset) + parameter.start
                arguments.append(self._pointer(buffer, 0, parameter.packing, start))
            else:
                arguments.append(self._pointer(buffer, offset))
        arguments += [
            *map(self.sizes.__getitem__, sizes),
            *(["share"] if kernel.shares > 1 else []),
        ]
        self.c.line(comment(description))
        with self._task(kernel.shares):
            self.c.line(f"{kernel.name}({', '.join(arguments)});")
        strides, pads = summary.window(call)
        self._add_step(
            call,
            operation=summary.operation(call),
            kernel=kernel.name,
            layers=summary.layers(call),
            operands=types_of(summary.operands(call)),
            result=call.result.type,
            strides=strides,
            pads=pads,
            macs=call.macs * repeats,
        )

    def _routine(self, call: RoutineCall) -> None:
        node, (result,) = call.node, call.node.results
        name = f"{short_name(node.args[0].dtype)}_{node.op.name}"
        pointers = map(self._at, (*call.operands, call.result))
        numbers = (index_text(size, self.sizes) for size in call.arguments)
        self.c.line(comment(f"{', '.join(node.origin)}: {node.args[0].type} -> {result.type}"))
        self.c.line(f"{name}({', '.join((*pointers, *numbers))});")
        self._add_step(
            call,
            operation=node.op.name,
            kernel=name,
            layers=node.origin,
            operands=types_of(node.args),
            result=result.type,
            strides=(),
            pads=(),
            macs=0,
        )

    def _add_step(self, call: Statement, **about: Any) -> None:
        if self.options.timed:
            mark = f"NK_STEP_DONE({len(self.steps)});"
            self.c.line(f"if (part == 0) {{ {mark} }}" if self._is_in_task else mark)
        live, occupied = self.plan.live_bytes[call], tuple(self.plan.occupied[call])
        blocks = tuple(self._blocks)
        self.steps.append(Step(blocks=blocks, live_bytes=live, occupied=occupied, **about))

    def _at(self, load: Load[Buffer]) -> str:
        return self._pointer(load.buffer.memory, load.address)

    def _pointer(
        self, buffer: Buffer, offset: Size, packing: Packing | None = None, start: int = 0
    ) -> str:
        if buffer.space is Space.ARGUMENT:
            return offset_text(buffer.name, offset, self.sizes)
        c_type = C_TYPES[buffer.dtype]
        if buffer.source is None:
            region, position = "arena", self.plan.offsets[buffer]
            if buffer in self.plan.private:
                region += f" + (ptrdiff_t)part * {self.plan.private[buffer]}"
        else:
            self._blocks.append(self.weights.add(buffer.source, packing, start))
            region, position, c_type = "weights", self._blocks[-1].offset, f"const {c_type}"
        if isinstance(offset, int):
            position, offset = position + offset * buffer.dtype.itemsize, 0
        return offset_text(f"({c_type} *)({region} + {position})", offset, self.sizes)
