"""The files of one model: their names, and what is in each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

from nnkiln.backend.package.cpp import Wrapper
from nnkiln.backend.package.embedding import StringLiteral
from nnkiln.backend.package.parameters import weights
from nnkiln.backend.package.self_test import SelfTest, Vectors
from nnkiln.backend.package.templating import template
from nnkiln.backend.package.unit import Unit
from nnkiln.formats.nnmp import params

Part: TypeAlias = Literal["header", "code", "params", "weights", "self-test", "cmake"]

TEMPLATES: dict[Part, str] = {
    "header": "net.h.j2",
    "code": "net.c.j2",
    "self-test": "self_test.c.j2",
    "cmake": "CMakeLists.txt.j2",
}


def file_names(
    stem: str,
    is_cpp: bool,
    embed: bool,
    has_self_test: bool,
    has_cmake: bool,
    has_weights_file: bool,
) -> dict[Part, str]:
    """The parts that these options give, each with the name of its file."""
    suffix = "cpp" if is_cpp else "c"
    names: dict[Part, str] = {"header": f"{stem}.h", "code": f"{stem}.{suffix}"}
    if not embed:
        names["params"] = f"{stem}.params"
    if has_weights_file:
        # The source finds it by adding to `__FILE__`, from which C cannot take the suffix away.
        names["weights"] = f"{names['code']}.weights"
    if has_self_test:
        names["self-test"] = f"{stem}_self_test.{suffix}"
    if has_cmake:
        names["cmake"] = "CMakeLists.txt"
    return names


def library_name(stem: str, kind: str) -> str:
    return f"lib{stem}.{'so' if kind == 'shared' else 'a'}"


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

    @property
    def names(self) -> dict[Part, str]:
        is_cpp, has_self_test = bool(self.wrapper), bool(self.vectors)
        return file_names(
            self.stem, is_cpp, self.unit.embed, has_self_test, self.cmake, self.has_weights_file
        )

    def write(self, folder: Path, parts: Iterable[Part] | None = None) -> None:
        included = None
        # The weights file goes first, since the code holds its checksums.
        for part in sorted(parts or self.names, key=lambda part: part != "weights"):
            with (folder / self.names[part]).open("wb") as file:
                if part == "weights":
                    included = params.write(self.unit.layout, self._packed(), file)
                else:
                    self.write_part(part, file, included)

    def write_part(
        self, part: Part, file: BinaryIO, included: params.Preamble | None = None
    ) -> None:
        """`included` is the start of the weights file. Without it, the code holds a literal."""
        unit = self.unit
        if part == "params":
            params.write(unit.layout, self._packed(), file)
            return
        text = template(TEMPLATES[part]).generate(
            unit.variables,
            files=self.names,
            wrapper=self.wrapper,
            included=included,
            literal=StringLiteral(self._packed()),
            test=self.vectors and SelfTest(unit.program.model, self.vectors),
        )
        file.writelines(piece.encode() for piece in text)

    def _packed(self) -> Iterator[memoryview]:
        """A generator: only its reader packs the weights."""
        return weights(self.unit.program, self.unit.layout)
