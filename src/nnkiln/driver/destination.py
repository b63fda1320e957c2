"""The output folder of a compile: which files to write there, and which stale ones to remove."""

from __future__ import annotations

import dataclasses
import filecmp
import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnkiln import targets
from nnkiln.backend.package import recognition
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.parts import FOR_CMAKE_OPTION, Part, Parts, every_name
from nnkiln.driver import dumps
from nnkiln.driver.options import Options
from nnkiln.support import files
from nnkiln.toolchain.commands import conventions_for
from nnkiln.toolchain.conventions import every_library_file


@dataclass(frozen=True)
class Destination:
    folder: Path
    options: Options
    has_weights_file: bool = False
    """This is known only once the model is compiled."""

    @property
    def outputs(self) -> dict[str, files.Recognizer]:
        """The name of each file to write, with a test for whether an existing one is ours."""
        chosen, target = self.options, targets.find(self.options.target)
        parts = Parts(
            chosen.name,
            chosen.lang,
            chosen.embed,
            self.has_weights_file,
            bool(chosen.self_test),
            chosen.cmake,
            target.is_microcontroller,
        )
        found = self._files(parts.names.items())
        if chosen.library:
            how = conventions_for(target, chosen.is_cpp)
            found |= self._libraries(how.library_files(chosen.name, chosen.library))
        return found

    def check(self) -> None:
        files.check_folder(self.folder, self.outputs, self.options.force)

    def stale_files(self, bundle: Bundle, stage: Path) -> list[Path]:
        """The files of an earlier run with this name that do not fit the new code in `stage`."""
        options = self.options
        # A user gets both kinds of library by compiling twice, so keep one of unchanged code.
        keeps_library = options.library and self._is_unchanged(stage, bundle.names["code"])
        possible = {} if keeps_library else self._libraries(every_library_file(options.name))
        possible |= self._files(every_name(options.name))
        others = {name: possible[name] for name in possible.keys() - self.outputs.keys()}
        kept = _still_fitting(self.folder, bundle)
        stale = [path for path in files.recognized(self.folder, others) if path not in kept]
        has_new_dumps = options.dump_ir and options.dump_ir.resolve() == self.folder.resolve()
        return stale if has_new_dumps else [*stale, *dumps.dumps_in(self.folder)]

    def _is_unchanged(self, stage: Path, name: str) -> bool:
        old = self.folder / name
        return old.is_file() and filecmp.cmp(old, stage / name, shallow=False)

    def _files(self, names: Iterable[tuple[Part, str]]) -> dict[str, files.Recognizer]:
        stem = self.options.name
        return {name: recognition.recognizer(part, stem) for part, name in names}

    def _libraries(self, names: Iterable[str]) -> dict[str, files.Recognizer]:
        is_ours = partial(recognition.is_library, stem=self.options.name)
        return dict.fromkeys(names, is_ours)


def _still_fitting(folder: Path, bundle: Bundle) -> set[Path]:
    """The files of build systems that this run would also have written, with `--cmake`."""
    with_cmake, fitting = dataclasses.replace(bundle, cmake=True), set()
    unsealed = recognition.unsealed_cmake_lists(bundle.parts, bundle.unit.program.options.threads)
    for part, name in with_cmake.names.items():
        if part in FOR_CMAKE_OPTION and (folder / name).is_file():
            with_cmake.write_part(part, fresh := io.BytesIO())
            words = files.head(folder / name).split()
            if words in (fresh.getvalue().split(), unsealed.encode().split()):
                fitting.add(folder / name)
    return fitting
