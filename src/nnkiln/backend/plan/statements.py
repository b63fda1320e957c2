"""The statements of a bufferized model: kernel calls, and the control flow around them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from nnkiln.backend.plan.loop_nest import Buffer, LoopNest, loads_in
from nnkiln.ir import ops
from nnkiln.ir.elements import Apply, Load, walk
from nnkiln.ir.sizes import Size, Symbol
from nnkiln.ir.types import F64
from nnkiln.ir.values import Node, Value


class Call:
    """A call of a generated kernel, which runs its loop nests one after the other.

    The nests of a deep model would take more memory than its weights. So a call keeps only a
    summary of them for planning, and `nests`, a function that builds them again.
    """

    def __init__(
        self,
        nests: Callable[[], Sequence[LoopNest]],
        result: Value,
        main: Node | None,
        nodes: tuple[Node, ...] = (),
    ) -> None:
        """`main` is the node it is named after, None for a copy. `nodes` are all that it fuses."""
        self.nests, self.result, self.main, self.nodes = nests, result, main, nodes
        built = nests()
        self.loaded = list(dict.fromkeys(load.buffer for nest in built for load in nest.loads))
        self.stored = [store.buffer for nest in built for store in nest.stores]
        """The buffer of each store."""
        self.quantizes = any(map(_quantizes, built))
        """Whether it computes integers from floats."""
        self.has_doubles = any(e.dtype == F64 for nest in built for e in nest.elements)
        self._elementwise = set(_elementwise_pairs(*built)) if len(built) == 1 else set()

    @property
    def macs(self) -> int:
        return self.main.macs if self.main else 0

    def can_overwrite(self, source: Buffer, target: Buffer) -> bool:
        """Whether the kernel still works if `source` and `target` are the same memory.

        That is so if it reads each element of `source` only to compute the same element of
        `target`. A kernel overwrites one operand at most, and makes that store last.
        """
        writes = [buffer for buffer in self.stored if buffer.memory is target]
        reads = [buffer for buffer in self.loaded if buffer.memory is source]
        loaded = {buffer.memory for buffer in self.loaded}
        return (
            len(writes) == 1
            and source.dtype == target.dtype
            and loaded.isdisjoint(buffer.memory for buffer in self.stored)
            and all((buffer, writes[0]) in self._elementwise for buffer in reads)
        )


class Copy(Call):
    """A kernel that copies all of one buffer to another of the same length and layout."""

    def __init__(
        self, nests: Callable[[], Sequence[LoopNest]], value: Value, source: Buffer, target: Buffer
    ) -> None:
        super().__init__(nests, value, None)
        self.source, self.target = source, target


def _quantizes(nest: LoopNest) -> bool:
    conversions = (e for e in nest.elements if isinstance(e, Apply) and e.function != "bitcast")
    return any(e.dtype.kind in "iu" and e.args[-1].dtype.kind == "f" for e in conversions)


def _elementwise_pairs(nest: LoopNest) -> Iterator[tuple[Buffer, Buffer]]:
    """Each (x, y) where x is read only at the address of a store to y, and not in a reduction."""
    addresses: defaultdict[Buffer, set[Size | None]] = defaultdict(set)
    for load in nest.loads:
        addresses[load.buffer].add(None if load in nest.reduction_loads else load.address)
    for store in nest.stores:
        yield from ((x, store.buffer) for x, found in addresses.items() if found == {store.address})


@dataclass(frozen=True, eq=False)
class RoutineCall:
    """A call of a hand-written C helper. Each load is the first element of a row-major tensor."""

    node: Node
    operands: tuple[Load[Buffer], ...]
    result: Load[Buffer]
    arguments: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Guard:
    """A run-time check or measurement of a scalar in memory. It may end the run with an error."""

    effect: ops.Effect
    operand: Load[Buffer]

    @property
    def can_fail(self) -> bool:
        return not isinstance(self.effect, ops.Measure) or self.effect.can_fail


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Load[Buffer]
    then: list[Statement]
    otherwise: list[Statement]


@dataclass(frozen=True, eq=False)
class Repeat:
    """A loop over `counter`, which ends early if there is a `condition` and it is false."""

    counter: Symbol
    condition: Load[Buffer] | None
    body: list[Statement]
    is_independent: bool
    """No iteration reads what another wrote, so they can run in parallel."""
    overlaps: bool
    """The last iteration may write some of the same elements as the one before it."""
    trips: float
    """How many iterations it makes: on average if the loop around it decides, else at most."""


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
    """The memory that the statement itself reads, not counting the statements inside it."""
    match statement:
        case Call(loaded=buffers):
            pass
        case RoutineCall(_, operands):
            buffers = [load.buffer for load in operands]
        case Guard(_, load) | Branch(load) | Repeat(_, load):
            buffers = [x.buffer for x in loads_in(walk(load))] if load else []
    return list(dict.fromkeys(buffer.memory for buffer in buffers))


def writes(statement: Statement) -> list[Buffer]:
    match statement:
        case Call(stored=buffers):
            return list(dict.fromkeys(buffer.memory for buffer in buffers))
        case RoutineCall(result=result):
            return [result.buffer.memory]
    return []
