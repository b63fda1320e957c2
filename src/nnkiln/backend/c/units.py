"""A program's C as one translation unit, or as several that can be compiled side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from nnkiln.backend.c import dialect
from nnkiln.targets import Target

_MIN_UNIT_LENGTH = 40_000
"""Each unit reads the compiler's headers again, which takes as long as so many characters."""


class Piece(NamedTuple):
    """A paragraph of C."""

    text: str
    prototype: str = ""
    """Set for a kernel that needs nothing but the helpers, and so can move to another unit."""


class Section(NamedTuple):
    """The code for one instruction set."""

    prologue: Sequence[str]
    """Includes, macros and helpers."""
    pieces: Sequence[Piece]
    variant: Target | None = None
    """Set if the program has several sections."""

    def text(self, body: Sequence[str]) -> str:
        code = "\n\n".join((*self.prologue, *body)) + "\n"
        return dialect.variant(self.variant, code) if self.variant else code


class Architecture(NamedTuple):
    """The code for one kind of processor."""

    name: str | None
    sections: Sequence[Section]
    dispatcher: str = ""
    """If there are variants, the function that picks one."""


@dataclass(frozen=True)
class Code:
    architectures: Sequence[Architecture]

    def __str__(self) -> str:
        return self._unit(lambda section: [piece.text for piece in section.pieces], is_first=True)

    def split(self, most: int) -> list[str]:
        """At most so many units of about one length. The first has all but the others' kernels."""
        sections = (section for each in self.architectures for section in each.sections)
        pieces = [piece for section in sections for piece in section.pieces]
        count = min(most, sum(len(piece.text) for piece in pieces) // _MIN_UNIT_LENGTH)
        if count < 2:
            return [str(self)]
        lengths, homes = [0] * count, dict[Piece, int]()
        for piece in sorted(pieces, key=lambda piece: (bool(piece.prototype), -len(piece.text))):
            homes[piece] = lengths.index(min(lengths)) if piece.prototype else 0
            lengths[homes[piece]] += len(piece.text)

        def share(unit: int, section: Section) -> list[str]:
            texts = (x.text if homes[x] == unit else x.prototype for x in section.pieces)
            return [dialect.SHARED_KERNELS, *filter(None, texts)]

        return [self._unit(partial(share, unit), unit == 0) for unit in range(count)]

    def _unit(self, body_of: Callable[[Section], Sequence[str]], is_first: bool) -> str:
        texts = {}
        for name, sections, dispatcher in self.architectures:
            parts = [section.text(body_of(section)) for section in sections]
            texts[name] = "\n".join(parts + [f"{dispatcher}\n"] * (is_first and bool(dispatcher)))
        return dialect.by_architecture(texts)
