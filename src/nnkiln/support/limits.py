"""Bounds on what a model may ask for, well above what real ones do. Past them comes a refusal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nnkiln.support.errors import NnkilnError

MAX_ELEMENTS = 2**31 - 1
"""Of one tensor, so that an index fits 32 bits on any target."""
MAX_RANK = 32
MAX_NODES = 100_000
"""Nodes or layers in the file, with each call of a function or a subgraph expanded."""
MAX_NESTING = 32
"""Of graphs, branches, loops and functions within each other."""
MAX_EVALUATED_BYTES = 1 << 28
"""That one op may create at compile time, beyond a few times the size of its operands."""
MAX_FOLDED_BYTES = 1 << 31
"""That all ops together may create at compile time, beyond `FOLDED_PER_STORED_BYTE`."""
FOLDED_PER_STORED_BYTE = 64
"""Four-bit weights grow eightfold as floats, and several passes each make a copy."""

_left_to_fold: ContextVar[int] = ContextVar("left_to_fold")


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise NnkilnError(
            f"the model expands to more than {MAX_NODES:,} nodes",
            "export repeated steps as a loop, or split the model",
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise NnkilnError(
            f"subgraphs and functions call themselves, or nest more than {MAX_NESTING} deep"
        )


@contextmanager
def folding_allowance(stored_bytes: int) -> Iterator[None]:
    """Bound the constants computed inside, for a model whose files have this size."""
    token = _left_to_fold.set(MAX_FOLDED_BYTES + FOLDED_PER_STORED_BYTE * stored_bytes)
    try:
        yield
    finally:
        _left_to_fold.reset(token)


def count_folded(size: int) -> None:
    if (left := _left_to_fold.get(None)) is None:
        return
    if size > left:
        raise NnkilnError(
            f"the model computes more than {MAX_FOLDED_BYTES:,} bytes of constants",
            "store them in the model as weights, or make them inputs",
        )
    _left_to_fold.set(left - size)


def out_of_memory() -> NnkilnError:
    return NnkilnError(
        "there is not enough memory for this model",
        "lower the bounds given with --dim or the sizes of the inputs, or allow more memory",
    )


@contextmanager
def within_memory() -> Iterator[None]:
    """Report an allocation that fails inside as a model too large for this machine."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory() from error
