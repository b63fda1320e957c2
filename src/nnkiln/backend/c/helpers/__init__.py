"""The static C functions that kernels call. A program gets only those that it uses."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from nnkiln.backend.c.helpers.library import IDENTIFIER, library
from nnkiln.backend.c.syntax import MAX_LINE_LENGTH, wrapped
from nnkiln.targets import InstructionSet

_MAX_INLINED_OPERATIONS, _CALL_OPERATIONS = 60, 10


class Helpers:
    """Keeps track of the helpers and vector types that printed code uses."""

    def __init__(self, isa: InstructionSet, prefix: str = "") -> None:
        """`prefix` goes on each of their names, so that one file can hold several variants."""
        self._library, self.prefix = library(isa), prefix
        self.used: Counter[str] = Counter()
        """How often the code has used each name, also those of functions that are no helpers."""

    def has(self, name: str) -> bool:
        return name in self._library

    def use(self, name: str) -> str:
        """Notes that the code needs a function or a type, and gives its name in the code."""
        self.used[name] += 1
        return self._prefixed(name)

    def needed(self) -> list[str]:
        """The helpers that are used, directly or not, each after those that it uses itself."""
        ordered: dict[str, None] = {}

        def visit(name: str) -> None:
            if name in self._library and name not in ordered:
                for word in self._library[name].words:
                    visit(word)
                ordered[name] = None

        for name in self.used:
            visit(name)
        return sorted(ordered, key=lambda name: not self._library[name].is_type)

    def sources(self) -> list[str | None]:
        """The C of each needed helper, without the prefix. None if the instruction set lacks it."""
        return [self._library[name].text for name in self.needed()]

    def words(self) -> set[str]:
        """All that the code and its helpers refer to by name."""
        return set(self.used).union(*(self._library[name].words for name in self.needed()))

    def operations(self) -> int:
        """About how many the calls of helpers come to. A long helper is called, not inlined."""
        sizes, outlined = dict[str, int](), 0
        for name in self.needed():
            calls = self._library[name].operations
            size = sum(count * sizes.get(called, 1) for called, count in calls.items())
            is_long = size > _MAX_INLINED_OPERATIONS
            sizes[name] = _CALL_OPERATIONS if is_long else size
            outlined += size * is_long
        return outlined + sum(count * sizes.get(name, 0) for name, count in self.used.items())

    def definitions(self) -> Iterator[str]:
        """Paragraphs of C. Helpers of one line stand together, and longer ones apart."""
        texts = []
        for name, source in zip(self.needed(), self.sources(), strict=True):
            assert source is not None, f"the target does not define {name}"
            lines = IDENTIFIER.sub(lambda word: self._prefixed(word[0]), source).splitlines()
            if lines[-3:-2] == ["{"]:  # a body of one line joins its signature, if there is room
                joined = " ".join(line.strip() for line in lines[-4:])
                lines = [*lines[:-4], joined] if len(joined) <= MAX_LINE_LENGTH else lines
            texts.append("\n".join(itertools.chain(*map(wrapped, lines))))
        for is_long, run in itertools.groupby(texts, key=lambda text: "\n" in text):
            yield ("\n\n" if is_long else "\n").join(run)

    def _prefixed(self, name: str) -> str:
        return self.prefix + name if name in self._library else name
