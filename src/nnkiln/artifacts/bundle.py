"""The files of one model: their names, and what is in each."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

from nnkiln.artifacts import params
from nnkiln.artifacts.cmake import cmake_lists
from nnkiln.artifacts.cpp import Wrapper
from nnkiln.artifacts.header import header
from nnkiln.artifacts.self_test import Vectors, self_test
from nnkiln.artifacts.source import source
from nnkiln.artifacts.unit import Unit

Part: TypeAlias = Literal["header", "code", "params", "self-test", "cmake"]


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
        suffix = "cpp" if self.wrapper else "c"
        names: dict[Part, str] = {"header": f"{self.stem}.h", "code": f"{self.stem}.{suffix}"}
        if not self.unit.embed:
            names["params"] = f"{self.stem}.params"
        if self.vectors:
            names["self-test"] = f"{self.stem}_self_test.{suffix}"
        if self.cmake:
            names["cmake"] = "CMakeLists.txt"
        return names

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
                params.write(unit.program, unit.layout, file)
            case "self-test":
                assert self.vectors
                file.write(self_test(unit, self.vectors, self.stem).encode())
            case "cmake":
                text = cmake_lists(unit, names["code"], names.get("self-test"), names.get("params"))
                file.write(text.encode())
