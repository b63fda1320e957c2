"""The output folder of a compile: which files to write there, and which stale ones to remove."""

from __future__ import annotations

import dataclasses
import filecmp
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnkiln.backend.package import recognition
from nnkiln.backend.package.bundle import Bundle, Part, file_name, parts_of
from nnkiln.driver import dumps
from nnkiln.support import files

_LIBRARY_SUFFIXES = {"shared": "so", "static": "a"}


@dataclass(frozen=True)
class Destination:
    folder: Path
    stem: str
    parts: Sequence[Part]
    is_cpp: bool
    library: str | None
    dump_ir: Path | None
    force: bool

    @property
    def outputs(self) -> dict[str, files.Recognizer]:
        """The name of each file to write, with a test for whether an existing one is ours."""
        return self._files(self.parts, self.is_cpp) | self._libraries(filter(None, [self.library]))

    def check(self) -> None:
        files.check_folder(self.folder, self.outputs, self.force)

    def stale_files(self, bundle: Bundle, stage: Path) -> list[Path]:
        """The files of an earlier run with this name that do not fit the new code in `stage`."""
        every_part = parts_of(embed=False, has_self_test=True, has_cmake=True)
        # A user gets both kinds of library by compiling twice, so keep one of unchanged code.
        keeps_library = self.library and self._is_unchanged(stage, bundle.names["code"])
        possible = {} if keeps_library else self._libraries(_LIBRARY_SUFFIXES)
        for is_cpp in (False, True):
            possible |= self._files(every_part, is_cpp)
        others = {name: possible[name] for name in possible.keys() - self.outputs.keys()}
        stale = [x for x in files.recognized(self.folder, others) if not _still_builds(x, bundle)]
        has_new_dumps = self.dump_ir and self.dump_ir.resolve() == self.folder.resolve()
        return stale if has_new_dumps else [*stale, *dumps.dumps_in(self.folder)]

    def _is_unchanged(self, stage: Path, name: str) -> bool:
        old = self.folder / name
        return old.is_file() and filecmp.cmp(old, stage / name, shallow=False)

    def _files(self, parts: Iterable[Part], is_cpp: bool) -> dict[str, files.Recognizer]:
        return {
            file_name(part, self.stem, is_cpp): recognition.recognizer(part, self.stem)
            for part in parts
        }

    def _libraries(self, kinds: Iterable[str]) -> dict[str, files.Recognizer]:
        is_ours = partial(recognition.is_library, stem=self.stem)
        return {f"lib{self.stem}.{_LIBRARY_SUFFIXES[kind]}": is_ours for kind in kinds}


def _still_builds(path: Path, bundle: Bundle) -> bool:
    """Whether it is a CMakeLists.txt that this run would also have written, with `--cmake`."""
    with_cmake = dataclasses.replace(bundle, cmake=True)
    if path.name != with_cmake.names["cmake"]:
        return False
    with_cmake.write_part("cmake", fresh := io.BytesIO())
    return files.head(path).split() == fresh.getvalue().split()
