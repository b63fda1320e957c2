"""Function multiversioning: one copy of a module for each instruction set, and a dispatcher."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import Call, Const, Function, Global, Module, Node, Return, Var
from nnkiln.backend.kernel.types import Builtin
from nnkiln.ir.types import BOOL

_VARIANT = Var(Builtin.INT, "variant")


def prefixed(module: Module, prefix: str) -> Module:
    """The module with a prefix on the name of each of its functions."""
    own = {function.name for function in module.functions}

    def renamed(part: Node) -> Node:
        if isinstance(part, Function | Global) and part.name in own:
            part = replace(part, name=prefix + part.name)
        elif isinstance(part, Call) and part.function in own:
            part = replace(part, function=prefix + part.function)
        return part if isinstance(part, nodes.Expr) else nodes.with_children(part, renamed)

    return nodes.with_children(module, renamed)


def dispatcher(name: str, entries: Sequence[Function], first: int = 0) -> Function:
    """A function that takes the number of a variant, and calls it. `entries` count from `first`."""
    parameters = entries[0].parameters
    *calls, last = (Return(Call(entry.name, parameters)) for entry in entries)
    tests = (
        nodes.If(nodes.Op(BOOL, "eq", (_VARIANT, Const(Builtin.INT, number))), (call,))
        for number, call in enumerate(calls, first)
    )
    return Function(name, (_VARIANT, *parameters), (*tests, last), entries[0].result)
