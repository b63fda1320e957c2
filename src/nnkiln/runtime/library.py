"""A model as a shared library with its parameters mapped, from the cache or newly built."""

from __future__ import annotations

import ctypes
import hashlib
import json
import pickle
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import nnkiln
from nnkiln.artifacts import params
from nnkiln.errors import NnkilnError, require
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import Options
from nnkiln.ir.types import Array
from nnkiln.request import Request
from nnkiln.runtime import bridge, cache, memory, toolchain
from nnkiln.targets import Target
from nnkiln.tuning import Tuning

_LIBRARY, _SEAL, _WARNINGS = "net.so", "net.so.sha256", "warnings.json"


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    parameters: Array
    layout: params.Layout
    warnings: list[str]


def load(request: Request, target: Target, tuning: Tuning) -> Library:
    source, options, compiler = request.open(), request.options, toolchain.find_compiler()
    # A model that is all in one file is found without its frontend, which is slow to import.
    key = _key(source, options, target, tuning, compiler)
    found = cache.find(key, _open)
    if not found and ((companions := source.companions(options)) or source.format.looks_beside):
        key = _key_with(key, companions)
        found = cache.find(key, _open)
    if not found:
        return cache.add(key, partial(_build, source, options, target, tuning, compiler), _open)
    source.warn(found.warnings)
    return found


def _build(
    source: Source,
    options: Options,
    target: Target,
    tuning: Tuning,
    compiler: toolchain.Compiler,
    folder: Path,
) -> None:
    # A build that is in the cache does not wait for the compiler to be imported.
    from nnkiln.artifacts.unit import Unit
    from nnkiln.artifacts.writing import write
    from nnkiln.pipeline import compile_program

    program = compile_program(source, options, target, tuning)
    write(Unit(program, "net", embed=False), folder)
    (folder / "bridge.c").write_text(bridge.source(program), "ascii")
    compiler.build_library(folder / "bridge.c", folder / _LIBRARY)
    require((folder / _LIBRARY).exists(), "the C compiler wrote no library", "check CC")
    (folder / _WARNINGS).write_text(json.dumps(program.model.warnings), "ascii")
    (folder / _SEAL).write_bytes(_digest(folder / _LIBRARY))


def _open(folder: Path) -> Library:
    # The system's loader crashes on a library that is cut short.
    is_whole = _digest(folder / _LIBRARY) == (folder / _SEAL).read_bytes()
    require(is_whole, f"{folder / _LIBRARY} is damaged")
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
    return Library(functions, data, params.read(data.data), warnings)


def _key(
    source: Source, options: Options, target: Target, tuning: Tuning, compiler: toolchain.Compiler
) -> str:
    """Of all that a build depends on, apart from the model's other files."""
    return _hashed(
        hashlib.sha256(source.data).digest(),
        options,
        target.name,
        tuning,
        compiler.command,
        compiler.version,
        sysconfig.get_platform(),
        bridge.HEADER_WORDS,
        _own_source(),
    )


def _key_with(key: str, companions: list[Path]) -> str:
    digests = {}
    for number, path in enumerate(companions):
        with suppress(OSError):  # Importing the model says what is wrong with it.
            digests[number] = _digest(path)
    return _hashed(key, len(companions), digests)


def _hashed(*parts: object) -> str:
    return hashlib.sha256(pickle.dumps(parts)).hexdigest()[:40]


@lru_cache
def _own_source() -> bytes:
    paths = sorted(Path(nnkiln.__file__).parent.rglob("*"))
    sources = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(map(_digest, sources))).digest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
