"""Which work is shared among the threads, and the tasks that threads run.

Work is cut into shares, and each thread owns a run of them. A thread that has finished its own
takes some of a neighbour's, since cores seldom run at one speed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from nnkiln.backend.c.syntax import Writer, declaration, words_in
from nnkiln.backend.plan.loop_order import FAIRLY_SHARED, busy_share
from nnkiln.backend.plan.statements import Call, Guard, Repeat, Statement, children, flattened
from nnkiln.ir.elements import extent
from nnkiln.ir.sizes import upper

WORTH_SHARING = 10_000
"""The cycles below which handing work over takes about as long as it saves."""
WORTH_KEEPING_SHARED = 2_000
"""The same for a step whose data the threads have made, and one of them would have to fetch."""
_MIN_SHARE = 8_000
"""In cycles."""
_MAX_SHARES_EACH = 12
_MAX_NEIGHBOURS = 3
"""Each look at another thread's count moves a cache line."""
_MACS_A_CYCLE = 16

_NEXT_SHARE = """\
/* The next share for a thread to do: one of its own, else one of a neighbour's, else -1. */
NK_INLINE int nk_next_share(void *frame, int part, int shares)
{{
#if defined(__GCC_ATOMIC_INT_LOCK_FREE) && __GCC_ATOMIC_INT_LOCK_FREE == 2
    for (int next = 0; next < {near}; next++) {{
        const int owner = (part + next) % {threads};
        int *taken = ((nk_frame *)frame)->taken[owner];
        const int first = owner * shares / {threads};
        const int share = first + __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED);
        if (share < (owner + 1) * shares / {threads}) return share;
    }}
    return -1;
#else
    const int share = part * shares / {threads} + ((nk_frame *)frame)->taken[part][0]++;
    return share < (part + 1) * shares / {threads} ? share : -1;
#endif
}}"""
_TAKEN = "int taken[{threads}][16]; /* how many of each thread's shares; a cache line apart */"


def shares_for(cycles: float, threads: int) -> int:
    return threads * max(1, min(_MAX_SHARES_EACH, int(cycles / threads / _MIN_SHARE)))


def shared_loops(statements: Sequence[Statement], threads: int) -> Iterator[tuple[Repeat, int]]:
    """The loops whose trips are independent, many and long, and in how many shares.

    In other loops the threads share each kernel.
    """
    for statement in statements if threads > 1 else ():
        inside = children(statement)
        if isinstance(statement, Repeat) and (shares := _shares_of(statement, threads)):
            only = inside[0] if len(inside) == 1 else None
            if not (isinstance(only, Repeat) and _shares_of(only, threads) > shares):
                yield statement, shares
                continue
        yield from shared_loops(inside, threads)


def _shares_of(loop: Repeat, threads: int) -> int:
    """0 if the loop is not to be shared."""
    inside, trips = list(flattened(loop.body)), upper(extent(loop.counter))
    work = sum(x.macs + x.result.type.max_size for x in inside if isinstance(x, Call))
    # Bands that overlap have to be in one share, and with fewer shares than trips the last two are.
    shares = min(trips - loop.overlaps, _MAX_SHARES_EACH * threads)
    is_worth_it = (
        loop.is_independent
        and not any(isinstance(step, Guard) for step in inside)
        and shares >= threads
        and busy_share(trips, threads) >= FAIRLY_SHARED
        and trips * work >= WORTH_SHARING * _MACS_A_CYCLE
    )
    return shares if is_worth_it else 0


class Tasks:
    """Functions for `nk_parallel_for`. They get the caller's variables through one struct."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.members: dict[str, str] = {}
        self.functions: list[str] = []
        self._counts_shares = False

    def each_share(self, c: Writer, shares: int) -> AbstractContextManager[None]:
        """The part of a task that does one `share`."""
        if shares == self.threads:
            c.line("const int share = part;")
            return nullcontext()
        return c.block(f"for (int share; (share = nk_next_share(frame, part, {shares})) >= 0;)")

    def add(self, body: Sequence[str], variables: Mapping[str, str]) -> list[str]:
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
        lines = [" ".join(f"frame.{variable} = {variable};" for variable in used)]
        if "nk_next_share" in words:
            self._counts_shares = True
            lines.append("memset(frame.taken, 0, sizeof frame.taken);")
        return [*lines, f"nk_parallel_for(threads, {name}, &frame, {self.threads});"]

    def definitions(self) -> list[str]:
        if not self.functions:
            return []
        members = [f"{declaration(c_type, name)};" for name, c_type in self.members.items()]
        helpers = []
        if self._counts_shares:
            members.insert(0, _TAKEN.format(threads=self.threads))
            near = min(self.threads, 1 + _MAX_NEIGHBOURS)
            helpers.append(_NEXT_SHARE.format(threads=self.threads, near=near))
        struct = "\n    ".join(("typedef struct {", *members)) + "\n} nk_frame;"
        return [struct, *helpers, *self.functions]
