"""Makes a runner for a model: the interpreter, or compiled code from the cache or newly built."""

from __future__ import annotations

import hashlib
import pickle
import sysconfig
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import nnkiln
from nnkiln import targets
from nnkiln.driver.options import TO_COMPILE, Options
from nnkiln.frontends.detect import Source
from nnkiln.runtime import bridge, library
from nnkiln.runtime.compiled import CompiledRunner
from nnkiln.runtime.interpreted import InterpretedRunner
from nnkiln.runtime.library import Library, digest
from nnkiln.runtime.runner import Runner
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import within_memory
from nnkiln.toolchain import cache
from nnkiln.toolchain.compilers import find_compiler, version_of


@within_memory()
def interpreted(options: Options) -> InterpretedRunner:
    from nnkiln.passes.integer.requantize import in_integers

    return InterpretedRunner(in_integers(options.load()), partial(interpreted, options.anchored()))


def compiled(options: Options) -> CompiledRunner:
    target = targets.find(options.target, options.precision)
    require(
        target.runs_here(),
        f"this CPU cannot run code for the target '{target.name}'",
        "use the target 'native', or write the code for another machine with `nnkiln compile`",
    )
    built = _library(
        replace(options, **targets.spelled(target, options.precision), interruptible=True)
    )
    return CompiledRunner(built, options.threads, partial(compiled, options.anchored()))


def anywhere(options: Options) -> Runner:
    """Compiled code, in an emulator if this processor cannot run it."""
    if targets.find(options.target, options.precision).runs_here():
        return compiled(options)
    from nnkiln.driver.pipeline import compile_program
    from nnkiln.runtime.emulated import EmulatedRunner

    return EmulatedRunner(compile_program(options.open(), options))


@files.mapping()
def _library(options: Options) -> Library:
    source = options.open()
    # Try the main file's key first: listing the other files needs the frontend, a slow import.
    key = _key(source, options)
    found = cache.find(key, library.load)
    if not found and ((companions := source.companions(options)) or source.format.looks_beside):
        key = _key_with_companions(key, companions)
        found = cache.find(key, library.load)
    if not found:
        return cache.add(key, partial(_build, source, options), library.load)
    source.warn(found.warnings)
    return found


def _build(source: Source, options: Options, folder: Path) -> None:
    # Imported here, so that a cache hit does not pay for importing the compiler.
    from nnkiln.driver import pipeline

    library.build(pipeline.compile_program(source, options), folder)
    files.check_unchanged()


def _key(source: Source, options: Options) -> str:
    """The cache key: a hash of all that a build depends on, except the model's other files."""
    compiler = find_compiler()
    return _hashed(
        files.sha256(source.data),
        options.values(TO_COMPILE),
        compiler.command,
        version_of(compiler),
        sysconfig.get_platform(),
        bridge.HEADER_WORDS,
        _nnkiln_digest(),
    )


def _key_with_companions(key: str, companions: list[Path]) -> str:
    digests = {}
    for number, path in enumerate(companions):
        with suppress(NnkilnError):  # The frontend will report an unreadable file.
            digests[number] = files.file_sha256(path)
    return _hashed(key, len(companions), digests)


def _hashed(*parts: object) -> str:
    return hashlib.sha256(pickle.dumps(parts)).hexdigest()[:40]


@lru_cache
def _nnkiln_digest() -> bytes:
    paths = sorted(Path(nnkiln.__file__).parent.rglob("*"))
    sources = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(map(digest, sources))).digest()
