"""From an optimised model to a `Program`: the function that runs the steps, and all it needs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from nnkiln.codegen import library, naming
from nnkiln.codegen.c import C_TYPES, Writer, comment, identifier
from nnkiln.codegen.expressions import index_text, offset_text
from nnkiln.codegen.kernels import KernelTable
from nnkiln.codegen.memory import Plan, plan_memory, round_up
from nnkiln.codegen.nests import Buffer, Space
from nnkiln.codegen.packing import Packing
from nnkiln.codegen.program import Argument, Block, Program, Region, Step
from nnkiln.codegen.schedule import row_major, schedule
from nnkiln.codegen.statements import Branch, Call, Guard, Repeat, RoutineCall, Statement, flattened
from nnkiln.ir import ops
from nnkiln.ir.elements import Load, Operand, extent
from nnkiln.ir.model import Model
from nnkiln.ir.sizes import Size, Symbol, fixed, upper
from nnkiln.ir.types import Array, short_name
from nnkiln.ir.values import Node, types_of
from nnkiln.targets import Target
from nnkiln.tuning import DEFAULT, Tuning

_PRELUDE = """\
#if defined(__GNUC__)
#define NK_INLINE static inline __attribute__((unused{features}))
#define NK_KERNEL static __attribute__((noinline{features}))
#define NK_RESTRICT __restrict__
#define NK_PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#define NK_UNROLL _Pragma("GCC unroll 16")
#else
#define NK_INLINE static inline
#define NK_KERNEL static
#define NK_RESTRICT
#define NK_PREFETCH(address) ((void)(address))
#define NK_UNROLL
#endif"""


_EXACT_ROUNDING = """\
/* Floats become integers here, so every compiler and processor has to round them alike. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif"""


def lower(model: Model, target: Target, tuning: Tuning = DEFAULT) -> Program:
    """`model` has been through `passes.optimize` for the same target."""
    graph, names = model.graph, _Names()
    inputs = [row_major(p.type, Space.ARGUMENT, names.new("in", p.name)) for p in model.inputs]
    outputs = [row_major(p.type, Space.ARGUMENT, names.new("out", p.name)) for p in model.outputs]
    states = [row_major(value.type, Space.STATE) for value in graph.inputs[len(inputs) :]]
    sources = zip(graph.inputs, inputs + states, strict=True)
    statements = schedule(
        graph,
        [Operand(value.type, place.load) for value, place in sources],
        [*([place] for place in outputs), *([] for _ in states)],
        list(enumerate(states, len(outputs))),
    )
    plan = plan_memory(statements, [place.buffer for place in states], target.alignment)

    entry = _Entry(target, tuning, plan, names)
    arguments = [Argument(f"const {C_TYPES[p.buffer.dtype]} *", p.buffer.name) for p in inputs]
    arguments += (Argument(f"{C_TYPES[p.buffer.dtype]} *", p.buffer.name) for p in outputs)
    arguments += map(entry.take_size, model.given_sizes)
    entry.emit(statements)
    arguments += map(entry.give_size, model.measured_sizes)
    regions = tuple(
        Region(
            plan.offsets[place.buffer],
            state.initial.nbytes,
            entry.weights.add(state.initial) if any(state.initial.tobytes()) else None,
        )
        for state, place in zip(model.states, states, strict=True)
    )
    return Program(
        model,
        target,
        _source(
            target,
            statements,
            [*map(str, entry.kernels.kernels.values()), entry.function(arguments)],
        ),
        tuple(arguments),
        tuple(entry.steps),
        tuple(entry.weights.blocks.values()),
        entry.weights.size,
        plan.size,
        regions,
        tuning,
    )


def _source(target: Target, statements: list[Statement], functions: list[str]) -> str:
    headers = ("math.h", "stddef.h", "stdint.h", "string.h", *target.includes)
    features = f', target("{",".join(target.features)}")' if target.features else ""
    parts = (
        "\n".join(f"#include <{header}>" for header in headers),
        _PRELUDE.format(features=features),
        _EXACT_ROUNDING if _quantises(statements) else "",
        library.needed_by("\n".join(functions), target),
        *functions,
    )
    return "\n\n".join(filter(None, parts)) + "\n"


def _quantises(statements: list[Statement]) -> bool:
    nodes = (n for call in flattened(statements) if isinstance(call, Call) for n in call.nodes)
    return any(n.results[0].dtype.kind in "iu" and n.args[0].type.is_float for n in nodes if n.args)


class _Names:
    """C names for the user's names. The prefix keeps them from keywords, macros and our own."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, prefix: str, text: str) -> str:
        name = stem = f"{prefix}_{identifier(text) or 'unnamed'}"
        repeat = 1
        while name in self._taken or name in ("size_t", "size_min", "size_div"):
            repeat += 1
            name = f"{stem}_{repeat}"
        self._taken.add(name)
        return name


class _Weights:
    """The weights of the parameter file, in the order in which they are first read."""

    def __init__(self, alignment: int) -> None:
        self.alignment, self.size = alignment, 0
        self.blocks: dict[object, Block] = {}

    def add(self, data: Array, packing: Packing | None = None, start: int = 0) -> Block:
        key = (id(data), packing, start)  # the block keeps `data` alive
        if key not in self.blocks:
            contents: Callable[[], Array] = partial(np.ascontiguousarray, data)
            if packing:
                contents = partial(packing.pack, data, start)
            size = (packing or data).size * data.itemsize
            self.blocks[key] = Block(self.size, size, contents)
            self.size += round_up(size, self.alignment)
        return self.blocks[key]


class _Entry:
    """Writes `run_steps`, and collects the kernels, weights and steps that it uses."""

    def __init__(self, target: Target, tuning: Tuning, plan: Plan, names: _Names) -> None:
        self.tuning = tuning
        self.plan, self.names, self.c = plan, names, Writer()
        self.kernels, self.weights = KernelTable(target), _Weights(target.alignment)
        self.sizes: dict[Symbol, str] = {}
        self.steps: list[Step] = []
        self._blocks: list[Block] = []

    def take_size(self, symbol: Symbol) -> Argument:
        name = self.names.new("size", symbol.name)
        self.sizes[symbol] = f"(ptrdiff_t){name}"
        return Argument("size_t", name)

    def give_size(self, symbol: Symbol) -> Argument:
        name = self.names.new("size", symbol.name)
        self.c.line(f"*{name} = (size_t){self.sizes[symbol]};")
        return Argument("size_t *", name)

    def function(self, arguments: Iterable[Argument]) -> str:
        fixed_ones = (
            Argument("const unsigned char *", "weights"),
            Argument("unsigned char *", "arena"),
        )
        everything = (*fixed_ones, *arguments)
        words = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", "\n".join(self.c.lines))))
        declared = ",\n    ".join(f"{a.c_type} {a.name}".replace("* ", "*") for a in everything)
        unused = (f"    (void){a.name};" for a in everything if a.name not in words)
        body = (*unused, *self.c.lines, "    return 0;")
        return "\n".join((f"NK_KERNEL int run_steps(\n    {declared})", "{", *body, "}"))

    def emit(self, statements: Iterable[Statement], repeats: int = 1) -> None:
        c = self.c
        for statement in statements:
            self._blocks = []
            match statement:
                case Call():
                    self._call(statement, repeats)
                case RoutineCall():
                    self._routine(statement)
                case Guard(ops.Check(fault), operand):
                    c.line(f"if (!*({self._at(operand)})) return NK_{fault.name};")
                case Guard(ops.Measure(symbol), operand):
                    name, (low, high) = c.fresh("measured"), symbol.bounds
                    c.line(f"const int64_t {name} = i64_from_bits({self._at(operand)});")
                    c.line(f"if ({name} < {low} || {name} > {high}) return NK_BAD_SIZE;")
                    self.sizes[symbol] = f"(ptrdiff_t){name}"
                case Branch(condition, then, otherwise):
                    with c.block(f"if (*({self._at(condition)}))"):
                        self.emit(then, repeats)
                    with c.block("else"):
                        self.emit(otherwise, repeats)
                case Repeat(counter, condition, body):
                    name = self.sizes[counter] = c.fresh("t")
                    test = f"{name} < {index_text(extent(counter), self.sizes)}"
                    test += f" && *({self._at(condition)})" if condition else ""
                    with c.block(f"for (ptrdiff_t {name} = 0; {test}; {name}++)"):
                        self.emit(body, repeats * (1 if condition else upper(extent(counter))))

    def _call(self, call: Call, repeats: int) -> None:
        description = naming.description(call)
        kernel, buffers, sizes = self.kernels.bind(call, naming.kernel_name(call), description)
        arguments = []
        for parameter in kernel.parameters:
            buffer, offset = buffers[parameter.source]
            if parameter.packing:
                start = fixed(offset) + parameter.start
                arguments.append(self._pointer(buffer, 0, parameter.packing, start))
            else:
                arguments.append(self._pointer(buffer, offset))
        self.c.line(comment(description))
        self.c.line(
            f"{kernel.name}({', '.join((*arguments, *map(self.sizes.__getitem__, sizes)))});"
        )
        strides, pads = _window(call.main)
        self._add_step(
            Step(
                naming.operation(call),
                kernel.name,
                naming.layers(call),
                types_of(naming.operands(call)),
                call.result.type,
                strides,
                pads,
                tuple(self._blocks),
                macs(call.main) * repeats if call.main else 0,
                self.plan.live_bytes[call],
            )
        )

    def _routine(self, call: RoutineCall) -> None:
        node, (result,) = call.node, call.node.results
        name = f"{short_name(node.args[0].dtype)}_{node.op.name}".replace("bool", "u8")
        pointers = map(self._at, (*call.operands, call.result))
        numbers = (index_text(size, self.sizes) for size in call.arguments)
        self.c.line(comment(f"{', '.join(node.origin)}: {node.args[0].type} -> {result.type}"))
        self.c.line(f"{name}({', '.join((*pointers, *numbers))});")
        about = (node.op.name, name, node.origin, types_of(node.args), result.type)
        self._add_step(Step(*about, (), (), tuple(self._blocks), 0, self.plan.live_bytes[call]))

    def _add_step(self, step: Step) -> None:
        if self.tuning.timed:
            self.c.line(f"NK_STEP_DONE({len(self.steps)});")
        self.steps.append(step)

    def _at(self, load: Load[Buffer]) -> str:
        return self._pointer(load.buffer.memory, load.address)

    def _pointer(
        self, buffer: Buffer, offset: Size, packing: Packing | None = None, start: int = 0
    ) -> str:
        if buffer.space is Space.ARGUMENT:
            return offset_text(buffer.name, offset, self.sizes)
        c_type = C_TYPES[buffer.dtype]
        if buffer.data is None:
            region, position = "arena", self.plan.offsets[buffer]
        else:
            self._blocks.append(self.weights.add(buffer.data, packing, start))
            region, position, c_type = "weights", self._blocks[-1].offset, f"const {c_type}"
        if isinstance(offset, int):
            position, offset = position + offset * buffer.dtype.itemsize, 0
        return offset_text(f"({c_type} *)({region} + {position})", offset, self.sizes)


def macs(node: Node) -> int:
    if isinstance(node.op, ops.Anchor) and node.op.multiplies:
        return node.results[0].type.max_size * upper(node.op.terms(*types_of(node.args)))
    return 0


def _window(node: Node | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The strides and the pads of a convolution or a pool."""
    if node is None or not isinstance(node.op, ops.Conv | ops.Pool):
        return (), ()
    padding = node.args[0].op
    if not isinstance(padding, ops.Pad):
        return node.op.strides, (0, 0) * len(node.op.strides)
    return node.op.strides, tuple(map(upper, padding.before[1:-1] + padding.after[1:-1]))
