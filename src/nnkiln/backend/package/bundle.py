"""The files of one model: their names, and what is in each."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

from nnkiln.backend.package.cmake import cmake_lists
from nnkiln.backend.package.cpp import Wrapper
from nnkiln.backend.package.header import header
from nnkiln.backend.package.parameters import weights
from nnkiln.backend.package.self_test import Vectors, self_test
from nnkiln.backend.package.source import source
from nnkiln.backend.package.unit import Unit
from nnkiln.formats.nnmp import params

Part: TypeAlias = Literal["header", "code", "params", "self-test", "cmake"]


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
    """Of the file names."""
    wrapper: Wrapper | None = None
    """Makes it C++."""
    vectors: Vectors | None = None
    """Adds a self-test."""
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
        unit, names = self.unit, self.names
        match part:
            case "header":
                file.write(header(unit).encode())
                file.write(self.wrapper.declaration().encode() if self.wrapper else b"")
            case "code":
                file.writelines(source(unit, names["header"]))
                file.write(self.wrapper.definition().encode() if self.wrapper else b"")
            case "params":
                params.write(unit.layout, weights(unit.program, unit.layout), file)
            case "self-test":
                assert self.vectors
                file.write(self_test(unit, self.vectors, self.stem).encode())
            case "cmake":
                text = cmake_lists(unit, names["code"], names.get("self-test"), names.get("params"))
                file.write(text.encode())
