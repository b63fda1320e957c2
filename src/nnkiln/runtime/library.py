"""A model as a shared library with its parameters in memory, from the cache or newly built."""

from __future__ import annotations

import ctypes
import hashlib
import pickle
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import nnkiln
from nnkiln.artifacts import params
from nnkiln.errors import NnkilnError, require
from nnkiln.frontends.detect import Source
from nnkiln.frontends.options import Options
from nnkiln.ir.types import Array
from nnkiln.request import Request
from nnkiln.runtime import bridge, memory, toolchain
from nnkiln.runtime.cache import fetch
from nnkiln.targets import Target

_LIBRARY, _SEAL = "net.so", "net.so.sha256"


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    parameters: Array
    layout: params.Layout


def load(request: Request, target: Target) -> Library:
    source, compiler = request.open(), toolchain.find_compiler()
    key = _key(source, request.options, target, compiler)
    return fetch(key, partial(_build, source, request.options, target, compiler), _open)


def _build(
    source: Source, options: Options, target: Target, compiler: toolchain.Compiler, folder: Path
) -> None:
    # A build that is in the cache does not wait for the compiler to be imported.
    from nnkiln.artifacts.unit import Unit
    from nnkiln.artifacts.writing import write
    from nnkiln.pipeline import compile_program

    program = compile_program(source, options, target)
    write(Unit(program, "net", embed=False), folder)
    (folder / "bridge.c").write_text(bridge.bridge(program.model), "ascii")
    compiler.build_library(folder / "bridge.c", folder / _LIBRARY)
    require((folder / _LIBRARY).exists(), "the C compiler wrote no library", "check CC")
    (folder / _SEAL).write_bytes(_digest(folder / _LIBRARY))


def _open(folder: Path) -> Library:
    # The system's loader crashes on a library that is cut short.
    is_whole = _digest(folder / _LIBRARY) == (folder / _SEAL).read_bytes()
    require(is_whole, f"{folder / _LIBRARY} is damaged")
    path = folder / "net.params"
    data = memory.allocate(path.stat().st_size)
    with path.open("rb") as file:
        file.readinto(data.data)
    try:
        functions = ctypes.CDLL(str(folder / _LIBRARY))
    except OSError as error:
        raise NnkilnError(
            f"cannot load the compiled model: {error}",
            "CC has to build for this machine, and NNKILN_CACHE_DIR has to allow programs to run",
        ) from error
    return Library(functions, data, params.read(data.data))


def _key(source: Source, options: Options, target: Target, compiler: toolchain.Compiler) -> str:
    """A digest of all that a build depends on."""
    companions = {}
    for number, path in enumerate(source.companions(options)):
        with suppress(OSError):  # Importing the model says what is wrong with it.
            companions[number] = _digest(path)
    parts = (
        hashlib.sha256(source.data).digest(),
        companions,
        options,
        target.name,
        compiler.command,
        compiler.version,
        sysconfig.get_platform(),
        bridge.DATA_OFFSET,
        _own_source(),
    )
    return hashlib.sha256(pickle.dumps(parts)).hexdigest()[:40]


@cache
def _own_source() -> bytes:
    paths = sorted(Path(nnkiln.__file__).parent.rglob("*"))
    sources = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(map(_digest, sources))).digest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
