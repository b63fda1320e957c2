"""From an optimised model to a `Program`: the function that runs the steps, and all it needs."""

from __future__ import annotations

from functools import partial

from nnkiln.backend.c.dialect import source
from nnkiln.backend.c.entry import Entry
from nnkiln.backend.c.syntax import C_TYPES, identifier
from nnkiln.backend.plan.bufferize import bufferize
from nnkiln.backend.plan.buffers import row_major
from nnkiln.backend.plan.loop_nest import Space
from nnkiln.backend.plan.memory import plan_memory
from nnkiln.backend.plan.plan import Argument, Program, Region
from nnkiln.backend.plan.statements import Call, flattened
from nnkiln.backend.plan.threads import shared_loops
from nnkiln.backend.plan.weights import Weights
from nnkiln.ir import ops
from nnkiln.ir.elements import Operand
from nnkiln.ir.model import Model
from nnkiln.passes.options import DEFAULT, CodeOptions
from nnkiln.targets import Target


def lower(
    model: Model, target: Target, options: CodeOptions = DEFAULT, weights: Weights | None = None
) -> Program:
    """`model` has been through `passes.optimize` for the same target. It adds to `weights`."""
    graph, names = model.graph, _Names()
    inputs = [row_major(p.type, Space.ARGUMENT, names.new("in", p.name)) for p in model.inputs]
    outputs = [row_major(p.type, Space.ARGUMENT, names.new("out", p.name)) for p in model.outputs]
    states = [row_major(value.type, Space.STATE) for value in graph.inputs[len(inputs) :]]
    sources = zip(graph.inputs, inputs + states, strict=True)
    statements = bufferize(
        graph,
        [Operand(value.type, place.load) for value, place in sources],
        [*([place] for place in outputs), *([] for _ in states)],
        list(enumerate(states, len(outputs))),
    )
    shared = dict(shared_loops(statements, options.threads))
    kept = [place.buffer for place in states]
    plan = plan_memory(
        statements, kept, target.isa.alignment, dict.fromkeys(shared, options.threads)
    )
    calls = [step for step in flattened(statements) if isinstance(step, Call)]

    given = {symbol: names.new("size", symbol.name) for symbol in model.given_sizes}
    measured = {symbol: names.new("size", symbol.name) for symbol in model.measured_sizes}
    arguments = [Argument(f"const {C_TYPES[p.buffer.dtype]} *", p.buffer.name) for p in inputs]
    arguments += (Argument(f"{C_TYPES[p.buffer.dtype]} *", p.buffer.name) for p in outputs)
    arguments += (Argument("size_t", name) for name in given.values())
    arguments += (Argument("size_t *", name) for name in measured.values())
    sizes = {symbol: f"(ptrdiff_t){name}" for symbol, name in given.items()}
    weights = weights or Weights(target.isa.alignment)
    entry = Entry(target, options, plan, weights, shared, arguments, sizes)
    entry.emit(statements)
    for symbol, name in measured.items():
        entry.c.line(f"*{name} = (size_t){sizes[symbol]};")

    regions = tuple(
        Region(
            plan.offsets[place.buffer],
            state.initial.nbytes,
            entry.weights.add(ops.Constant(state.initial))
            if any(state.initial.tobytes())
            else None,
        )
        for state, place in zip(model.states, states, strict=True)
    )
    spelled_for = partial(
        source,
        functions=entry.functions(),
        quantizes=any(call.quantizes for call in calls),
        has_doubles=any(call.has_doubles for call in calls),
    )
    return Program(
        model,
        target,
        spelled_for(target),
        tuple(arguments),
        tuple(entry.steps),
        tuple(entry.weights.blocks.values()),
        entry.weights.size,
        plan.size,
        regions,
        options,
        spelled_for,
    )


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
