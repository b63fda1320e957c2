"""Declares an option once, as a dataclass field. Keywords, flags and help all follow from that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints


class Option(NamedTuple):
    help: str
    metavar: str | None
    flag: str | None
    """The command-line flag, if it is not the field's name with hyphens."""
    convert: Callable[[Any], Any]
    """Converts a Python argument to the field's type, or raises TypeError or ValueError."""
    example: str
    """A sample argument in Python syntax, for help and error messages."""
    name: str = ""
    default: Any = None
    type: Any = None

    @property
    def choices(self) -> tuple[str, ...]:
        """The allowed values, if the option's type is a `Literal`."""
        kinds = (self.type, *get_args(self.type))
        return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def option(
    default: Any,
    help: str,
    metavar: str | None = None,
    *,
    flag: str | None = None,
    convert: Callable[[Any], Any] = lambda given: given,
    example: str = "",
) -> Any:
    about = Option(help, metavar, flag, convert, example, default=default)
    return dataclasses.field(default_factory=lambda: default, metadata={"option": about})


def declared(*groups: type) -> Iterator[Option]:
    """The options of these dataclasses. Their other fields are for nnkiln's own use."""
    for group in groups:
        types = get_type_hints(group)
        for field in dataclasses.fields(group):
            if about := field.metadata.get("option"):
                yield about._replace(name=field.name, type=types[field.name])
