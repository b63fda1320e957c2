"""The generated header and source, used from C and C++."""

import ctypes
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from runtime import decoders, handmade, models

import nnkiln
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.formats import saved_state
from nnkiln.formats.nnmp import params
from nnkiln.support import files

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
COMPILERS = {
    "gcc": ("gcc", "-std=c99", "-O2"),
    "g++": ("g++", "-std=c++17", "-x", "c++", "-O2"),
    "clang": ("clang", "-std=c99", "-O2"),
    "clang++": ("clang++", "-std=c++17", "-x", "c++", "-O2"),
    "sanitized": ("gcc", "-std=c99", *SANITIZED),
}


def write(unit, folder):
    with files.staged(folder) as stage:
        Bundle(unit, unit.name).write(stage)


def build(compiler, folder, *arguments):
    command = COMPILERS[compiler]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(
        [*command, *STRICT, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_call_and_status(compiler, tmp_path):
    # Every byte value, and bytes that could be taken for escapes or trigraphs.
    program = handmade.program(bytes(range(1, 256)) + b'\x001\x077??/"\\n' * 500)
    write(Unit(program, "net", embed=False), tmp_path)
    write(Unit(program, "rom", embed=True), tmp_path)
    about = params.read(memoryview((tmp_path / "net.params").read_bytes())).description
    identity = about.identity
    (tmp_path / "given").write_bytes(saved_state.pack(identity, [np.float32(100), np.int32(7)]))

    driver = Path(__file__).with_name("interface.c")
    build(compiler, tmp_path, "-I.", driver, "net.c", "rom.c", "-lm", "-o", "program")
    arguments = [tmp_path / "program", "net.params", "given", "saved"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("passed\n", "")
    saved = (tmp_path / "saved").read_bytes()
    assert saved == saved_state.pack(identity, [np.float32(101), np.int32(8)])
    assert not (tmp_path / "rom.params").exists()


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ["-pthread", "-fsanitize=thread"]),
        ("clang++", ["-pthread"]),
        ("g++", ["-DNET_NO_PTHREADS"]),
    ],
)
def test_threads_from_the_pool_or_from_the_caller(compiler, flags, tmp_path):
    write(Unit(handmade.threaded_program(), "net", embed=True), tmp_path)
    build(compiler, tmp_path, *flags, "-I.", Path(__file__).with_name("threads.c"), "net.c")
    done = subprocess.run(tmp_path / "a.out", capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("passed\n", "")
    needs_pthreads = b"pthread_create" in (tmp_path / "a.out").read_bytes()
    assert needs_pthreads == ("-pthread" in flags)


def test_the_checksum_is_zlib_s_at_every_kind_of_length(tmp_path):
    """The fast way takes whole rounds of 2,400 bytes, and at least two."""
    write(Unit(handmade.program(), "net", embed=True), tmp_path)
    exported = "uint32_t crc(const unsigned char *p, size_t n) { return nk_crc32(p, n); }"
    (tmp_path / "crc.c").write_text(f'#include "net.c"\n{exported}\n')
    build("gcc", tmp_path, "-shared", "-fPIC", "crc.c", "-o", "crc.so")
    crc = ctypes.CDLL(str(tmp_path / "crc.so")).crc
    crc.restype, data = ctypes.c_uint32, np.random.default_rng(0).bytes(100_003)
    for size in (0, 1, 2400, 4799, 4800, 4801, 7199, 7200, 7207, len(data)):
        assert crc(data, ctypes.c_size_t(size)) == zlib.crc32(data[:size]), size


def test_code_for_one_thread_has_no_trace_of_others(tmp_path):
    header, source, _ = nnkiln.generate(models.dense(), tmp_path)
    assert not re.search("(?i)thread|parallel", header.read_text() + source.read_text())


@pytest.mark.parametrize("compiler", ["gcc", "clang++"])
def test_any_name_and_an_empty_model_compile_cleanly(compiler, tmp_path):
    names = ["int", "m", "a/b", "a_b", "A_B", "*/", "\n#error", "\u6a21\u578b", "arena", "NULL"]
    nnkiln.generate(models.negations(names), tmp_path, target="generic")
    nnkiln.generate(models.negations(["x"], [0]), tmp_path, "Empty", target="generic", embed=True)
    build(compiler, tmp_path, "-c", "net.c", "Empty.c")


def test_the_manual_s_program_runs(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "generated-c.md").read_text()
    (tmp_path / "main.c").write_text(manual.split("```c\n")[1].split("```")[0])
    nnkiln.generate(models.dense(), tmp_path / "out")
    subprocess.run(manual.split("```sh\n")[1].splitlines()[0].split(), cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", cwd=tmp_path) == b"success\n"


def test_an_object_has_no_mutable_globals_and_needs_no_heap(tmp_path):
    nnkiln.generate(models.accumulator(), tmp_path, embed=True, state={"h": "h_next"})
    build("gcc", tmp_path, "-fno-pie", "-c", "net.c")
    listing = subprocess.check_output(["nm", "net.o"], cwd=tmp_path, text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {kind for kind, _ in symbols} <= {"T", "t", "r", "U"}
    assert all(name.startswith("net_") for kind, name in symbols if kind == "T")
    assert not {"malloc", "calloc", "free"} & {name for _, name in symbols}


def test_the_same_model_gives_the_same_bytes_and_retraining_changes_only_weights(tmp_path):
    def generated(folder, seed):
        paths = nnkiln.generate(models.dense(seed), tmp_path / folder)
        assert [path.name for path in paths] == ["net.h", "net.c", "net.params"]
        return [path.read_bytes() for path in paths]

    first, again, retrained = generated("a", 0), generated("b", 0), generated("c", 1)
    assert first == again
    assert first[:2] == retrained[:2]
    assert first[2][:12] == retrained[2][:12]
    assert first[2] != retrained[2]


@pytest.mark.parametrize("name", ["", "my-net", "1st", "../net", "_net", "nk", "n\u00e9t", "net\n"])
def test_a_name_that_c_cannot_have_is_refused(name, tmp_path):
    with pytest.raises(nnkiln.NnkilnError, match="the name"):
        nnkiln.generate(models.dense(), tmp_path, name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [OSError(28, "full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_files_whole(failure, tmp_path, monkeypatch):
    write(Unit(handmade.program(), "net", embed=False), tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def fail(*_):
        raise failure

    monkeypatch.setattr(params, "write", fail)
    with pytest.raises((nnkiln.NnkilnError, KeyboardInterrupt), match=r"No space left|^$"):
        write(Unit(handmade.program(np.ones(9).tobytes()), "net", embed=False), tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("compiler", ["sanitized", "clang++"])
def test_the_calls_for_caches(compiler, tmp_path):
    model, options = decoders.decoder(), {"state": decoders.STATE, "dims": decoders.dims()}
    nnkiln.generate(model, tmp_path, target="generic", embed=True, **options)
    driver = Path(__file__).with_name("caches.c")
    build(compiler, tmp_path, "-O0", "-I.", driver, "net.c", "-lm", "-o", "program")
    subprocess.run([tmp_path / "program", "saved"], cwd=tmp_path, check=True)

    restored, fresh = (nnkiln.interpret(model, **options) for _ in range(2))
    restored.restore_state((tmp_path / "saved").read_bytes())
    fresh.run({"ids": [[1, 2, 3, 4, 5]], "mask": [[1] * 5]})
    found, wanted = (x.run(decoders.tokens(1, 5))["logits"] for x in (restored, fresh))
    np.testing.assert_allclose(found, wanted, atol=2e-4)
