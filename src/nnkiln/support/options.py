"""Declares an option once, as a dataclass field. Keywords, flags and help all follow from that."""

from __future__ import annotations

import dataclasses
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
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


def byte_count(given: Any) -> int:
    """A number, or a text such as `65,536`, `64K`, `64 KiB` or `1.5MB`, in powers of 1024."""
    text = given if isinstance(given, str) else str(operator.index(given))
    number = r"(\d{1,3}(?:,\d{3}){1,5}|\d[\d_]{0,17}(?:\.\d{1,9})?)"
    found = re.fullmatch(rf"(?ai){number} ?(?:([KMG])i?)?B?", text.strip())
    if not found or isinstance(given, bool) or ("." in text and not found[2]):
        raise ValueError
    unit = 1024 ** " KMG".index((found[2] or " ").upper())
    return int(Decimal(re.sub("[,_]", "", found[1])) * unit)


def declared(*groups: type) -> Iterator[Option]:
    """The options of these dataclasses. Their other fields are for nnkiln's own use."""
    for group in groups:
        types = get_type_hints(group)
        for field in dataclasses.fields(group):
            if about := field.metadata.get("option"):
                yield about._replace(name=field.name, type=types[field.name])
