"""The files that one model may have, and their names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

_OfC: TypeAlias = Literal["header", "code", "params", "weights", "self-test"]
_OfRust: TypeAlias = Literal["cargo", "build script", "rust", "rust test"]
Part: TypeAlias = _OfC | _OfRust | Literal["cmake", "zephyr", "platformio"]

TEMPLATES: dict[Part, str] = {
    "header": "net.h.j2",
    "code": "net.c.j2",
    "self-test": "self_test.c.j2",
    "cmake": "CMakeLists.txt.j2",
    "zephyr": "module.yml.j2",
    "platformio": "library.json.j2",
    "cargo": "rust/Cargo.toml.j2",
    "build script": "rust/build.rs.j2",
    "rust": "rust/lib.rs.j2",
    "rust test": "rust/self_test.rs.j2",
}

FOR_CMAKE_OPTION: tuple[Part, ...] = ("cmake", "zephyr", "platformio")
SEALED: tuple[Part, ...] = (*FOR_CMAKE_OPTION, *get_args(_OfRust))
"""The files with a tool's usual names, to which users may add lines: see `seal.py`."""


@dataclass(frozen=True)
class Parts:
    """The choices that decide which files there are."""

    stem: str
    """Starts the name of each file whose name no tool dictates."""
    lang: str = "c"
    embed: bool = False
    has_weights_file: bool = False
    """Whether the embedded weights are in a file that the code includes."""
    has_self_test: bool = False
    cmake: bool = False
    is_firmware: bool = False

    @property
    def names(self) -> dict[Part, str]:
        suffix = "cpp" if self.lang == "c++" else "c"
        code, has_manifests = f"{self.stem}.{suffix}", self.cmake and self.is_firmware
        is_crate = self.lang == "rust"
        candidates: list[tuple[Part, str, bool]] = [
            ("header", f"{self.stem}.h", True),
            ("code", code, True),
            ("params", f"{self.stem}.params", not self.embed),
            # The source finds it by adding to `__FILE__`, from which C cannot take the suffix away.
            ("weights", f"{code}.weights", self.has_weights_file),
            ("self-test", f"{self.stem}_self_test.{suffix}", self.has_self_test),
            ("cmake", "CMakeLists.txt", self.cmake),
            ("zephyr", "zephyr/module.yml", has_manifests),
            ("platformio", "library.json", has_manifests),
            ("cargo", "Cargo.toml", is_crate),
            ("build script", "build.rs", is_crate),
            ("rust", "src/lib.rs", is_crate),
            ("rust test", "tests/self_test.rs", is_crate and self.has_self_test),
        ]
        return {part: name for part, name, is_there in candidates if is_there}


def every_name(stem: str) -> Iterator[tuple[Part, str]]:
    """The files that any choices give."""
    for lang in ("c++", "rust"):
        yield from Parts(stem, lang, False, True, True, True, True).names.items()
