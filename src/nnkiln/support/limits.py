"""Resource limits, set well above what real models need. A model that exceeds one is refused."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nnkiln.support.errors import NnkilnError

MAX_ELEMENTS = 2**31 - 1
"""The most elements in one tensor, so that an index fits 32 bits on any target."""
MAX_RANK = 32
MAX_NODES = 100_000
"""The most nodes or layers in a model, with each call of a function or a subgraph expanded."""
MAX_NESTING = 32
"""The deepest nesting of graphs, branches, loops and functions."""
MAX_EVALUATED_BYTES = 1 << 28
"""Constant folding skips an op whose result exceeds 8 times its operands by more than this."""
MAX_FOLDED_BYTES = 1 << 31
"""The budget for all constant folding. Each byte of the model adds `FOLDED_PER_STORED_BYTE`."""
FOLDED_PER_STORED_BYTE = 64
"""Generous, since 4-bit weights grow eightfold as floats and several passes each copy them."""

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
def folding_budget(stored_bytes: int) -> Iterator[None]:
    """Limit constant folding within the block, for a model whose files total `stored_bytes`."""
    token = _left_to_fold.set(MAX_FOLDED_BYTES + FOLDED_PER_STORED_BYTE * stored_bytes)
    try:
        yield
    finally:
        _left_to_fold.reset(token)


def count_folded(size: int) -> None:
    """Charge `size` bytes of new constants to the folding budget, if one is in force."""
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
    """Turn a `MemoryError` in the block into an error that says that the model is too large."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory() from error
