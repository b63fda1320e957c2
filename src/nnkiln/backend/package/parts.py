"""The files that one model may have, and their names."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

Part: TypeAlias = Literal[
    "header", "code", "params", "weights", "self-test", "cmake", "zephyr", "platformio"
]

TEMPLATES: dict[Part, str] = {
    "header": "net.h.j2",
    "code": "net.c.j2",
    "self-test": "self_test.c.j2",
    "cmake": "CMakeLists.txt.j2",
    "zephyr": "module.yml.j2",
    "platformio": "library.json.j2",
}

SEALED: tuple[Part, ...] = ("cmake", "zephyr", "platformio")
"""The files of build systems, to which users add their own lines. See `seal.py`."""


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
        ]
        return {part: name for part, name, is_there in candidates if is_there}


def every_name(stem: str) -> Iterator[tuple[Part, str]]:
    """The files that any choices give."""
    for lang in ("c", "c++"):
        yield from Parts(stem, lang, False, True, True, True, True).names.items()
