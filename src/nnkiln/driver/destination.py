"""The output folder of a compile: which files to write there, and which stale ones to remove."""

from __future__ import annotations

import dataclasses
import filecmp
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnkiln.backend.package import recognition
from nnkiln.backend.package.bundle import Bundle, Part, file_names, library_name
from nnkiln.backend.package.options import PackageOptions
from nnkiln.driver import dumps
from nnkiln.support import files


@dataclass(frozen=True)
class Destination:
    folder: Path
    options: PackageOptions
    has_weights_file: bool = False
    """This is known only once the model is compiled."""

    @property
    def outputs(self) -> dict[str, files.Recognizer]:
        """The name of each file to write, with a test for whether an existing one is ours."""
        chosen = self.options
        extras = (chosen.embed, bool(chosen.self_test), chosen.cmake, self.has_weights_file)
        names = file_names(chosen.name, chosen.is_cpp, *extras)
        return self._files(names) | self._libraries(filter(None, [chosen.library]))

    def check(self) -> None:
        files.check_folder(self.folder, self.outputs, self.options.force)

    def stale_files(self, bundle: Bundle, stage: Path) -> list[Path]:
        """The files of an earlier run with this name that do not fit the new code in `stage`."""
        options = self.options
        # A user gets both kinds of library by compiling twice, so keep one of unchanged code.
        keeps_library = options.library and self._is_unchanged(stage, bundle.names["code"])
        possible = {} if keeps_library else self._libraries(("shared", "static"))
        for is_cpp in (False, True):
            every_part = file_names(
                options.name,
                is_cpp,
                False,
                has_self_test=True,
                has_cmake=True,
                has_weights_file=True,
            )
            possible |= self._files(every_part)
        others = {name: possible[name] for name in possible.keys() - self.outputs.keys()}
        stale = [x for x in files.recognized(self.folder, others) if not _still_builds(x, bundle)]
        has_new_dumps = options.dump_ir and options.dump_ir.resolve() == self.folder.resolve()
        return stale if has_new_dumps else [*stale, *dumps.dumps_in(self.folder)]

    def _is_unchanged(self, stage: Path, name: str) -> bool:
        old = self.folder / name
        return old.is_file() and filecmp.cmp(old, stage / name, shallow=False)

    def _files(self, names: Mapping[Part, str]) -> dict[str, files.Recognizer]:
        stem = self.options.name
        return {name: recognition.recognizer(part, stem) for part, name in names.items()}

    def _libraries(self, kinds: Iterable[str]) -> dict[str, files.Recognizer]:
        is_ours = partial(recognition.is_library, stem=self.options.name)
        return {library_name(self.options.name, kind): is_ours for kind in kinds}


def _still_builds(path: Path, bundle: Bundle) -> bool:
    """Whether it is a CMakeLists.txt that this run would also have written, with `--cmake`."""
    with_cmake = dataclasses.replace(bundle, cmake=True)
    if path.name != with_cmake.names["cmake"]:
        return False
    with_cmake.write_part("cmake", fresh := io.BytesIO())
    return files.head(path).split() == fresh.getvalue().split()
