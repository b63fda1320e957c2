"""Writes the files of one model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from nnkiln.backend.package import embedding, seal
from nnkiln.backend.package.cpp import Wrapper
from nnkiln.backend.package.parameters import weights
from nnkiln.backend.package.parts import SEALED, TEMPLATES, Part, Parts
from nnkiln.backend.package.self_test import SelfTest, Vectors
from nnkiln.backend.package.templating import template
from nnkiln.backend.package.unit import Unit
from nnkiln.formats.nnmp import params


@dataclass(frozen=True)
class Bundle:
    unit: Unit
    stem: str
    """Starts each file name."""
    wrapper: Wrapper | None = None
    """The C++ class, if the code is to be C++."""
    vectors: Vectors | None = None
    """The data of the self-test, if there is to be one."""
    cmake: bool = False
    has_weights_file: bool = False
    """Whether the embedded weights are in a parameter file that the code includes."""
    is_crate: bool = False

    @property
    def names(self) -> dict[Part, str]:
        return self.parts.names

    @property
    def parts(self) -> Parts:
        return Parts(
            self.stem,
            "c++" if self.wrapper else "rust" if self.is_crate else "c",
            self.unit.embed,
            self.has_weights_file,
            bool(self.vectors),
            self.cmake,
            self.unit.program.target.is_microcontroller,
        )

    def write(self, folder: Path, parts: Iterable[Part] | None = None) -> None:
        included = None
        # The weights file goes first, since the code holds its checksums.
        for part in sorted(parts or self.names, key=lambda part: part != "weights"):
            (path := folder / self.names[part]).parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                if part == "weights":
                    symbol = f"{self.unit.name}_weights_file"
                    included = embedding.write_file(self.unit.layout, self._packed(), symbol, file)
                else:
                    self.write_part(part, file, included)

    def write_part(
        self, part: Part, file: BinaryIO, included: params.Preamble | None = None
    ) -> None:
        """`included` is the start of the weights file. Without it, the code holds the weights."""
        unit = self.unit
        if part == "params":
            params.write(unit.layout, self._packed(), file)
            return
        text: Iterable[str] = template(TEMPLATES[part]).generate(
            unit.variables,
            seal=seal.BLANK,
            files=self.names,
            wrapper=self.wrapper,
            included=included,
            words=embedding.Words(self._packed()),
            test=self.vectors and SelfTest(unit.program.model, self.vectors),
        )
        if part in SEALED:
            text = [seal.sealed("".join(text), self.stem)]
        file.writelines(piece.encode() for piece in text)

    def _packed(self) -> Iterator[memoryview]:
        """A generator: only its reader packs the weights."""
        return weights(self.unit.program, self.unit.layout)
