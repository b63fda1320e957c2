"""The errors that are the input's fault. Any other exception is a bug in nnkiln."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class NnkilnError(Exception):
    """A model, an option, a file or a tool that nnkiln cannot work with.

    The first line of the message gives the place and the cause; indented lines give the way out.
    """

    def __init__(self, message: str, *hints: str) -> None:
        super().__init__("\n  ".join((message, *hints)))


def require(condition: object, message: str, *hints: str) -> None:
    """Raise `NnkilnError` unless `condition` holds."""
    if not condition:
        raise NnkilnError(message, *hints)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of the message of an `NnkilnError` raised inside."""
    try:
        yield
    except NnkilnError as error:
        error.args = (f"{place}: {error}",)
        raise
