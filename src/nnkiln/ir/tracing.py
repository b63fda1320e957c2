"""What is noted while a graph is being built: where each node comes from, and the effects."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from nnkiln.ir.values import Node

T = TypeVar("T")

current_origin: ContextVar[tuple[str, ...]] = ContextVar("origin", default=())
current_effects: ContextVar[list[Node]] = ContextVar("effects")


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def origin(*layers: str) -> Iterator[None]:
    """Mark the nodes made inside as coming from these layers of the user's model."""
    with _setting(current_origin, layers):
        yield


@contextmanager
def collecting_effects() -> Iterator[list[Node]]:
    """Gather the checks and measurements made inside, in order, for the graph being built."""
    effects: list[Node] = []
    with _setting(current_effects, effects):
        yield effects
