"""The files of one model: their names, and what is in each."""

from __future__ import annotations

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

Part: TypeAlias = Literal["header", "code", "params", "self-test", "cmake"]

TEMPLATES: dict[Part, str] = {
    "header": "net.h.j2",
    "code": "net.c.j2",
    "self-test": "self_test.c.j2",
    "cmake": "CMakeLists.txt.j2",
}


def parts_of(embed: bool, has_self_test: bool, has_cmake: bool) -> list[Part]:
    extras: dict[Part, bool] = {"params": not embed, "self-test": has_self_test, "cmake": has_cmake}
    return ["header", "code", *(part for part, is_wanted in extras.items() if is_wanted)]


def file_name(part: Part, stem: str, is_cpp: bool) -> str:
    suffix = "cpp" if is_cpp else "c"
    return {
        "header": f"{stem}.h",
        "code": f"{stem}.{suffix}",
        "params": f"{stem}.params",
        "self-test": f"{stem}_self_test.{suffix}",
        "cmake": "CMakeLists.txt",
    }[part]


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

    @property
    def names(self) -> dict[Part, str]:
        parts = parts_of(self.unit.embed, bool(self.vectors), self.cmake)
        return {part: file_name(part, self.stem, bool(self.wrapper)) for part in parts}

    def write(self, folder: Path) -> None:
        for part, name in self.names.items():
            with (folder / name).open("wb") as file:
                self.write_part(part, file)

    def write_part(self, part: Part, file: BinaryIO) -> None:
        unit = self.unit
        packed = weights(unit.program, unit.layout)  # a generator: only its reader packs them
        if part == "params":
            params.write(unit.layout, packed, file)
            return
        text = template(TEMPLATES[part]).generate(
            unit.variables,
            files=self.names,
            wrapper=self.wrapper,
            literal=StringLiteral(packed),
            test=self.vectors and SelfTest(unit.program.model, self.vectors),
        )
        file.writelines(piece.encode() for piece in text)
