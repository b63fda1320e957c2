"""A model as a shared library, with its parameters mapped."""

from __future__ import annotations

import ctypes
import hashlib
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nnkiln.backend.package.templating import template
from nnkiln.formats.nnmp import params
from nnkiln.ir.types import Array
from nnkiln.runtime import bridge, memory
from nnkiln.support.errors import NnkilnError, require
from nnkiln.toolchain.compilers import SHARED_SUFFIX, build_library, processors

if TYPE_CHECKING:
    from nnkiln.backend.emit import Program

_LIBRARY, _DIGEST, _WARNINGS = f"net{SHARED_SUFFIX}", "net.sha256", "warnings.json"


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    parameters: Array
    layout: params.Layout
    warnings: list[str]


def build(program: Program, folder: Path) -> None:
    """Write the model's files under the name `net`, and build them on all processors."""
    # Imported here, so that a cache hit does not pay for importing the compiler.
    from nnkiln.backend.package.bundle import Bundle
    from nnkiln.backend.package.unit import Unit

    main, *others = program.parts.split(processors()) if program.parts else [program.code]
    bundle = Bundle(Unit(replace(program, code=main), "net", embed=False), "net")
    bundle.write(folder, ("header", "code"))
    sources = {folder / "bridge.c": bridge.source(program)}
    for at, code in enumerate(others):
        sources[folder / f"kernels{at}.c"] = template("kernels.c.j2", __package__).render(code=code)
    for path, text in sources.items():
        path.write_text(text, "ascii")
    build_library(list(sources), folder / _LIBRARY, partial(bundle.write, folder, ("params",)))
    require((folder / _LIBRARY).exists(), "the C compiler wrote no library", "check CC")
    (folder / _WARNINGS).write_text(json.dumps(program.model.warnings), "ascii")
    (folder / _DIGEST).write_bytes(digest(folder / _LIBRARY))


def load(folder: Path) -> Library:
    # The system's loader crashes on a truncated library, so check its digest first.
    is_intact = digest(folder / _LIBRARY) == (folder / _DIGEST).read_bytes()
    require(is_intact, f"{folder / _LIBRARY} is damaged")
    data = memory.mapped(folder / "net.params")
    try:
        functions = ctypes.CDLL(str(folder / _LIBRARY))
    except OSError as error:
        raise NnkilnError(
            f"cannot load the compiled model: {error}",
            "CC has to build for this machine, and NNKILN_CACHE_DIR has to allow programs to run",
        ) from error
    try:
        warnings = json.loads((folder / _WARNINGS).read_bytes())
    except ValueError as error:
        raise NnkilnError(f"{folder / _WARNINGS} is damaged") from error
    return Library(
        functions, np.frombuffer(data, np.uint8), params.read(memoryview(data)), warnings
    )


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
