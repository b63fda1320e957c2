"""Context that is collected while a graph is built: source layers, effects and warnings."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from nnkiln.support.errors import NnkilnError

if TYPE_CHECKING:
    from nnkiln.ir.sizes import Size
    from nnkiln.ir.values import Node

T = TypeVar("T")

current_origin: ContextVar[tuple[str, ...]] = ContextVar("origin", default=())
current_effects: ContextVar[list[Node]] = ContextVar("effects")
current_measured: ContextVar[ChainMap[Size, Size]] = ContextVar("measured")
"""The size that each symbolic value was given when it was measured, here or in an outer graph."""
current_max_length: ContextVar[int | None] = ContextVar("max_length", default=None)
current_trips: ContextVar[tuple[Size, ...]] = ContextVar("trips", default=())
"""The number of the trip in each of the loops around what is being built, outermost first."""
_current_layers: ContextVar[dict[str, str]] = ContextVar("layers")
_current_warnings: ContextVar[list[str]] = ContextVar("warnings")


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    """Give the variable this value within the block."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def origin(*layers: str) -> AbstractContextManager[object]:
    """Mark the nodes made inside as coming from these layers of the user's model."""
    return setting(current_origin, layers)


def in_trip(trip: Size) -> AbstractContextManager[object]:
    """Mark what is built inside as belonging to this trip of a loop."""
    return setting(current_trips, (*current_trips.get(), trip))


def layer(name: str, kind: str) -> AbstractContextManager[object]:
    """Record a layer of the source model, and make it the origin of the nodes made inside.

    Formats let layers share a name. Such a name gets all their kinds: `Convolution+ReLU`.
    """
    kinds = _current_layers.get({})
    if kind not in kinds.setdefault(name, kind).split("+"):
        kinds[name] += f"+{kind}"
    return origin(name)


def collecting_layers() -> AbstractContextManager[dict[str, str]]:
    """Gather the name and the kind of each layer that is recorded inside, in order."""
    return setting(_current_layers, {})


@contextmanager
def collecting_effects() -> Iterator[list[Node]]:
    """Gather the checks and measurements made inside, in order, for the graph being built."""
    measured = current_measured.get(ChainMap()).new_child()
    with setting(current_measured, measured), setting(current_effects, []) as effects:
        yield effects


def limiting_lengths(max_length: int | None) -> AbstractContextManager[object]:
    """Bound the lengths that the data decides, in the graphs that are built inside."""
    return setting(current_max_length, max_length)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Collect the warnings given in the block. An error lists them as notes: one may explain it."""
    warnings: list[str] = []
    with setting(_current_warnings, warnings):
        try:
            yield warnings
        except NnkilnError as error:
            notes = (f"note: {warning}" for warning in dict.fromkeys(warnings))
            error.args = ("\n  ".join((str(error), *notes)),)
            raise


def warn(message: str, *hints: str) -> None:
    """Warn about the layer being imported. `message` and `hints` are as for `NnkilnError`."""
    place = "".join(f"node '{layer}': " for layer in current_origin.get())
    _current_warnings.get([]).append("\n  ".join((place + message, *hints)))
