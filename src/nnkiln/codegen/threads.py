"""Which loops have their trips shared among the threads, and the tasks that threads run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from nnkiln.codegen.c import declaration, words_in
from nnkiln.codegen.statements import Call, Guard, Repeat, Statement, children, flattened
from nnkiln.codegen.traversal import WELL_SHARED, busy_share
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import upper

WORTH_SHARING = 10_000
"""The cycles below which handing work over takes about as long as it saves."""
WORTH_KEEPING_SHARED = 2_000
"""The same for a step whose data the threads have made, and one of them would have to fetch."""
_MACS_A_CYCLE = 16


def shared_loops(statements: Sequence[Statement], threads: int) -> Iterator[Repeat]:
    """The outermost loops whose trips are independent, many and long. Others share each kernel."""
    for statement in statements if threads > 1 else ():
        if isinstance(statement, Repeat) and _shares_well(statement, threads):
            yield statement
        else:
            yield from shared_loops(children(statement), threads)


def _shares_well(loop: Repeat, threads: int) -> bool:
    inside, trips = list(flattened(loop.body)), upper(extent(loop.counter))
    calls = [step for step in inside if isinstance(step, Call)]
    work = sum(call.macs + call.result.type.max_size for call in calls)
    return (
        loop.is_independent
        and not any(isinstance(step, Guard) for step in inside)
        # The last band may overlap the one before it, so one thread has to make both.
        and trips > threads
        and busy_share(trips, threads) >= WELL_SHARED
        and trips * work >= WORTH_SHARING * _MACS_A_CYCLE
    )


class Tasks:
    """Functions for `nk_parallel_for`. They get the caller's variables through one struct."""

    def __init__(self) -> None:
        self.members: dict[str, str] = {}
        self.functions: list[str] = []

    def add(self, body: Sequence[str], variables: Mapping[str, str], parts: int) -> list[str]:
        """Make a task of the statements. Returns those that run it, where `variables` are known."""
        name, words = f"task{len(self.functions)}", words_in("\n".join(body))
        used = {variable: c_type for variable, c_type in variables.items() if variable in words}
        self.members |= used
        unpacking = (
            f"    {declaration(c_type, variable)} = ((const nk_frame *)frame)->{variable};"
            for variable, c_type in used.items()
        )
        head = f"NK_KERNEL void {name}(void *frame, int part)"
        self.functions.append("\n".join((head, "{", *unpacking, *body, "}")))
        packing = " ".join(f"frame.{variable} = {variable};" for variable in used)
        return [packing, f"nk_parallel_for(threads, {name}, &frame, {parts});"]

    def definitions(self) -> list[str]:
        members = "".join(f"    {declaration(t, name)};\n" for name, t in self.members.items())
        return [f"typedef struct {{\n{members}}} nk_frame;", *self.functions] if members else []
