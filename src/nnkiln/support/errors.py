"""Errors and warnings for the user. Any exception but `NnkilnError` is a bug in nnkiln."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

MAX_LISTED = 8


class NnkilnError(Exception):
    """A model, an option, a file or a tool that nnkiln cannot work with.

    The first line of the message gives the place and the cause; indented hints say how to fix it.
    """

    def __init__(self, message: str, *hints: str) -> None:
        super().__init__("\n  ".join((message, *hints)))


class NnkilnWarning(UserWarning):
    """Something about a model that its user has to know, such as a size that nnkiln chose."""


def warn(message: str) -> None:
    """Issue an `NnkilnWarning`, attributed to the first stack frame outside nnkiln."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    ours = takewhile(lambda name: name.partition(".")[0] in ("nnkiln", "contextlib"), modules)
    warnings.warn(message, NnkilnWarning, stacklevel=1 + len(list(ours)))


def short_list(names: Sequence[str], count: int | None = None) -> str:
    """The first few names in quotes, and how many more of `count` or of these there are."""
    shown = [f"'{name}'" for name in names[:MAX_LISTED]]
    more = (len(names) if count is None else count) - len(shown)
    return (", ".join(shown) or "none") + (f" and {more} more" if more else "")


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
