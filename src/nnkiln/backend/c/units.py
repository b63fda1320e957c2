"""A program's C as one translation unit, or as several that can be compiled side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Code:
    sections: Sequence[Section]
    tail: Sequence[str] = ()
    """What follows the sections: the function that picks one."""

    def __str__(self) -> str:
        whole = (section.text([x.text for x in section.pieces]) for section in self.sections)
        return "\n".join((*whole, *self.tail))

    def split(self, most: int) -> list[str]:
        """At most so many units of about one length. The first has all but the others' kernels."""
        pieces = [piece for section in self.sections for piece in section.pieces]
        count = min(most, sum(len(piece.text) for piece in pieces) // _MIN_UNIT_LENGTH)
        if count < 2:
            return [str(self)]
        lengths, homes = [0] * count, dict[Piece, int]()
        for piece in sorted(pieces, key=lambda piece: (bool(piece.prototype), -len(piece.text))):
            homes[piece] = lengths.index(min(lengths)) if piece.prototype else 0
            lengths[homes[piece]] += len(piece.text)

        def part(section: Section, unit: int) -> str:
            texts = (x.text if homes[x] == unit else x.prototype for x in section.pieces)
            return section.text([dialect.SHARED_KERNELS, *filter(None, texts)])

        units = ([part(section, unit) for section in self.sections] for unit in range(count))
        return ["\n".join((*parts, *(() if at else self.tail))) for at, parts in enumerate(units)]
