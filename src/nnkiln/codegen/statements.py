"""The inference sequence: calls, and the control flow around them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nnkiln.codegen.nests import Buffer, Nest, Store, loads_in
from nnkiln.ir import ops
from nnkiln.ir.elements import Load, walk
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.values import Node, Value


@dataclass(frozen=True, eq=False)
class Call:
    """A generated kernel, which runs its nests one after the other."""

    nests: tuple[Nest, ...]
    result: Value
    main: Node | None
    """The op that it is named after; None if it only copies."""
    nodes: tuple[Node, ...] = ()
    """All that it computes."""

    @property
    def macs(self) -> int:
        return self.main.macs if self.main else 0

    def can_overwrite(self, source: Buffer, target: Buffer) -> bool:
        """Whether each element of `source` is read only to make the same element of `target`."""
        if len(self.nests) != 1 or source.dtype != target.dtype:
            return False
        (nest,) = self.nests
        writes = [store for store in nest.stores if store.buffer.memory is target]
        reads = [load for load in nest.loads if load.buffer.memory is source]
        loaded = {load.buffer.memory for load in nest.loads}
        return (
            len(writes) == 1
            and not any(store.buffer.memory in loaded for store in nest.stores)
            and all(load.address == writes[0].address for load in reads)
            and set(reads).isdisjoint(nest.fold_loads)
        )


@dataclass(frozen=True, eq=False)
class RoutineCall:
    """A function of the C library. Each pointer is the first element of a row-major tensor."""

    node: Node
    operands: tuple[Load[Buffer], ...]
    result: Load[Buffer]
    arguments: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Guard:
    """An effect, on a scalar in memory."""

    effect: ops.Effect
    operand: Load[Buffer]


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Load[Buffer]
    then: list[Statement]
    otherwise: list[Statement]


@dataclass(frozen=True, eq=False)
class Repeat:
    counter: Symbol
    condition: Load[Buffer] | None
    body: list[Statement]
    is_independent: bool
    """No trip reads what another wrote."""


Statement = Call | RoutineCall | Guard | Branch | Repeat


def children(statement: Statement) -> list[Statement]:
    match statement:
        case Branch(_, then, otherwise):
            return then + otherwise
        case Repeat(body=body):
            return body
    return []


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flattened(children(statement))


def reads(statement: Statement) -> list[Buffer]:
    """What the statement itself reads, not counting those inside it."""
    match statement:
        case Call(nests):
            loads = [load for nest in nests for load in nest.loads]
        case RoutineCall(_, operands):
            loads = list(operands)
        case Guard(_, load) | Branch(load) | Repeat(_, load):
            loads = loads_in(walk(load)) if load else []
    return list(dict.fromkeys(load.buffer.memory for load in loads))


def writes(statement: Statement) -> list[Buffer]:
    written: list[Store | Load[Buffer]] = []
    match statement:
        case Call(nests):
            written += (store for nest in nests for store in nest.stores)
        case RoutineCall(result=result):
            written.append(result)
    return list(dict.fromkeys(access.buffer.memory for access in written))
